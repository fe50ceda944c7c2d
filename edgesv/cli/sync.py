"""The commands for a group of doors."""

import os
import queue
import signal
import time
from argparse import Namespace
from contextlib import closing, suppress

from ..errors import Error
from ..events import Event, stamped
from ..live.config import Config
from ..live.printer import Printer
from ..live.service import STOP_SIGNALS, notify, stopping_on_signals
from ..storage.store import Json
from ..sync.keys import make_key
from ..sync.service import Sync
from ..verifier import Verifier, handle_of
from .result import Result

_STDOUT = 1
_POLL_SECONDS, _SIGNAL_SECONDS = 0.05, 0.5
_STALL_SECONDS = 25  # longer than sync waits for an echo, so that it can say why


def keygen(args: Namespace) -> Result:
    make_key(args.file)
    text = f"wrote a new key to {args.file}; copy it to each door of the group, and keep it secret"
    return Result(text, {"key_file": os.fspath(args.file)})


def sync(args: Namespace) -> Result:
    config: Config = getattr(args, "config", Config())
    if not (config.sync and config.mqtt):
        raise Error("sync needs --config, with the tables [sync] and [mqtt]")
    with Verifier(args.store) as verifier:
        handle_of(verifier).require()
    events: queue.SimpleQueue[Event] = queue.SimpleQueue()
    with closing(Sync(config.sync, config.mqtt, args.store, events.put, visiting=args.once)) as service:
        service.start()
        return _summary(_until_in_step(service, events)) if args.once else _until_stopped(events)


def _until_in_step(service: Sync, events: queue.SimpleQueue[Event]) -> Json:
    progress, deadline = service.progress, time.monotonic() + _STALL_SECONDS
    cause = "the broker lacks a voice or has not kept a change; try again while another door runs"
    while not (status := service.status())["in_step"]:
        while not events.empty():
            if (event := events.get())["event"] == "sync_lost":
                raise Error(f"not in step: {event['message']}")
            cause = event["message"] if event["event"] == "sync_error" else cause
        if service.progress != progress:
            progress, deadline = service.progress, time.monotonic() + _STALL_SECONDS
        if service.obstacle or time.monotonic() > deadline:
            raise Error(f"not in step: {service.obstacle or cause}")
        time.sleep(_POLL_SECONDS)
    return status


def _summary(status: Json) -> Result:
    people = f"{status['people']:,} {'person' if status['people'] == 1 else 'people'}"
    doors = [f"door {door['id']}: {door['state']}" for door in status["doors"]]
    return Result("\n".join([f"in step with the broker: {people}", *doors, *status["conflicts"]]), status)


def _until_stopped(events: queue.SimpleQueue[Event]) -> Result:
    printer, last = Printer(_STDOUT), Event(event="stopped")
    # Unlike a lock, this queue may be used by a signal handler.
    with stopping_on_signals(lambda: events.put(last), [*STOP_SIGNALS, signal.SIGINT]):
        notify("READY=1")
        while True:
            # A signal that comes just before a wait begins is handled only when that ends.
            with suppress(queue.Empty):
                if (event := events.get(timeout=_SIGNAL_SECONDS)) is last:
                    break
                printer.print(stamped(event))
        printer.close(stamped(last), lambda: True)
    return Result(None, last)
