"""What makes a set of takes fit to enrol."""

from ..audio.listening import Speech
from ..errors import EnrollmentError
from ..model.setup import Setup
from ..native.binding import lib
from ..native.records import Records, Take
from ..native.rules import check_enrolment
from ..native.settings import MODES
from .decision import EXPLANATIONS

PHRASE_TAKES: int = lib.ESV_PHRASE_TAKES

_PHRASE_SECONDS = 1.5
_RECOMMENDED_FREE_SECONDS = 15
_ADVICE = {"phrase": "say the phrase three times, one recording each", "free": "speak for about 20 seconds"}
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


class Takes:
    """The recordings of one enrolment. A take that is refused is dropped, so that it can be repeated."""

    def __init__(self, setup: Setup) -> None:
        self.setup = setup
        self.speech: list[Speech] = []
        self._labels: list[str] = []

    def append(self, speech: Speech, label: str) -> None:
        if speech.retry_reason:
            raise EnrollmentError(f"{label}: {EXPLANATIONS[speech.retry_reason]}", speech.retry_reason)
        if not lib.esv_enrol_has_room(len(self.speech) + 1, self.setup.seconds([*self.speech, speech])):
            limit = f"{lib.ESV_MOST_TAKES} takes and {lib.ESV_MOST_ENROLMENT_SECONDS // 60} minutes of speech"
            raise EnrollmentError(f"an enrolment is at most {limit}", "too_much_speech")
        for earlier, its_label in zip(self.speech, self._labels, strict=True):
            if reason := self.setup.overlap(speech, earlier):
                raise EnrollmentError(_OVERLAPS[reason].format(label, its_label), reason)
        self.speech.append(speech)
        self._labels.append(label)

    def check(self, adding: bool = False, person: bytes | None = None) -> None:
        """Whether they are enough, and agree with each other or with the `person` whom they are added to."""
        setup, records, seconds = self.setup, Records(self.setup.model.ubm), self.setup.seconds(self.speech)
        model = setup.adapted(records, records.empty_pool) if setup.parts.uses_network else None
        takes = [Take(records.ubm, speech.segments) for speech in self.speech]
        reason, index = check_enrolment(setup.mode, takes, seconds, adding, model, person)
        if reason:
            message = _REFUSALS[reason].format(
                needed="a take to add" if adding else f"{PHRASE_TAKES} takes",
                least=lib.esv_enrol_least_seconds(MODES.index(setup.mode)),
                others="the enrolment" if adding else "the other takes",
                take=self._drop(index) if index >= 0 else None,
                count=len(takes),
                seconds=seconds,
                advice=_ADVICE[setup.mode],
            )
            raise EnrollmentError(message, reason)

    def _drop(self, index: int) -> str:
        """Returns its label."""
        del self.speech[index]
        return self._labels.pop(index)

    def percent(self, open_frames: int) -> int:
        """Progress towards the recommended amount of speech. Only takes that have ended can reach 100."""

        def share(open_seconds: float) -> float:
            if self.setup.mode == "free":
                return (self.setup.seconds(self.speech) + open_seconds) / _RECOMMENDED_FREE_SECONDS
            return (len(self.speech) + min(1, open_seconds / _PHRASE_SECONDS)) / PHRASE_TAKES

        open_seconds = open_frames / self.setup.model.frontend_settings.frames_per_second
        return 100 if share(0) >= 1 else min(99, int(100 * share(open_seconds)))
