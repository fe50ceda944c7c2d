"""The core's mixtures and SVMs as Python objects."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..errors import Error
from .binding import BEST_KERNEL, KERNELS, Doubles, Floats, Memory, check, doubles, ffi, floats, lib
from .settings import Priors

TOP = 5
FMAPLR_SWEEPS = 20
_SPARSITIES = {"dense": lib.ESV_DENSE, "trim": lib.ESV_TRIM, "l0": lib.ESV_L0}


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
