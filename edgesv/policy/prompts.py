"""What a policy remembers in prompted mode: each person's prompt, and the answers that it has accepted."""

from collections import deque
from typing import Any

from ..audio.listening import Speech
from ..model.setup import Setup
from ..native.binding import ffi, lib
from ..native.records import Take
from ..native.rules import repeats
from ..people.ledger import Who

_ANSWERS, _OWN_ANSWERS = 200, 10  # in all, and of one person


class Prompts:
    def __init__(self, setup: Setup) -> None:
        self._setup = setup
        self._prompts: dict[Who, Any] = {}
        self._accepted: deque[tuple[Who, Take]] = deque(maxlen=_ANSWERS)

    def of(self, who: Who) -> Any:
        """Their `esv_prompt`."""
        return self._prompts.setdefault(who, ffi.new("esv_prompt *"))

    def digits(self, who: Who) -> str:
        return str(ffi.string(self.of(who).digits).decode())

    def owing(self) -> list[Who]:
        return [who for who, prompt in self._prompts.items() if prompt.owed]

    def answered(self, turn: Any, who: Who, speech: Speech) -> Speech:
        """As the answer to their prompt, which is then used up."""
        if lib.esv_policy_answers(turn, self.of(who), speech.duration):
            return speech._replace(prompt=self.digits(who))
        return speech._replace(retry_reason="no_prompt")

    def is_recording(self, who: Who, speech: Speech) -> bool:
        """Whether it holds a digit of one of their last answers. An answer that is new is remembered."""
        take, earlier = self._setup.take(speech), [take for own, take in self._accepted if own == who]
        if repeats(take, earlier[-_OWN_ANSWERS:]):
            return True
        self._accepted.append((who, take))
        return False
