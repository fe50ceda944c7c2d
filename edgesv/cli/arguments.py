"""The command line's commands and options."""

import argparse
from collections.abc import Callable, Sequence
from dataclasses import fields
from importlib import import_module
from pathlib import Path
from typing import cast

from .. import __version__
from ..model.systems import SYSTEM_NAMES
from ..native.settings import MODES, REFERENCE_RATE, Priors
from . import commands, people
from .result import EXIT_STATUS, Result

type Command = Callable[..., argparse.ArgumentParser]

_SITE = "a folder with enroll/<person>/ and test/<person>/"


def number_or_auto(text: str) -> float | str:
    return text if text == "auto" else float(text)


def _unspaced(digits: str) -> str:
    """They are shown with spaces, to be read one by one."""
    return digits.replace(" ", "")


def _add_setup(parser: argparse.ArgumentParser, title: str) -> None:
    group = parser.add_argument_group(title)
    group.add_argument(
        "--mode", choices=MODES, help="a pass-phrase (the default), any speech, or random digits"
    )
    systems = ", ".join(SYSTEM_NAMES)
    group.add_argument("--system", choices=SYSTEM_NAMES, metavar="NAME", help=systems)
    group.add_argument("--model", metavar="FILE", help="from `edgesv train` (default: the bundled model)")


def _add_rate(parser: argparse.ArgumentParser) -> None:
    meaning = "share of strangers' attempts that may pass; 0.01 is 1%% (default: %(default)s)"
    parser.add_argument(
        "--false-accept-rate", type=float, default=REFERENCE_RATE, metavar="RATE", help=meaning
    )


def _logged(parser: argparse.ArgumentParser) -> argparse.ArgumentParser:
    parser.add_argument("--by", metavar="WHO", help="whom the audit log names as having done it")
    return parser


