"""An enrolment from its recordings to the store."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from ..audio.folders import recordings
from ..audio.listening import Audio, is_number, listen
from ..errors import Error
from ..model.setup import Setup
from ..storage.store import Person
from .enrollment import Takes
from .handle import Handle, check_agreement
from .names import check_name, check_operator
from .prompts import check_prompt, prompt_in_name

_IF_TAKEN = "to add to them or to replace them"


def _each_take(takes: Any) -> Iterator[Audio]:
    one_array = isinstance(takes, tuple) and len(takes) == 2 and is_number(takes[1])
    one_file = isinstance(takes, str | bytes | bytearray | memoryview) or hasattr(takes, "read")
    for take in [takes] if one_array or one_file or not isinstance(takes, Iterable) else takes:
        if isinstance(take, str | os.PathLike) and os.path.isdir(take):
            yield from recordings(Path(take), required=True)
        else:
            yield take


def hear_takes(setup: Setup, takes: Iterable[Audio] | Mapping[str, Audio] | Audio) -> Takes:
    heard = Takes(setup)
    pairs = takes.items() if isinstance(takes, Mapping) else ((None, take) for take in _each_take(takes))
    for index, (prompt, take) in enumerate(pairs):
        label = f"take {index + 1}" if prompt is None else f"the take of {prompt}"
        if isinstance(take, str | os.PathLike):
            label = repr(os.fspath(take)) if prompt is None else f"{label} ({os.fspath(take)!r})"
            prompt = prompt_in_name(Path(take)) if setup.is_prompted and prompt is None else prompt
        prompt = check_prompt(setup.mode, prompt)
        heard.append(listen(setup.frontend, take)._replace(prompt=prompt), label, index)
    return heard


class Saver:
    """It checks the name at once, before anyone speaks in vain, and is called with the takes."""

    def __init__(
        self,
        handle: Handle,
        name: str,
        replace: bool,
        add: bool,
        supervised: bool,
        by: str | None,
        on_warning: Callable[[Error], None],
    ) -> None:
        self._handle, self._name, self._by = handle, check_name(name), check_operator(by)
        self._replace, self._add, self._supervised, self._on_warning = (
            replace,
            add,
            bool(supervised),
            on_warning,
        )
        if replace and add:
            raise Error("choose either to add to a person or to replace them")
        if supervised and not add:
            raise Error("supervised applies to takes that are added to a person")
        if add or handle.find():
            with handle.transaction() as roster:
                if add:
                    roster.known_name(name)
                elif not replace:
                    roster.check_free(self._name, _IF_TAKEN)

    def __call__(self, takes: Takes) -> Person:
        handle, name = self._handle, self._name
        if not self._add:
            takes.check()
            handle.create(takes.setup)
        with handle.transaction(write=True) as roster:
            if roster.setup is not takes.setup:  # another process created the store in the meantime
                check_agreement(roster, takes.setup)
            asks = takes.speech and (self._supervised or not self._add)
            others = roster.namesakes(name, takes.speech, handle.false_accept_rate) if asks else []
            if self._add:
                roster.ledger.note("enroll", name, self._by, added=True, supervised=self._supervised)
                person = roster.extend(name, takes, self._supervised)
            else:
                if not self._replace:
                    roster.check_free(name, _IF_TAKEN)
                roster.ledger.note("replace" if roster.store.has(name) else "enroll", name, self._by)
                person = roster.add(name, takes.speech)
        if others:
            self._on_warning(Error(f"the voice of {name!r} seems to be enrolled already, as {others[0]!r}"))
        return person
