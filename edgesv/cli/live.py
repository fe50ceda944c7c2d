"""What the live door's commands do."""

import signal
import sys
from argparse import Namespace
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from copy import replace
from functools import partial
from typing import Any

from ..audio.recordings import from_file, from_pipe, unread_seconds
from ..audio.sources import Source
from ..devices.microphone import Microphone
from ..errors import Error, StoreError
from ..events import Event, stamped
from ..live.config import Config
from ..live.control import send_badge, send_claim
from ..live.doctor import examine
from ..live.loop import Loop
from ..live.manager import await_badge, enroll_at_door, status
from ..live.printer import Printer
from ..live.service import STOP_SIGNALS, stopping_on_signals
from ..native.frontend import Frontend
from ..people.decision import EXPLANATIONS, Decision
from ..storage.store import Person
from ..verifier import Verifier, handle_of
from . import dialogue
from .result import EXIT_STATUS, Result, say_warning

_PIPE_RATE = 16000
_STDIN, _STDOUT = 0, 1


def _config(args: Namespace) -> Config:
    """The file's settings, then the command line's."""
    config: Config = getattr(args, "config", Config())

    def given(*keys: str) -> dict[str, object]:
        return {key: value for key in keys if (value := getattr(args, key, None)) is not None}

    microphone = replace(config.microphone, **given("device", "channel", "rate"))  # type: ignore[arg-type]
    return replace(config, microphone=microphone, **given("store", "false_accept_rate"))  # type: ignore[arg-type]


def _pipe_rate(config: Config) -> int:
    return config.microphone.rate or _PIPE_RATE


@contextmanager
def _recording(args: Namespace, config: Config, frontend: Frontend) -> Iterator[Source | None]:
    if args.input is None:
        yield None
    elif args.device:
        raise Error("choose either --input or --device")
    elif args.input == "-":
        if (args.channel or 1) != 1:
            raise Error("--input - is mono, so it has no other --channel")
        yield from_pipe(_STDIN, _pipe_rate(config), frontend)
    elif args.rate:
        raise Error("a file states its own rate, so --rate does not apply")
    else:
        with from_file(args.input, config.microphone.channel, frontend) as source:
            yield source


@contextmanager
def _source(args: Namespace, config: Config, frontend: Frontend) -> Iterator[Source]:
    with _recording(args, config, frontend) as recording:
        source = recording or Microphone(config.microphone, frontend, persist=False).listen()
        with closing(source):
            yield source


def run(args: Namespace) -> Result:
    config, printer, stopped, last = _config(args), Printer(_STDOUT), False, None
    unread = partial(unread_seconds, _STDIN, _pipe_rate(config)) if args.input == "-" else lambda: 0.0

    def stop() -> None:
        nonlocal stopped
        stopped = True
        loop.stop()

    # The signals stay ours until all is saved and printed, however many come.
    with ExitStack() as signals:
        try:
            with (
                Loop(config, printer.print) as loop,
                _recording(args, config, loop.frontend) as recording,
            ):
                signals.enter_context(stopping_on_signals(stop))
                try:
                    loop.run(recording, unread)
                except KeyboardInterrupt:
                    stop()
            last = stamped(Event(event="stopped"))
        finally:
            printer.close(last, lambda: stopped or not last)
        if not loop.all_saved:
            raise StoreError(
                f"what the door had yet to write to {config.store!r} is lost; see its last error"
            )
        if stopped:
            signals.pop_all()
            for number in STOP_SIGNALS:  # the process is about to end, and need not be killed on its way out
                signal.signal(number, signal.SIG_IGN)
    return Result(None, last)


def claim(args: Namespace) -> Result:
    path = _config(args).socket_path
    event = send_claim(path, args.name) if args.badge is None else send_badge(path, args.badge)
    if event["event"] == "claim":
        asked = f"say {' '.join(event['prompt'])}" if "prompt" in event else "speak"
        return Result(f"{event['name']} may {asked} within {event['seconds']:g} s", event)
    if event["reason"] != "locked_out":
        return Result(
            f"{event['name']} is refused ({event['reason']}): {EXPLANATIONS[event['reason']]}",
            event,
            EXIT_STATUS["reject"],
        )
    return Result(
        f"{event['name']} is locked out for {event['wait_seconds']:g} s", event, EXIT_STATUS["reject"]
    )


def read_badge(args: Namespace) -> Result:
    invite = partial(print, "Show the badge to the reader.", file=sys.stderr)
    if (badge := await_badge(_config(args), args.seconds, invite)) is None:
        raise Error(f"no new badge came to the reader within {args.seconds:g} s")
    return Result(badge, {"badge": badge})


def doctor(args: Namespace) -> Result:
    config = _config(args)
    findings = list(examine(config, partial(_source, args, config)))
    passed = all(finding.status != "failed" for finding in findings)
    text = "\n".join(f"{state:9}{part:12}{message}" for part, state, message in findings)
    data = {"passed": passed, "findings": [finding._asdict() for finding in findings]}
    return Result(text, data, 0 if passed else EXIT_STATUS["error"])


def _choices(args: Namespace) -> dict[str, Any]:
    return {key: getattr(args, key) for key in ("takes", "replace", "add", "supervised", "by")}


def enroll_through_loop(args: Namespace) -> Person:
    config = _config(args)
    mode = status(config)["mode"]
    with closing(enroll_at_door(config, args.name, **_choices(args))) as events:
        return dialogue.follow(events, mode)


def enroll(verifier: Verifier, args: Namespace) -> Person:
    config, setup = _config(args), handle_of(verifier).setup
    rate = setup.frontend.settings.sample_rate
    enrollment = verifier.begin_enrollment(args.name, rate, on_warning=say_warning, **_choices(args))
    with _source(args, config, setup.frontend) as source:
        return dialogue.enroll(setup, enrollment, source, config.microphone.pause_seconds)


def attempt(verifier: Verifier, name: str | None, args: Namespace) -> Decision:
    config, handle = _config(args), handle_of(verifier)
    if args.prompt is not None and args.input is None:
        raise Error("at the microphone the digits are drawn at random; --prompt is for a FILE")
    with _source(args, config, handle.setup.frontend) as source:
        return dialogue.attempt(handle, name, source, config.microphone.pause_seconds, args.prompt)