def _add_microphone(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("microphone")
    group.add_argument("--device", metavar="NAME", help="part of its name, as `edgesv doctor` lists it")
    group.add_argument("--channel", type=int, metavar="N", help="the channel to hear, from 1 (default: mono)")
    group.add_argument("--input", metavar="FILE", help="hear this instead; - is mono s16le on stdin")
    group.add_argument("--rate", type=int, metavar="HZ", help="of stdin (default: 16000) or the microphone")


def _add_attempt(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", nargs="?", metavar="FILE", help="default: the microphone")
    _add_rate(parser)
    _add_microphone(parser)


def _add_training(parser: argparse.ArgumentParser) -> None:
    if isinstance(parser, _Unasked):
        return
    from ..training.recipes import FUSION, RECIPES

    layout = "one speaker's recordings, or a folder for each speaker"
    parser.add_argument("folders", nargs="+", type=Path, metavar="FOLDER", help=layout)
    parser.add_argument("--out", required=True, metavar="FILE", help="the model to write")
    parser.add_argument(
        "--recipe", choices=[*RECIPES, FUSION], default="default", help="front end and priors"
    )
    parser.add_argument("--speaker-model", type=Path, metavar="FILE.onnx", help=f"for the recipe {FUSION}")
    parser.add_argument("--components", type=int, metavar="N", help="Gaussians (default: the recipe's)")
    parser.add_argument("--seed", type=int, default=0, help="the same seed gives the same model (default: 0)")
    group = parser.add_argument_group("priors (default: the recipe's)")
    for prior in fields(Priors):
        kind, meaning = prior.type, prior.metadata["help"]
        if prior.name == "tau":
            kind, meaning = number_or_auto, f"{meaning}, or auto to cross-validate"
        group.add_argument(f"--{prior.name.replace('_', '-')}", type=kind, metavar="VALUE", help=meaning)


def _add_enrolment(command: Command) -> None:
    command("demo", commands.demo, "enrol and verify the bundled synthetic voices", argparse.SUPPRESS)

    sub = command("init", commands.init, "create a store with nobody in it, unless there is one")
    _add_setup(sub, "fixed when the store is created")

    sub = _logged(command("enroll", commands.enroll, "enrol a person from recordings or the microphone"))
    sub.add_argument("name", metavar="NAME")
    sub.add_argument("files", nargs="*", metavar="FILE", help="one take, or a folder of takes")
    existing = sub.add_mutually_exclusive_group()
    existing.add_argument("--add", action="store_true", help="add the takes to a person who is enrolled")
    existing.add_argument("--replace", action="store_true", help="replace the person if they are enrolled")
    sub.add_argument("--at-door", action="store_true", help="through the running loop and its microphone")
    sub.add_argument("--supervised", action="store_true", help="with --add: you vouch that it is them")
    sub.add_argument(
        "--takes", type=int, default=6, metavar="N", help="to ask for at the microphone (default: 6)"
    )
    _add_setup(sub, "fixed when the store is created")
    _add_microphone(sub)

    command(
        "prompts",
        commands.prompts,
        "print the digits that enrol a person in prompted mode",
        argparse.SUPPRESS,
    )


def _add_attempts(command: Command) -> None:
    sub = command("verify", commands.decide, "is this the named person?")
    sub.add_argument("name", metavar="NAME")
    sub.add_argument(
        "--prompt", type=_unspaced, metavar="DIGITS", help="in prompted mode, what FILE was asked to say"
    )
    _add_attempt(sub)

    sub = command("identify", commands.decide, "who is this?")
    sub.set_defaults(name=None, prompt=None)
    _add_attempt(sub)


def _add_people(command: Command) -> None:
    command("list", people.list_people, "list the enrolled people")
    command("show", people.show, "print all that is kept about a person").add_argument("name", metavar="NAME")

    sub = _logged(command("update", people.update, "change badges, a last valid day or notes"))
    whom = sub.add_mutually_exclusive_group(required=True)
    whom.add_argument("name", nargs="?", metavar="NAME")
    whom.add_argument(
        "--from", dest="staff_list", metavar="FILE.csv", help="with the columns name, badge, valid_until"
    )
    sub.add_argument(
        "--badge", action="append", metavar="ID", help="each that they have from now on, or none"
    )
    sub.add_argument("--valid-until", metavar="DATE", help="their last day, such as 2030-01-31, or none")
    sub.add_argument("--note", action="append", metavar="KEY=VALUE", help="an empty value deletes it")

    sub = _logged(command("rename", people.rename, "change a person's name"))
    sub.add_argument("old", metavar="OLD")
    sub.add_argument("new", metavar="NEW")

    sub = _logged(command("remove", people.remove, "erase a person, or all who no longer come"))
    whom = sub.add_mutually_exclusive_group(required=True)
    whom.add_argument("name", nargs="?", metavar="NAME")
    whom.add_argument("--not-seen-since", metavar="DATE", help="all who have not enrolled or come in since")
    sub.add_argument("--dry-run", action="store_true", help="only say who they are")

    _logged(command("trust-clock", people.trust_clock, "accept the clock, after a wrong time was recorded"))


def _add_upkeep(command: Command) -> None:
    command("check", commands.check, "read the whole store, and name any damage")
    command("backup", commands.backup, "copy the store, even while it is in use").add_argument(
        "file", metavar="FILE"
    )

    sub = _logged(command("restore", commands.restore, "go back to the people of a backup"))
    sub.add_argument("file", metavar="FILE")
    sub.add_argument("--force", action="store_true", help="even if the store is missing or unrecognisable")

    sub = command("export", commands.export, "write people to a file, for another door or for C firmware")
    sub.add_argument("file", metavar="FILE")
    sub.add_argument("names", nargs="*", metavar="NAME", help="default: everyone")

    sub = _logged(command("import", commands.import_people, "add the people in an export"))
    sub.add_argument("file", metavar="FILE")
    existing = sub.add_mutually_exclusive_group()
    existing.add_argument("--update", action="store_true", help="replace only voices that were enrolled anew")
    existing.add_argument("--replace", action="store_true", help="replace the voices of the same names")


def _add_history(command: Command) -> None:
    sub = command("audit", commands.audit, "print the log of attempts and changes, oldest first")
    sub.add_argument("--name", metavar="NAME", help="only this person's lines")
    sub.add_argument("--since", metavar="DATE", help="from this day, such as 2030-01-31, or time; in UTC")
    sub.add_argument("--until", metavar="DATE", help="up to and including this day or time")
    sub.add_argument("--csv", action="store_true", help="print CSV, for a spreadsheet")

    sub = _logged(command("unblock", commands.unblock, "clear a lock-out"))
    sub.add_argument("name", nargs="?", metavar="NAME", help="default: everyone, and the door")

    sub = _logged(command("unlearn", commands.unlearn, "undo what was learnt from accepted attempts"))
    sub.add_argument("name", nargs="?", metavar="NAME", help="default: everyone")


def _add_measuring(command: Command) -> None:
    _add_training(command("train", commands.train, "train a model", argparse.SUPPRESS))

    sub = command(
        "evaluate",
        commands.evaluate,
        "measure error rates on recordings",
        "take the mode, system and model from this store",
    )
    sub.add_argument("site", type=Path, metavar="SITE", help=_SITE)
    sub.add_argument("--plot", type=Path, metavar="FILE", help="draw the DET curve (.png, .svg or .pdf)")
    _add_rate(sub)
    _add_setup(sub, "what to measure")
    sub.set_defaults(store=None)

    sub = command("calibrate", commands.calibrate, "set a store's threshold from recordings made at its door")
    source = _logged(sub).add_mutually_exclusive_group(required=True)
    source.add_argument("site", nargs="?", type=Path, metavar="SITE", help=_SITE)
    source.add_argument("--reset", action="store_true", help="go back to the model's own threshold")
    _add_rate(sub)

    command("bench", commands.bench, "time this board", argparse.SUPPRESS)


def _add_live(command: Command) -> None:
    def late(name: str, job: str) -> argparse.ArgumentParser:
        return command(name, lambda args: getattr(commands.live(), name.replace("-", "_"))(args), job)

    sub = late("run", "listen at the door, and print one line of JSON for each event")
    sub.add_argument("--false-accept-rate", type=float, metavar="RATE", help="overrides the config's")
    _add_microphone(sub)

    sub = late("claim", "tell the running loop who is about to speak")
    whom = sub.add_mutually_exclusive_group(required=True)
    whom.add_argument("name", nargs="?", metavar="NAME")
    whom.add_argument("--badge", metavar="ID", help="as a reader would")

    sub = late("read-badge", "print the next badge at the running loop's reader that is nobody's")
    sub.add_argument("--seconds", type=float, default=60, help="to wait (default: 60)")

    _add_microphone(late("doctor", "check the store, the clock and each configured device"))


def _add_site(command: Command) -> None:
    def late(module: str, name: str, job: str) -> argparse.ArgumentParser:
        return command(name, lambda args: getattr(import_module(module, __package__), name)(args), job)

    late(".sync", "keygen", "make a key for a group of doors").add_argument("file", metavar="FILE")
    sub = late(".sync", "sync", "keep a store in step with its group, where no loop runs")
    sub.add_argument("--once", action="store_true", help="stop once it is in step")
    late(".web", "web", "serve the manager's page")


class _Unasked:
    """Takes the options of a command that was not asked for, since building them all delays every answer."""

    def __getattr__(self, _: str) -> Callable[..., "_Unasked"]:
        return lambda *_, **__: self


def _parser(defaults: dict[str, object], only: str | None = None) -> argparse.ArgumentParser:
    statuses = "Exit status: 0 accept or success, 1 reject, 2 error, 3 retry."
    parser = argparse.ArgumentParser("edgesv", description="Offline speaker verification.", epilog=statuses)
    parser.suggest_on_error = True  # not an argument, which Python 3.13 would refuse
    parser.add_argument("--version", action="version", version=f"edgesv {__version__}")
    subparsers = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)

    def command(
        name: str,
        action: Callable[[argparse.Namespace], Result],
        job: str,
        store_help: str = "the store (default: %(default)s)",
    ) -> argparse.ArgumentParser:
        if only not in (None, name):
            return cast("argparse.ArgumentParser", _Unasked())
        sub = subparsers.add_parser(name, help=job, description=job, epilog=statuses)
        sub.set_defaults(action=action)
        sub.add_argument("--store", default="edgesv.db", metavar="PATH", help=store_help)
        sub.add_argument(
            "--config", dest="config_file", metavar="FILE", help="take defaults from the door's settings"
        )
        sub.add_argument("--json", action="store_true", help="print one line of JSON")
        return sub

    for add in (
        _add_enrolment,
        _add_attempts,
        _add_people,
        _add_upkeep,
        _add_measuring,
        _add_live,
        _add_history,
        _add_site,
    ):
        add(command)
    if not subparsers.choices:
        return _parser(defaults)
    for sub in subparsers.choices.values():
        sub.set_defaults(**defaults)
    return parser


def parse(arguments: Sequence[str]) -> argparse.Namespace:
    args = _parse(arguments, {})
    if args.config_file is None:
        return args
    from ..live.config import load_config

    config = load_config(args.config_file)
    return _parse(
        arguments, {"config": config, "store": config.store, "false_accept_rate": config.false_accept_rate}
    )


def _parse(arguments: Sequence[str], defaults: dict[str, object]) -> argparse.Namespace:
    """argparse closes an optional positional at the first option, and leaves over what follows that."""
    parser = _parser(defaults, arguments[0] if arguments else None)
    if not arguments:
        parser.exit(EXIT_STATUS["error"], parser.format_help())
    if arguments[0].split("=")[0] in ("--store", "--config", "--json"):
        parser.error(f"{arguments[0]} goes after the command's name")
    args, rest = parser.parse_known_args(arguments)
    marker = rest.index("--") if "--" in rest else len(rest)
    if not any(word.startswith("-") for word in rest[:marker]):
        rest = rest[:marker] + rest[marker + 1 :]
        if several := next((key for key in ("files", "names") if hasattr(args, key)), None):
            setattr(args, several, [*getattr(args, several), *rest])
            rest = []
        elif rest and getattr(args, "file", "") is None:
            args.file = rest.pop(0)
    if rest:
        parser.error(f"unrecognized arguments: {' '.join(rest)}")
    return args
