"""The core's front end, mixtures and SVMs as Python objects."""

import math
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any, NamedTuple

import numpy as np

from .binding import Doubles, Floats, Memory, check, doubles, ffi, floats, lib
from .errors import AudioError, Error
from .settings import FrontendSettings, Priors

EMBEDDING: int = lib.ESV_EMBEDDING
TOP = 5
FMAPLR_SWEEPS = 20

KERNELS: dict[str, int] = {
    ffi.string(name).decode(): kernel
    for kernel in range(lib.ESV_KERNEL_COUNT)
    if (name := lib.esv_kernel_name(kernel))
}
BEST_KERNEL: str = ffi.string(lib.esv_kernel_name(lib.esv_best_kernel())).decode()

_NORMALISATIONS = {
    "none": lib.ESV_NORM_NONE,
    "level": lib.ESV_NORM_LEVEL,
    "mean_variance": lib.ESV_NORM_MEAN_VARIANCE,
}
_SPARSITIES = {"dense": lib.ESV_DENSE, "trim": lib.ESV_TRIM, "l0": lib.ESV_L0}
_RETRY_REASONS = {
    lib.ESV_HEARD_SPEECH: None,
    lib.ESV_HEARD_NOTHING: "no_speech",
    lib.ESV_HEARD_TOO_LITTLE: "too_little_speech",
    lib.ESV_HEARD_OTHER_SOUND: "not_speech",
    lib.ESV_HEARD_NARROW_BAND: "narrow_band",
    lib.ESV_HEARD_TOO_NOISY: "too_noisy",
    lib.ESV_HEARD_CLIPPED: "clipped",
    lib.ESV_HEARD_BAD_SAMPLES: "not_speech",
    lib.ESV_HEARD_WRONG_RATE: "wrong_rate",
    lib.ESV_HEARD_DISTORTED: "distorted",
}


def frontend_fields(settings: FrontendSettings) -> dict[str, Any]:
    """Those of an `esv_frontend_settings`."""
    return asdict(settings) | {"normalisation": _NORMALISATIONS.get(settings.normalisation, -1)}


def frontend_settings(struct: Any) -> FrontendSettings:
    fields = {name: getattr(struct, name) for name in dir(struct)}
    names = {number: name for name, number in _NORMALISATIONS.items()}
    fields["normalisation"] = names[struct.normalisation]
    return FrontendSettings(**fields)


class Frontend:
    def __init__(
        self, settings: FrontendSettings, kernel: str = BEST_KERNEL, network: Floats | None = None
    ) -> None:
        self.settings = settings
        self._network = ffi.NULL if network is None else floats(network, lib.ESV_NETWORK_WEIGHTS)
        struct = ffi.new("esv_frontend_settings *", frontend_fields(settings))
        self.memory = memory = Memory(lib.esv_frontend_size(struct))
        check(
            lib.esv_frontend_init(memory.pointer, memory.size, struct, self._network, KERNELS[kernel]),
            "front end",
        )


class Segment(NamedTuple):
    features: Floats
    struct: Any  # an `esv_segment` that points at them
    times: bytes  # of each frame, as int32

    @property
    def embedding(self) -> Floats:
        return np.frombuffer(ffi.buffer(self.struct.embedding), np.float32).copy()


