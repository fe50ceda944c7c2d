"""A trained model, and its file format."""

import json
import os
import struct
import zlib
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from functools import cache, cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from .core import Floats, Frontend, Mixture, SvmTrainer
from .errors import Error, ModelError
from .settings import FrontendSettings, Priors
from .systems import MODES, SYSTEM_NAMES
from .threshold import Threshold

DEFAULT_PATH = Path(__file__).with_name("data") / "default.esv"
FORMAT_VERSION = 1
MAX_BYTES = 1 << 28
MAX_BACKGROUND = 480

_MAGIC = b"ESVMODEL"
# Magic, version, checksum of the rest, then the lengths of the settings, the Gaussians and the background.
_HEADER = struct.Struct("<8sIIIII")
# Background statistics are kept in standard errors. This step adds 0.5% to their variance.
_BACKGROUND_STEP = 0.25


class Gaussians(NamedTuple):
    weights: Floats
    means: Floats
    variances: Floats


@dataclass(frozen=True, eq=False)
class Model:
    frontend_settings: FrontendSettings
    priors: Priors
    gaussians: Gaussians
    thresholds: dict[str, dict[str, Threshold]]  # by system and mode
    background: bytes = b""  # compressed statistics of other people's utterances, for the SVM systems

    @cached_property
    def frontend(self) -> Frontend:
        return Frontend(self.frontend_settings)

    @cached_property
    def ubm(self) -> Mixture:
        return Mixture(*self.gaussians)

    @cached_property
    def dense_trainer(self) -> SvmTrainer:
        return SvmTrainer(self.ubm.supervectors(self.background_stats(), self.priors, sparse=False))

    @cached_property
    def sparse_trainer(self) -> SvmTrainer:
        return SvmTrainer(self.ubm.supervectors(self.background_stats(), self.priors, sparse=True))

    def with_background(self, utterances: Sequence[Floats]) -> "Model":
        """Takes each utterance's statistics."""
        _, means, variances = self.gaussians
        rows = np.empty(len(utterances), self._background_row())
        for row, stats in zip(rows, utterances, strict=True):
            sums, counts = stats[: means.size].reshape(means.shape), stats[means.size :, None]
            errors = (sums - counts * means) / np.sqrt(np.maximum(counts, 1e-9) * variances)
            row["counts"] = counts
            row["errors"] = np.rint(errors / _BACKGROUND_STEP).clip(-127, 127)
        return replace(self, background=zlib.compress(rows.tobytes()))

    def _background_row(self) -> np.dtype[np.void]:
        shape = self.gaussians.means.shape
        return np.dtype([("counts", "<f2", (shape[0], 1)), ("errors", "i1", shape)])

    def background_stats(self) -> list[Floats]:
        _, means, variances = self.gaussians
        row_type, steps = self._background_row(), np.sqrt(variances) * np.float32(_BACKGROUND_STEP)
        try:
            packed = zlib.decompressobj().decompress(self.background, MAX_BACKGROUND * row_type.itemsize)
            rows = np.frombuffer(packed, row_type)
        except (zlib.error, ValueError):
            raise ModelError("the model's background utterances are damaged") from None
        return [
            np.append(counts * means + np.sqrt(counts) * steps * errors, counts)
            for counts, errors in zip(rows["counts"].astype(np.float32), rows["errors"], strict=True)
        ]

    def to_bytes(self) -> bytes:
        settings = {"frontend": asdict(self.frontend_settings), "priors": asdict(self.priors)}
        parts = (
            json.dumps(settings | {"thresholds": self.thresholds}).encode(),
            b"".join(array.astype("<f4").tobytes() for array in self.gaussians),
            self.background,
        )
        body = b"".join(parts)
        return _HEADER.pack(_MAGIC, FORMAT_VERSION, zlib.crc32(body), *map(len, parts)) + body

    def save(self, path: Path) -> None:
        """Replaces the file in one step, so that a failure leaves the old one."""
        draft = path.with_name(f".{path.name}.{os.getpid()}")
        try:
            with draft.open("wb") as file:
                file.write(self.to_bytes())
                file.flush()
                os.fsync(file.fileno())
            draft.replace(path)
        except OSError as error:
            raise ModelError(f"cannot write {os.fspath(path)!r}: {error.strerror}") from None
        finally:
            draft.unlink(missing_ok=True)


def check_priors(priors: Priors, dims: int) -> None:
    ranges = {
        "person_prior": (1e-6, 1e6),
        "ubm_prior": (1e-6, 1e6),
        "fmaplr_prior": (0, 1e30),
        "relevance": (0.01, 1e6),
        "tau": (1e-6, 1e6),
        "svm_cost": (1e-3, 1e6),
    }
    for name, (low, high) in ranges.items():
        if not low <= getattr(priors, name) <= high:
            raise Error(f"{name} must be from {low:g} to {high:g}, not {getattr(priors, name)!r}")
    if not isinstance(priors.fmaplr_blocks, int) or priors.fmaplr_blocks < 1 or dims % priors.fmaplr_blocks:
        raise Error(f"fmaplr_blocks must divide the {dims} features, which {priors.fmaplr_blocks!r} does not")
    if priors.sparse_rule not in ("trim", "l0"):
        raise Error(f"sparse_rule must be trim or l0, not {priors.sparse_rule!r}")


def parse_model(data: bytes, source: str) -> Model:
    if len(data) < _HEADER.size or not data.startswith(_MAGIC):
        raise ModelError(f"{source} is not an edgesv model")
    _, version, checksum, *lengths = _HEADER.unpack_from(data)
    if version > FORMAT_VERSION:
        raise ModelError(f"{source} has format {version}, which needs a newer edgesv")
    body = data[_HEADER.size :]
    if version < 1 or sum(lengths) != len(body) or zlib.crc32(body) != checksum:
        raise ModelError(f"{source} is cut off or damaged")
    numbers_start, numbers_end = lengths[0], lengths[0] + lengths[1]
    try:
        return _build(json.loads(body[:numbers_start]), body[numbers_start:numbers_end], body[numbers_end:])
    except (Error, ValueError, TypeError, KeyError, AttributeError, OverflowError, RecursionError) as error:
        raise ModelError(f"{source} is not a usable model: {error}") from None


def _build(settings: dict[str, Any], numbers: bytes, background: bytes) -> Model:
    frontend, priors = FrontendSettings(**settings["frontend"]), Priors(**settings["priors"])
    values = np.frombuffer(numbers, "<f4").astype(np.float32)
    components = len(values) // (1 + 2 * frontend.dims)
    gaussians = Gaussians(values[:components], *values[components:].reshape(2, components, frontend.dims))
    thresholds = {
        system: {mode: Threshold(*settings["thresholds"][system][mode]).checked() for mode in MODES}
        for system in SYSTEM_NAMES
    }
    model = Model(frontend, priors, gaussians, thresholds, background)
    check_priors(priors, frontend.dims)
    _ = model.frontend, model.ubm  # the core checks the rest
    return model


def load_model(path: str | os.PathLike[str] | None) -> Model:
    """None is the model that ships in the package."""
    if path is None:
        return _default_model()
    source = repr(os.fspath(path))
    try:
        with Path(path).open("rb") as file:
            data = file.read(len(_MAGIC))
            if data == _MAGIC:
                data += file.read(min(MAX_BYTES, os.fstat(file.fileno()).st_size))
    except OSError as error:
        raise ModelError(f"cannot read the model {source}: {error.strerror}") from None
    return parse_model(data, source)


@cache
def _default_model() -> Model:
    return load_model(DEFAULT_PATH)
