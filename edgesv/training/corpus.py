"""The features of a training corpus, kept on disk so that memory does not grow with it."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import BinaryIO

import numpy as np

from ..audio.listening import listen
from ..evaluation.parallel import in_parallel, with_progress
from ..native.binding import Floats
from ..native.frontend import Frontend

UTTERANCE_FRAMES = 600  # of a recording that stands for one attempt


class Corpus:
    def __init__(self, scratch: BinaryIO, frontend: Frontend, speakers: Sequence[Sequence[Path]]) -> None:
        self._scratch = scratch
        self.dims = frontend.settings.dims
        self.frames = 0
        self.skipped = 0  # recordings without usable speech
        spans: dict[int, list[range]] = {}
        clips = [(speaker, path) for speaker, paths in enumerate(speakers) for path in paths]
        heard = in_parallel(lambda clip: (clip[0], listen(frontend, clip[1])), clips)
        for speaker, speech in with_progress(heard, "Reading", len(clips)):
            if speech.retry_reason:
                self.skipped += 1
                continue
            scratch.write(speech.features.data)
            spans.setdefault(speaker, []).append(range(self.frames, self.frames + speech.frames))
            self.frames += speech.frames
        scratch.flush()
        self.speakers = list(spans.values())  # each one's recordings, as ranges of frames

    def read(self, frames: range) -> Floats:
        row_bytes = 4 * self.dims
        data = os.pread(self._scratch.fileno(), len(frames) * row_bytes, frames.start * row_bytes)
        return np.frombuffer(data, np.float32).reshape(len(frames), self.dims)


def pieces(frames: range, length: int) -> list[range]:
    """The last one may be shorter."""
    return [frames[start : start + length] for start in range(0, len(frames), length)]
