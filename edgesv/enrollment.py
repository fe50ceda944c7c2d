"""What makes a set of takes fit to enrol."""

from collections.abc import Sequence

from .binding import lib
from .choices import Setup
from .decision import EXPLANATIONS
from .door import Records, Take
from .errors import EnrollmentError
from .listening import MAX_SECONDS, Speech

MAX_TAKES = 100
PHRASE_TAKES: int = lib.ESV_PHRASE_TAKES
MIN_SECONDS = {
    "phrase": PHRASE_TAKES * lib.ESV_LEAST_ATTEMPT_MS / 1000,
    "free": lib.ESV_LEAST_FREE_ENROLMENT_MS / 1000,
}

_PHRASE_SECONDS = 1.5
_RECOMMENDED_FREE_SECONDS = 15
_ADVICE = {"phrase": "say the phrase three times, one recording each", "free": "speak for about 20 seconds"}
_MISFITS = {
    "different_voice": "sounds like another voice, or is too unclear to match",
    "wrong_phrase": "does not say the same phrase; to enrol any speech, create the store in free mode",
}


class Takes:
    """The recordings of one enrolment. A take that is refused is dropped, so that it can be repeated."""

    def __init__(self, setup: Setup) -> None:
        self.setup = setup
        self.speech: list[Speech] = []
        self._labels: list[str] = []
        self._takes: list[Take] = []

    def append(self, speech: Speech, label: str) -> None:
        if speech.retry_reason:
            raise EnrollmentError(f"{label}: {EXPLANATIONS[speech.retry_reason]}", speech.retry_reason)
        if len(self.speech) == MAX_TAKES or self.setup.seconds([*self.speech, speech]) > MAX_SECONDS:
            limit = f"an enrolment is at most {MAX_TAKES} takes and {MAX_SECONDS // 60} minutes of speech"
            raise EnrollmentError(limit, "too_much_speech")
        take = Take(self.setup.model.ubm, speech.segments)
        for earlier, its_label in zip(self._takes, self._labels, strict=True):
            if take.is_copy_of(earlier):
                advice = "record each take anew, and play no prompt into it"
                raise EnrollmentError(f"{label} is a copy of {its_label}; {advice}", "duplicate_take")
        for before, its_label in zip(self.speech[-3:], self._labels[-3:], strict=True):
            if self.setup.shares_playback(speech, before):
                cause = "a playback, such as a voice prompt; start each take after it"
                raise EnrollmentError(f"{label} and {its_label} hold the same recording: {cause}", "playback")
        self.speech.append(speech)
        self._labels.append(label)
        self._takes.append(take)

    def check_new(self) -> None:
        """Whether they are enough for a person, and agree with each other."""
        mode, count = self.setup.mode, len(self.speech)
        if self.setup.checks_phrase and count < PHRASE_TAKES:
            shortfall = f"enrolment needs {PHRASE_TAKES} takes and got {count}"
            raise EnrollmentError(f"{shortfall}; {_ADVICE[mode]}", "too_few_takes")
        if (seconds := self.setup.seconds(self.speech)) < MIN_SECONDS[mode]:
            shortfall = f"enrolment needs {MIN_SECONDS[mode]:g} s of speech and got {seconds:.2f} s"
            raise EnrollmentError(f"{shortfall}; {_ADVICE[mode]}", "too_little_speech")
        if self.setup.parts.is_fused and count > 1:
            records, twice = Records(self.setup.model.ubm), self._takes * 2
            # Each against the next two, not all: two voices with half of the takes each would match a blend.
            others = [records.enrolled(twice[index + 1 : index + min(3, count)]) for index in range(count)]
            self._check_fit(records, others, "the other takes")

    def check_addition(self, person: bytes | None) -> None:
        """`person` is the default system's record of whom they are added to."""
        if not self.speech:
            raise EnrollmentError("there is no take to add", "too_few_takes")
        if person:
            records = Records(self.setup.model.ubm)
            for index, take in enumerate(self._takes):
                if records.has(person, take):
                    raise EnrollmentError(f"{self._drop(index)} is enrolled already", "duplicate_take")
            self._check_fit(records, [person] * len(self.speech), "the enrolment")

    def _drop(self, index: int) -> str:
        """Returns its label."""
        del self.speech[index], self._takes[index]
        return self._labels.pop(index)

    def _check_fit(self, records: Records, others: Sequence[bytes], against: str) -> None:
        door = self.setup.door(records, records.empty_site)
        found = [
            (*door.misfit(*pair), index) for index, pair in enumerate(zip(self._takes, others, strict=True))
        ]
        if misfits := [(score, reason, index) for score, reason, index in found if reason]:
            _, reason, index = min(misfits)
            raise EnrollmentError(f"compared with {against}, {self._drop(index)} {_MISFITS[reason]}", reason)

    def percent(self, open_frames: int) -> int:
        """Progress towards the recommended amount of speech. Only takes that have ended can reach 100."""

        def share(open_seconds: float) -> float:
            if self.setup.mode == "free":
                return (self.setup.seconds(self.speech) + open_seconds) / _RECOMMENDED_FREE_SECONDS
            return (len(self.speech) + min(1, open_seconds / _PHRASE_SECONDS)) / PHRASE_TAKES

        open_seconds = open_frames / self.setup.model.frontend_settings.frames_per_second
        return 100 if share(0) >= 1 else min(99, int(100 * share(open_seconds)))
