"""The live door's part of the command line. Every command loads this, so it imports the rest late."""

from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ..decision import Decision
    from ..store import Person
    from ..verifier import Verifier


def _late(name: str) -> Callable[..., Any]:
    return lambda *arguments: getattr(import_module(".actions", __package__), name)(*arguments)


def add_microphone_options(parser: ArgumentParser) -> None:
    group = parser.add_argument_group("microphone")
    group.add_argument("--device", metavar="NAME", help="part of its name, as `edgesv doctor` lists it")
    group.add_argument("--channel", type=int, metavar="N", help="the channel to hear, from 1 (default: mono)")
    group.add_argument("--input", metavar="FILE", help="hear this instead; - is mono s16le on stdin")
    group.add_argument("--rate", type=int, metavar="HZ", help="of stdin (default: 16000) or the microphone")


def config_defaults(path: str) -> dict[str, object]:
    from .config import load_config

    config = load_config(path)
    return {"config": config, "store": config.store, "false_accept_rate": config.false_accept_rate}


def add_commands(command: Callable[..., ArgumentParser]) -> None:
    def late(name: str, job: str) -> ArgumentParser:
        return command(name, _late(name), job)

    sub = late("run", "listen at the door, and print one line of JSON for each event")
    sub.add_argument("--false-accept-rate", type=float, metavar="RATE", help="overrides the config's")
    add_microphone_options(sub)

    late("claim", "tell the running loop who is about to speak").add_argument("name", metavar="NAME")
    add_microphone_options(late("doctor", "check the microphone, store and processor"))


def microphone_enroll(door: "Verifier", args: Namespace) -> "Person":
    """Uses `name`, `add`, `replace`, `by` and the microphone's options. Prompts go to stderr."""
    person: Person = _late("enroll")(door, args)
    return person


def microphone_attempt(door: "Verifier", name: str | None, args: Namespace) -> "Decision":
    decision: Decision = _late("attempt")(door, name, args)
    return decision
