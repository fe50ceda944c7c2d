"""What makes a set of takes fit to enrol."""

from ..audio.listening import Speech
from ..errors import EnrollmentError
from ..model.setup import Setup
from ..native.binding import lib
from ..native.rules import check_enrolment
from ..native.settings import MODES
from .decision import EXPLANATIONS
from .prompts import ENROLLMENT_PROMPTS

MOST_TAKES: int = lib.ESV_MOST_TAKES
PHRASE_TAKES: int = lib.ESV_PHRASE_TAKES

_PHRASE_SECONDS = 1.5
_RECOMMENDED_FREE_SECONDS = 15
_ADVICE = {
    "phrase": "say the phrase three times, one recording each",
    "free": "speak for about 20 seconds",
    "prompted": f"read {', '.join(ENROLLMENT_PROMPTS)}, one recording each",
}
_OVERLAPS = {
    "duplicate_take": "{} is a copy of {}; record each take anew, and play no prompt into it",
    "playback": "{} and {} hold the same playback, such as a voice prompt; start each take after it",
}
_REFUSALS = {
    "too_few_takes": "enrolment needs {needed} and got {count}; {advice}",
    "too_little_speech": "enrolment needs {least:g} s of speech and got {seconds:.2f} s; {advice}",
    "distorted": "{take}: " + EXPLANATIONS["distorted"],
    "narrow_band": "{take} is telephone audio, unlike {others}; use one line for them all",
    "wide_band": "{take} is not telephone audio, unlike {others}; use one line for them all",
    "duplicate_take": "{take} is enrolled already",
    "different_voice": "compared with {others}, {take} sounds like another voice, or is too unclear to match",
    "wrong_phrase": "compared with {others}, {take} does not say the same phrase; to enrol any speech, "
    "create the store in free mode",
}
_PROMPTED_REFUSALS = _REFUSALS | {
    "wrong_phrase": "{take} does not say its digits as {others} would",
    "too_much_speech": f"prompted mode enrols at most {lib.ESV_MOST_PROMPTED_TAKES} takes at once",
}


class Takes:
    """The recordings of one enrolment. A take that is refused is dropped, so that it can be repeated."""

    def __init__(self, setup: Setup, wanted: int = PHRASE_TAKES) -> None:
        """`wanted` is how many takes of a phrase count as complete."""
        self.setup, self.wanted = setup, len(ENROLLMENT_PROMPTS) if setup.is_prompted else wanted
        self.speech: list[Speech] = []
        self._labels: list[tuple[str, int | str | None]] = []  # for messages, and for `EnrollmentError.take`

    def append(self, speech: Speech, label: str, index: int | None = None) -> None:
        key = speech.prompt or index
        if speech.retry_reason:
            raise EnrollmentError(f"{label}: {EXPLANATIONS[speech.retry_reason]}", speech.retry_reason, key)
        if not lib.esv_enrol_has_room(len(self.speech) + 1, self.setup.seconds([*self.speech, speech])):
            limit = f"{MOST_TAKES} takes and {lib.ESV_MOST_ENROLMENT_SECONDS // 60} minutes of speech"
            raise EnrollmentError(f"an enrolment is at most {limit}", "too_much_speech")
        for earlier, (its_label, _) in zip(self.speech, self._labels, strict=True):
            if reason := self.setup.overlap(speech, earlier):
                raise EnrollmentError(_OVERLAPS[reason].format(label, its_label), reason, key)
        self.speech.append(speech)
        self._labels.append((label, key))

    def check(self, adding: bool = False, person: bytes | None = None, supervised: bool = False) -> None:
        """Whether they are enough, and agree with each other or with the `person` whom they are added to."""
        setup, records, seconds = self.setup, self.setup.records(), self.setup.seconds(self.speech)
        model = setup.adapted(records, records.empty_pool) if setup.parts.uses_network else None
        takes = [*map(setup.take, self.speech)]
        reason, index = check_enrolment(setup.mode, takes, seconds, adding, model, person, supervised)
        if reason:
            label, key = self._drop(index) if index >= 0 else (None, None)
            least = "each digit three times" if setup.is_prompted else f"{PHRASE_TAKES} takes"
            message = (_PROMPTED_REFUSALS if setup.is_prompted else _REFUSALS)[reason].format(
                needed="a take to add" if adding else least,
                least=lib.esv_enrol_least_seconds(MODES.index(setup.mode)),
                others="the enrolment"
                if adding and not (supervised and reason == "different_voice")
                else "the other takes",
                take=label,
                count=f"{len(takes)} takes" if setup.is_prompted else len(takes),
                seconds=seconds,
                advice=_ADVICE[setup.mode],
            )
            raise EnrollmentError(message, reason, key)

    def _drop(self, index: int) -> tuple[str, int | str | None]:
        """Returns its label."""
        del self.speech[index]
        return self._labels.pop(index)

    def percent(self, open_frames: int) -> int:
        """Progress towards the recommended amount of speech. Only takes that have ended can reach 100."""

        def share(open_seconds: float) -> float:
            if self.setup.mode == "free":
                return (self.setup.seconds(self.speech) + open_seconds) / _RECOMMENDED_FREE_SECONDS
            return (len(self.speech) + min(1, open_seconds / _PHRASE_SECONDS)) / self.wanted

        open_seconds = open_frames / self.setup.model.frontend_settings.frames_per_second
        return 100 if share(0) >= 1 else min(99, int(100 * share(open_seconds)))
