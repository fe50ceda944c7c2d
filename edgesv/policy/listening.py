"""Attempts from a stream of blocks, as a kiosk has them."""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from ..audio.listening import as_float32, as_frames, check_rate
from ..audio.sources import Block
from ..audio.utterances import PAUSE_SECONDS, Patience, Utterance, Utterances
from ..errors import AudioError
from ..model.setup import Setup


class Listening[Answer]:
    """For one thread at a time. After a verdict it listens for the next utterance."""

    def __init__(
        self,
        setup: Setup,
        rate: float,
        decide: Callable[[Utterance], Answer | None],
        patience: Patience | None,
    ) -> None:
        check_rate(setup.frontend, rate)
        self._rate, self._decide, self._patience = round(rate), decide, patience
        self._utterances = Utterances(setup.frontend, PAUSE_SECONDS, setup.longest_seconds)
        self._channel = 0

    def feed(self, samples: ArrayLike) -> Answer | None:
        """None until an utterance has ended. If a block holds several attempts, the first counts."""
        try:
            frames = as_float32(as_frames(samples))
            if frames.shape[1] > 1 and len(frames) and not self._utterances.open_seconds:
                with np.errstate(all="ignore"):  # the core refuses what is not finite
                    self._channel = int(frames.std(0).argmax())
            block = Block(frames[:, min(self._channel, frames.shape[1] - 1)], self._rate)
            return self._first_answer(list(self._utterances.feed(block, self._patience)))
        except AudioError:
            self._utterances.reset()  # what came before has a gap after it
            raise

    def finish(self) -> Answer | None:
        """At the end of the audio: decides on the utterance that is under way, if any."""
        return self._first_answer(list(self._utterances.finish()))

    def _first_answer(self, utterances: list[Utterance]) -> Answer | None:
        return next((answer for one in utterances if (answer := self._decide(one)) is not None), None)