class Stream:
    """One recording, at the front end's rate. `segments` gathers its speech."""

    def __init__(self, frontend: Frontend) -> None:
        self.segments: list[Segment] = []
        self._frontend = frontend
        self._memory = memory = Memory(lib.esv_stream_size(frontend.memory.pointer))
        self._segment = ffi.new("esv_segment *")
        self._used = ffi.new("size_t *")
        check(lib.esv_stream_init(memory.pointer, memory.size, frontend.memory.pointer), "stream")

    def feed(self, samples: Floats) -> None:
        start, done = floats(samples, len(samples)), 0
        while done < len(samples):
            rest = len(samples) - done
            self._gather(
                lib.esv_stream_feed(self._memory.pointer, start + done, rest, self._used, self._segment)
            )
            done += self._used[0]

    def finish(self) -> list[Segment]:
        self._gather(lib.esv_stream_finish(self._memory.pointer, self._segment))
        return self.segments

    def progress(self) -> int:
        return int(lib.esv_stream_progress(self._memory.pointer))

    def clarity(self) -> float:
        return float(lib.esv_stream_clarity(self._memory.pointer))

    def voice_seconds(self) -> float:
        return int(lib.esv_stream_voice(self._memory.pointer)) / self._frontend.settings.frames_per_second

    def snr_db(self) -> float | None:
        return None if math.isnan(snr := lib.esv_stream_snr(self._memory.pointer)) else round(snr, 1)

    def retry_reason(self, min_frames: int) -> str | None:
        return _RETRY_REASONS[lib.esv_stream_heard(self._memory.pointer, min_frames)]

    def _gather(self, status: int) -> None:
        check(status, "bad samples", AudioError)
        if self._segment.frames:
            features = np.empty((self._segment.frames, self._frontend.settings.dims), np.float32)
            ffi.memmove(features, self._segment.features, features.nbytes)
            self._segment.features = ffi.from_buffer("float[]", features)
            times = ffi.buffer(self._segment.times, 4 * len(features))[:]
            self.segments.append(Segment(features, self._segment, times))
            self._segment = ffi.new("esv_segment *")


class Mixture:
    """Read-only Gaussians. Statistics and voices are flat arrays of `stats_size` floats."""

    def __init__(self, weights: Floats, means: Floats, variances: Floats, kernel: str = BEST_KERNEL) -> None:
        self.components, self.dims = means.shape
        self.supervector_size = means.size
        self.stats_size = means.size + self.components
        self.memory = memory = Memory(lib.esv_gmm_size(*means.shape))
        arrays = floats(weights, len(means)), floats(means, means.size), floats(variances, means.size)
        check(
            lib.esv_gmm_init(memory.pointer, memory.size, *means.shape, *arrays, KERNELS[kernel]), "mixture"
        )

    def align(self, features: Floats, top: int = TOP) -> "Alignment":
        return Alignment(self, features, min(top, self.components))

    def adapted(self, stats: Floats, prior: float) -> "Mixture":
        twin = object.__new__(Mixture)
        vars(twin).update(vars(self), memory=Memory(self.memory.size))
        ffi.memmove(twin.memory.pointer, self.memory.pointer, self.memory.size)
        check(lib.esv_gmm_adapt(twin.memory.pointer, floats(stats, self.stats_size), prior), "UBM adaptation")
        return twin

    def voice(self, stats: Floats, prior: float) -> Floats:
        size = self.stats_size
        voice = np.empty(size, np.float32)
        check(lib.esv_voice(self.memory.pointer, floats(stats, size), prior, floats(voice, size)), "voice")
        return voice

    def transform_features(self, transform: Floats, features: Floats) -> Floats:
        out, size = np.empty_like(features), len(features) * self.dims
        arrays = self._transform(transform), floats(features, size), len(features), floats(out, size)
        lib.esv_transform_features(self.memory.pointer, *arrays)
        return out

    def transform_stats(self, transform: Floats, stats: Floats) -> Floats:
        out, size = np.empty_like(stats), self.stats_size
        arrays = self._transform(transform), floats(stats, size), floats(out, size)
        lib.esv_transform_stats(self.memory.pointer, *arrays)
        return out

    def estimate_transform(
        self, stats: Doubles, blocks: int, prior: float, sweeps: int = FMAPLR_SWEEPS
    ) -> Floats | None:
        """None if the statistics are too few or singular."""
        transform = np.empty((self.dims + 1, self.dims), np.float32)
        work = Memory(lib.esv_fmaplr_work_size(self.dims, blocks))
        sums = doubles(stats, self.fmaplr_stats_size(blocks))
        status = lib.esv_fmaplr_estimate(
            self.dims, blocks, sums, prior, sweeps, work.pointer, self._transform(transform)
        )
        if status in (lib.ESV_TOO_LITTLE_DATA, lib.ESV_SINGULAR):
            return None
        check(status, "fMAPLR")
        return transform

    def fmaplr_stats_size(self, blocks: int) -> int:
        return int(lib.esv_fmaplr_stats_count(self.dims, blocks))

    def supervectors(self, stats: Sequence[Floats], priors: Priors, sparse: bool) -> Floats:
        """One row for each set of statistics."""
        rows = np.empty((len(stats), self.supervector_size), np.float32)
        rule = priors.relevance, _SPARSITIES[priors.sparse_rule if sparse else "dense"], priors.tau
        for one, row in zip(stats, rows, strict=True):
            arguments = floats(one, self.stats_size), *rule, floats(row, self.supervector_size)
            check(lib.esv_supervector(self.memory.pointer, *arguments), "supervector")
        return rows

    def svm_scores(self, supervector: Floats, planes: Sequence[Floats]) -> list[float]:
        size, scores = self.supervector_size, ffi.new("double[]", len(planes))
        pointers = [floats(plane, size + 1) for plane in planes]
        lib.esv_svm_score(self.memory.pointer, floats(supervector, size), pointers, len(planes), scores)
        return list(scores)

    def _transform(self, transform: Floats) -> Any:
        return floats(transform, (self.dims + 1) * self.dims)


