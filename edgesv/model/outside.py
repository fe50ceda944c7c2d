"""A user's speaker model as a part of ours: its network, and how its evidence is weighed."""

import json
import os
import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

import numpy as np

from ..errors import Error, ModelError
from ..native.binding import Floats
from ..native.settings import VOICE_MODES, Blend

if TYPE_CHECKING:
    from ..audio.onnx import SpeakerModel

# The last, for every store that has it: by its digest, and by process since a fork leaves its threads behind.
_loaded: dict[tuple[str, int], "SpeakerModel"] = {}
_loading = threading.Lock()


def digest(onnx: bytes) -> str:
    import hashlib

    return hashlib.sha256(onnx).hexdigest()


@dataclass(frozen=True, eq=False)
class Outside:
    digest: str
    centre: Floats  # of the embeddings that it was fitted on
    blends: Mapping[str, Blend]  # by mode
    source: Callable[[], bytes]  # the network is large, so it is read only when it is needed

    @classmethod
    def parse(cls, part: bytes, source: Callable[[], bytes]) -> Self:
        fields = json.loads(part)
        centre = np.array(fields["centre"], float)
        blends = {mode: Blend(*map(float, fields["blends"][mode])) for mode in VOICE_MODES}
        if centre.ndim != 1 or not np.all(abs(np.r_[centre, *blends.values()]) < 1e6):
            raise Error("its speaker model's weights are out of range")
        return cls(str(fields["digest"]), centre.astype(np.float32), blends, source)

    def part(self) -> bytes:
        return json.dumps(
            {"digest": self.digest, "centre": self.centre.tolist(), "blends": self.blends}
        ).encode()

    def onnx(self) -> bytes:
        if digest(found := self.source()) != self.digest:
            raise ModelError(
                "the model's speaker network is missing, or is not the one that it was fitted to"
            )
        return found

    def speaker_model(self) -> "SpeakerModel":
        from ..audio.onnx import SpeakerModel

        with _loading:
            if (key := (self.digest, os.getpid())) not in _loaded:
                _loaded.clear()
                _loaded[key] = SpeakerModel(self.onnx())
            return _loaded[key]
