"""Enrolment and single attempts at the microphone, with prompts and a level meter on stderr."""

import math
import sys
from collections.abc import Iterable, Iterator

from ..audio.listening import NO_ATTEMPT, Speech
from ..audio.sources import Block, Source, decibels
from ..audio.utterances import Utterance, Utterances
from ..errors import Error
from ..events import Event
from ..live.interview import DIGIT_PAUSE_SECONDS, Interview, is_answer
from ..model.setup import Setup
from ..people.decision import Decision
from ..people.handle import Handle
from ..people.prompts import random_prompt
from ..people.streaming import Enrollment
from ..storage.store import Person
from .result import say_warning

_PATIENCE_SECONDS = 15
_METER_WIDTH = 30
_ASK = {"phrase": "Say your pass-phrase.", "free": "Speak.", "prompted": ""}
_FIRST = _ASK | {"phrase": "Say your pass-phrase, then wait.", "free": "Speak for about 20 seconds."}
_AGAIN = _ASK | {"phrase": "Say it again.", "free": "Go on."}


def _ask(prompt: str | None, otherwise: str) -> str:
    return f"Say {' '.join(prompt)}." if prompt else otherwise


def _say(text: str) -> None:
    print("\r\033[K" * sys.stderr.isatty() + text, file=sys.stderr, flush=True)


def _show_level(block: Block) -> None:
    if sys.stderr.isatty() and len(block.samples):
        level = max(decibels(block.samples), -90)
        bar = "#" * math.ceil(_METER_WIDTH * min(1, (level + 90) / 90))
        print(f"\r[{bar:{_METER_WIDTH}}] {level:4.0f} dB", end="", file=sys.stderr, flush=True)


class _Ear:
    """Gives utterances until the source ends, or nobody has answered the last prompt for a while."""

    def __init__(self, source: Source, setup: Setup, pause_seconds: float, first_prompt: str) -> None:
        pause_seconds = max(pause_seconds, DIGIT_PAUSE_SECONDS * setup.is_prompted)
        self._source, self._utterances = (
            source,
            Utterances(setup.frontend, pause_seconds, setup.longest_seconds),
        )
        self._first_prompt = first_prompt
        self._waited = 0.0

    def prompt(self, text: str) -> None:
        self._waited = 0
        _say(text)

    def __iter__(self) -> Iterator[Utterance]:
        for block in (item for item in self._source if isinstance(item, Block)):
            if self._first_prompt:  # only now, or the first word could come before the microphone is open
                self.prompt(self._first_prompt)
                self._first_prompt = ""
            _show_level(block)
            yield from self._utterances.feed(block)
            self._waited += len(block.samples) / block.rate
            if self._waited - self._utterances.open_seconds > _PATIENCE_SECONDS:
                return
        yield from self._utterances.finish()


def _describe(progress: Event, mode: str) -> str:
    again = _ask(progress["prompt"], _AGAIN[mode])
    if progress["event"] == "take_refused":
        return f"{progress['message'] if is_answer(progress) else 'That was too short'}. {again}"
    return (
        f"{progress['percent']}%. {again}" if progress["percent"] else _ask(progress["prompt"], _FIRST[mode])
    )


def enroll(setup: Setup, enrollment: Enrollment, source: Source, pause_seconds: float) -> Person:
    interview = Interview(setup, enrollment, pause_seconds)
    ear = _Ear(source, setup, interview.pause_seconds, _describe(interview.progress(), setup.mode))
    for result in filter(None, map(interview.hear, ear)):
        if isinstance(result, Person):
            _say("100%")
            return result
        (ear.prompt if is_answer(result) else _say)(_describe(result, setup.mode))
    return interview.finish()


def follow(events: Iterable[Event], mode: str) -> Person:
    """An enrolment that the loop conducts."""
    for event in events:
        if event["event"] == "warning":
            say_warning(Error(event["message"]))
        elif event["event"] != "enrolled":
            _say(_describe(event, mode))
    _say("100%")
    return Person(**event["person"])


def attempt(
    handle: Handle, name: str | None, source: Source, pause_seconds: float, prompt: str | None
) -> Decision:
    with handle.transaction() as roster:  # now, before anyone speaks in vain
        setup, name = roster.setup, None if name is None else roster.who(name).name
    prompt = handle.check_attempt(name, prompt or (random_prompt() if setup.is_prompted else None))
    speech = Speech([], "no_speech")
    for utterance in _Ear(source, setup, pause_seconds, _ask(prompt, _ASK[setup.mode])):
        heard = handle.hear(utterance.audio)
        speech = speech if heard.retry_reason == "no_speech" else heard
        if heard.retry_reason not in NO_ATTEMPT:
            break
    if sys.stderr.isatty():
        _say("")
    return handle.decide(name, speech._replace(prompt=prompt))
