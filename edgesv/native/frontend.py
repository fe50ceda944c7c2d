"""The core's front end as Python objects."""

import math
from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import asdict
from typing import Any, NamedTuple, Self

import numpy as np

from ..errors import AudioError
from .binding import BEST_KERNEL, KERNELS, REASONS, Floats, Memory, check, ffi, floats, lib
from .network import Networks
from .settings import FrontendSettings

EMBEDDING: int = lib.ESV_EMBEDDING

# A user's speaker model: from a recording's samples and segments, to those with `outside`.
type Embedder = Callable[[Floats, Sequence[Segment]], list[Segment]]

_NORMALISATIONS = {
    "none": lib.ESV_NORM_NONE,
    "level": lib.ESV_NORM_LEVEL,
    "mean_variance": lib.ESV_NORM_MEAN_VARIANCE,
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
        self, settings: FrontendSettings, kernel: str = BEST_KERNEL, networks: Networks | None = None
    ) -> None:
        self.settings = settings
        self._networks = networks = networks or Networks()
        self.embedded: Embedder | None = None
        self.hears_telephones = networks.cleaner is not None
        struct = ffi.new("esv_frontend_settings *", frontend_fields(settings))
        self.memory = memory = Memory(lib.esv_frontend_size(struct))
        check(
            lib.esv_frontend_init(memory.pointer, memory.size, struct, networks.struct(), KERNELS[kernel]),
            "front end",
        )

    def embedding(self, embedded: Embedder) -> Self:
        other = copy(self)
        other.embedded = embedded
        return other

    def band_energies(self, samples: Floats) -> Floats:
        """Of every frame, speech or not."""
        settings, pointer = self.settings, self.memory.pointer
        frames = max(0, (len(samples) - settings.frame_length) // settings.frame_shift + 1)
        padded = np.concatenate([samples, np.zeros(17 * settings.frame_shift + 16)], dtype=np.float32)
        rows = np.empty((frames + 32, max(settings.bands, settings.dims)), np.float32)
        work = Memory(lib.esv_stream_size(pointer))
        lib.esv_band_energies(
            pointer, floats(padded, len(padded)), len(padded), work.pointer, floats(rows, rows.size)
        )
        return rows[:frames, : settings.bands]


class Segment(NamedTuple):
    features: Floats
    struct: Any  # an `esv_segment` that points at them
    times: bytes  # of each frame, as int32
    outside: Floats | None = None  # the embedding by a user's speaker model

    @property
    def embedding(self) -> Floats:
        return np.frombuffer(ffi.buffer(self.struct.embedding), np.float32).copy()


class Stream:
    """One recording, at the front end's rate. `segments` gathers its speech."""

    def __init__(self, frontend: Frontend, narrow: bool = False) -> None:
        self.segments: list[Segment] = []
        self._frontend = frontend
        self._memory = memory = Memory(lib.esv_stream_size(frontend.memory.pointer))
        self._segment = ffi.new("esv_segment *")
        self._used = ffi.new("size_t *")
        check(lib.esv_stream_init(memory.pointer, memory.size, frontend.memory.pointer), "stream")
        if narrow:
            lib.esv_stream_narrow(memory.pointer)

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
        return REASONS[int(lib.esv_stream_reason(self._memory.pointer, min_frames))]

    def _gather(self, status: int) -> None:
        check(status, "bad samples", AudioError)
        if self._segment.frames:
            features = np.empty((self._segment.frames, self._frontend.settings.dims), np.float32)
            ffi.memmove(features, self._segment.features, features.nbytes)
            self._segment.features = ffi.from_buffer("float[]", features)
            times = ffi.buffer(self._segment.times, 4 * len(features))[:]
            self.segments.append(Segment(features, self._segment, times))
            self._segment = ffi.new("esv_segment *")