class Alignment:
    """Frames with their most likely Gaussians: the one UBM pass that statistics and scores share."""

    def __init__(self, mixture: Mixture, features: Floats, top: int) -> None:
        self._mixture = mixture
        self.gaussians = np.empty((len(features), top), np.uint16)
        self.posteriors = np.empty((len(features), top), np.float32)
        self._struct = struct = ffi.new("esv_alignment *")
        struct.frames, struct.top = len(features), top
        struct.gaussians = ffi.from_buffer("uint16_t[]", self.gaussians)
        struct.posteriors = ffi.from_buffer("float[]", self.posteriors)
        self.use_features(features)
        work, total = Memory(lib.esv_align_work_size(mixture.memory.pointer)), ffi.new("double *")
        check(lib.esv_align(mixture.memory.pointer, struct, work.pointer, total), "alignment")
        self.log_likelihood = float(total[0])

    def use_features(self, features: Floats) -> None:
        """Keeps the posteriors, but takes statistics of another form of the same frames."""
        self._features = floats(features, self._struct.frames * self._mixture.dims)
        self._struct.features = self._features

    def stats(self, squares: Floats | None = None) -> Floats:
        """Also adds the second-order sums to `squares`, if given."""
        mixture = self._mixture
        stats = np.zeros(mixture.stats_size, np.float32)
        second = ffi.NULL if squares is None else floats(squares, mixture.supervector_size)
        lib.esv_stats_add(mixture.memory.pointer, self._struct, floats(stats, stats.size), second)
        return stats

    def fmaplr_stats(self, blocks: int) -> Doubles:
        mixture = self._mixture
        stats = np.zeros(mixture.fmaplr_stats_size(blocks))
        work = Memory(lib.esv_fmaplr_work_size(mixture.dims, blocks))
        sums = doubles(stats, stats.size)
        check(lib.esv_fmaplr_add(mixture.memory.pointer, self._struct, blocks, work.pointer, sums), "fMAPLR")
        return stats

    def scores(self, voices: Sequence[Floats]) -> list[float]:
        """Each voice's mean log-likelihood ratio."""
        sums = ffi.new("double[]", len(voices))
        pointers = [floats(voice, self._mixture.stats_size) for voice in voices]
        lib.esv_score(self._mixture.memory.pointer, self._struct, pointers, len(voices), sums)
        return [total / self._struct.frames for total in sums]


class SvmTrainer:
    """Trains people's planes against one set of background supervectors."""

    def __init__(self, background: Floats, kernel: str = BEST_KERNEL) -> None:
        count, self._length = background.shape
        self._background = floats(background, background.size)
        self._memory = memory = Memory(lib.esv_svm_size(count))
        arguments = self._background, count, self._length, KERNELS[kernel]
        status = lib.esv_svm_init(memory.pointer, memory.size, *arguments)
        if status == lib.ESV_TOO_LITTLE_DATA:
            raise Error("the SVM's background supervectors are all zero: tau leaves no shift standing")
        check(status, "SVM background")

    def train(self, supervectors: Floats, cost: float) -> Floats:
        takes, plane = len(supervectors), np.empty(self._length + 1, np.float32)
        work = Memory(lib.esv_svm_work_size(self._memory.pointer, takes))
        arguments = floats(supervectors, takes * self._length), takes, cost, work.pointer
        check(lib.esv_svm_train(self._memory.pointer, *arguments, floats(plane, plane.size)), "SVM")
        return plane
