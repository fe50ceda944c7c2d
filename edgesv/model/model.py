"""A trained model, and its file format."""

import json
import os
import zlib
from collections.abc import Callable, Sequence
from copy import replace
from dataclasses import asdict, dataclass, field
from functools import cache, cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ..errors import Error, ModelError
from ..files import replacing
from ..native.binding import Floats, check, ffi, lib
from ..native.frontend import Frontend, frontend_fields, frontend_settings
from ..native.mixture import Mixture, SvmTrainer
from ..native.network import Networks, part_of
from ..native.records import fusion_fields, fusion_of
from ..native.settings import MODES, VOICE_MODES, FrontendSettings, Fusion, Priors, Threshold
from ..storage.container import MALFORMED, Container, Kind, Part, pack
from .outside import Outside
from .systems import DEFAULT_SYSTEM, PAPER_SYSTEMS

DEFAULT_PATH = Path(__file__).parents[1] / "data/default.esv"
MAX_BACKGROUND = 480
MODEL = Kind("model", b"ESVMODEL", 1 << 28, ModelError)

# Background statistics are kept in standard errors. This step adds 0.5% to their variance.
_BACKGROUND_STEP = 0.25
_MOST_THRESHOLD = 1e6  # as in the core, whose floats would make an infinity of a huge one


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
    fusion: dict[str, Fusion]  # by mode
    networks: Networks = field(default_factory=Networks)
    background: bytes = b""  # compressed statistics of other people's utterances, for the SVM systems
    outside: Outside | None = None

    @cached_property
    def frontend(self) -> Frontend:
        return Frontend(self.frontend_settings)

    @cached_property
    def network_frontend(self) -> Frontend:
        return Frontend(self.frontend_settings, networks=self.networks)

    @cached_property
    def whole_frontend(self) -> Frontend:
        """With a user's speaker model, if there is one."""
        return (
            self.network_frontend.embedding(self.outside.speaker_model().embedded)
            if self.outside
            else self.network_frontend
        )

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
        unpacker = zlib.decompressobj()
        try:
            rows = np.frombuffer(
                unpacker.decompress(self.background, MAX_BACKGROUND * row_type.itemsize + 1), row_type
            )
            usable = (unpacker.eof or not self.background) and np.all(
                (rows["counts"] >= 0) & (rows["counts"] < np.inf)
            )
        except (zlib.error, ValueError):
            usable = False
        if not usable:
            raise ModelError("the model's background utterances are damaged")
        return [
            np.append(counts * means + np.sqrt(counts) * steps * errors, counts)
            for counts, errors in zip(rows["counts"].astype(np.float32), rows["errors"], strict=True)
        ]

    def parts(self) -> dict[str, Part]:
        """Those of its file, but for a user's speaker network. An export holds them too."""
        modes = [mode for mode in MODES if mode in self.fusion]
        fusion = [fusion_fields(self.fusion[mode], self.thresholds[DEFAULT_SYSTEM][mode]) for mode in modes]
        fields = frontend_fields(self.frontend_settings), len(self.gaussians.weights), fusion
        settings = ffi.new("esv_model_settings *", fields)
        papers = {
            "priors": asdict(self.priors),
            "thresholds": {name: self.thresholds[name] for name in PAPER_SYSTEMS},
        }
        return {
            "settings": ffi.buffer(settings)[: ffi.offsetof("esv_model_settings", "fusion")],
            **{mode: ffi.buffer(settings.fusion + index)[:] for index, mode in enumerate(modes)},
            "mixture": b"".join(array.tobytes() for array in self.gaussians),
            **{tag: part.tobytes() for tag, part in self.networks._asdict().items() if part is not None},
            "papers": json.dumps(papers).encode(),
            "svm": self.background,
            "blend": self.outside.part() if self.outside else b"",
        }

    def to_bytes(self) -> bytes:
        return pack(MODEL, self.parts() | {"onnx": self.outside.onnx() if self.outside else b""})

    def save(self, path: Path) -> None:
        with replacing(path, ModelError, mode=0o666) as draft:
            draft.write_bytes(self.to_bytes())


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


def read_model(file: Container, onnx: Callable[[], bytes] | None = None) -> Model:
    """`onnx` gives a user's speaker network, if that is kept apart."""
    try:
        return _build(file, onnx or file.part("onnx").tobytes)
    except MALFORMED as error:
        raise ModelError(f"{file.source} holds no usable model: {error}") from None


def _threshold(values: Sequence[float]) -> Threshold:
    if any(abs(value) > _MOST_THRESHOLD for value in values):
        raise Error("a threshold is too large")
    return Threshold(*values).checked()


def _build(file: Container, onnx: Callable[[], bytes]) -> Model:
    view = ffi.new("esv_model *")
    check(lib.esv_model_read(file.pointer, view), "its layout")
    settings = view.settings[0]
    frontend, components = frontend_settings(settings.frontend), settings.components
    values, papers = file.part("mixture").view(np.float32), json.loads(file.part("papers").tobytes())
    gaussians = Gaussians(values[:components], *values[components:].reshape(2, components, frontend.dims))
    thresholds = {
        system: {mode: _threshold(papers["thresholds"][system][mode]) for mode in VOICE_MODES}
        for system in PAPER_SYSTEMS
    }
    fusion, thresholds[DEFAULT_SYSTEM] = {}, {}
    for mode, own in zip(MODES, settings.fusion, strict=True):
        if mode not in VOICE_MODES and not len(file.part(mode)):
            continue
        fusion[mode] = fusion_of(own)
        thresholds[DEFAULT_SYSTEM][mode] = _threshold(
            [getattr(own.threshold, name) for name in Threshold._fields]
        )
    networks = Networks(part_of(view.network[0].cleaner), part_of(view.network[0].speaker))
    priors = Priors(**papers["priors"])
    check_priors(priors, frontend.dims)
    outside = Outside.parse(blend, onnx) if (blend := file.part("blend").tobytes()) else None
    model = Model(
        frontend, priors, gaussians, thresholds, fusion, networks, file.part("svm").tobytes(), outside
    )
    _ = model.network_frontend, model.ubm  # the core checks the rest
    return model


def parse_model(data: bytes, source: str) -> Model:
    return read_model(Container.parse(data, MODEL, source))


def load_model(path: str | os.PathLike[str] | None) -> Model:
    """None is the model that ships in the package."""
    if path is None:
        return _default_model()
    try:
        return read_model(Container.load(Path(path), MODEL))
    except ModelError as error:
        if Path(path).suffix.lower() != ".onnx":
            raise
        raise ModelError(f"{error}; `edgesv train --recipe fusion` makes one from an ONNX file") from None


@cache
def _default_model() -> Model:
    return load_model(DEFAULT_PATH)
