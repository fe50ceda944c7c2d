"""What each command does. Each returns what to print and the exit status."""

import json
import os
from argparse import Namespace
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from importlib import import_module
from pathlib import Path
from typing import Any

from ..audio.folders import is_recording
from ..errors import EnrollmentError, Error
from ..model.model import load_model
from ..model.setup import Setup
from ..model.systems import DEFAULT_SYSTEM
from ..native.binding import BEST_KERNEL
from ..native.settings import MODES, check_false_accept_rate
from ..people.decision import EXPLANATIONS, Decision
from ..people.prompts import ENROLLMENT_PROMPTS
from ..people.roster import AWAITS_SYNC
from ..verifier import Verifier, handle_of
from .result import EXIT_STATUS, Result, count, say_warning


def _describe(decision: Decision) -> str:
    parts = [decision.name] if decision.accepted else [EXPLANATIONS[decision.reason or ""]]
    if decision.score is not None:
        parts.append(f"(score {decision.score:.2f}, threshold {decision.threshold:.2f})")
    return f"{decision.outcome}: {' '.join(map(str, parts))}"


def live() -> Any:
    """The commands that need a microphone or a loop. The others should not wait for their imports."""
    return import_module(".live", __package__)


def _has_microphone_options(args: Namespace) -> bool:
    return any(getattr(args, option) is not None for option in ("device", "channel", "input", "rate"))


def _is_live(args: Namespace, files: object) -> bool:
    if files and _has_microphone_options(args):
        raise Error("the microphone's options do not apply to a FILE")
    return not files


@contextmanager
def changing(args: Namespace, **choices: Any) -> Iterator[Verifier]:
    """The store, for a command that adds to the audit log."""
    with Verifier(args.store, **choices) as verifier:
        yield verifier
    _heed_audit_days(args)


def _heed_audit_days(args: Namespace) -> None:
    """A config's limit holds even before any loop has run."""
    if "config" in args and (days := args.config.policy.audit_days) is not None:
        with Verifier(args.store) as verifier, handle_of(verifier).transaction(write=True) as roster:
            roster.ledger.keep_log_for(days)


def _is_enrolled(verifier: Verifier, name: str) -> bool:
    try:
        return bool(verifier.person(name))
    except Error:
        return False


def _check_name_is_first(verifier: Verifier, name: str) -> None:
    """A bare word is a name, even beside a folder that is called the same."""
    is_audio = os.path.lexists(name) and (
        is_recording(Path(name)) or (os.sep in name and os.path.isdir(name))
    )
    if is_audio and not _is_enrolled(verifier, name):
        raise Error(f"{name!r} is a recording or a folder of them; give the person's name first")


@contextmanager
def _offering(options: str) -> Iterator[None]:
    """Names the options that would settle a name that is taken."""
    try:
        yield
    except EnrollmentError as error:
        if error.reason != "already_enrolled":
            raise
        raise Error(f"{error}, with {options}") from None


def init(args: Namespace) -> Result:
    with changing(args, mode=args.mode, system=args.system, model=args.model) as verifier:
        created, mode, system = verifier.init(), verifier.mode, verifier.system
    found = f"created {args.store}" if created else f"{args.store} is a store already"
    return Result(
        f"{found}: {mode} mode, {system} system", {"created": created, "mode": mode, "system": system}
    )


def enroll(args: Namespace) -> Result:
    with (
        changing(args, mode=args.mode, system=args.system, model=args.model) as verifier,
        _offering("--add or --replace"),
    ):
        _check_name_is_first(verifier, args.name)
        if args.at_door:
            if args.files or _has_microphone_options(args):
                raise Error(
                    "--at-door uses the loop's microphone, so it takes no FILE and none of its options"
                )
            person = live().enroll_through_loop(args)
        elif _is_live(args, args.files):
            person = live().enroll(verifier, args)
        else:
            person = verifier.enroll(
                args.name,
                args.files,
                replace=args.replace,
                add=args.add,
                supervised=args.supervised,
                by=args.by,
                on_warning=say_warning,
            )
    amount = f"{count(person.takes, 'take')}, {person.speech_seconds:.1f} s of speech"
    return Result(f"enrolled {person.name}: {amount}", person._asdict())


def prompts(_: Namespace) -> Result:
    return Result("\n".join(ENROLLMENT_PROMPTS), ENROLLMENT_PROMPTS)


def decide(args: Namespace) -> Result:
    """Verifies, or without a name identifies."""
    with Verifier(args.store, false_accept_rate=args.false_accept_rate) as verifier:
        if args.name is not None:
            _check_name_is_first(verifier, args.name)
        if _is_live(args, args.file is not None):
            decision = live().attempt(verifier, args.name, args)
        else:
            decision = (
                verifier.identify(args.file)
                if args.name is None
                else verifier.verify(args.name, args.file, prompt=args.prompt)
            )
    return Result(_describe(decision), decision.to_dict(), EXIT_STATUS[decision.outcome])


def unblock(args: Namespace) -> Result:
    with changing(args) as verifier:
        verifier.unblock(args.name, by=args.by)
    return Result(f"unblocked {args.name or 'everyone'}", {"unblocked": args.name})


def unlearn(args: Namespace) -> Result:
    with changing(args) as verifier:
        changed = verifier.unlearn(args.name, by=args.by)
    return Result(f"{args.name or 'everyone'} is as enrolled", {"unlearnt": changed})


def audit(args: Namespace) -> Result:
    from ..people.audit import as_csv

    if args.csv and args.json:
        raise Error("choose either --csv or --json")
    with Verifier(args.store) as verifier:
        lines = verifier.audit_log(name=args.name, since=args.since, until=args.until)
    if args.csv:
        return Result(as_csv(lines).removesuffix("\n"), lines)
    nothing = "no line matches" if args.name or args.since or args.until else "the audit log is empty"
    return Result("\n".join(map(json.dumps, lines)) or nothing, lines)


def _handled(verb: str, names: list[str], where: str, damage: Sequence[Error] = ()) -> Result:
    people = "1 person" if len(names) == 1 else f"{len(names):,} people"
    lines = f"{verb.replace('_', ' ')} {people}{where}", *map(str, damage)
    return Result("\n".join(lines), {verb: names} | ({"damage": lines[1]} if damage else {}))


def check(args: Namespace) -> Result:
    with Verifier(args.store) as verifier:
        return _handled("checked", verifier.check(), "; nothing is damaged")


def backup(args: Namespace) -> Result:
    damage: list[Error] = []
    with Verifier(args.store) as verifier:
        names = verifier.backup(args.file, on_damage=damage.append)
    return _handled("backed_up", names, f" to {args.file}", damage)


def restore(args: Namespace) -> Result:
    from ..people.backup import restore

    damage: list[Error] = []
    names = restore(args.file, args.store, force=args.force, by=args.by, on_damage=damage.append)
    _heed_audit_days(args)
    with Verifier(args.store) as verifier, handle_of(verifier).transaction() as roster:
        advice = "" if roster.cards.in_group else "; remove again anyone who was removed after the backup"
        return _handled("restored", names, f"; {AWAITS_SYNC}" if roster.awaits_sync else advice, damage)


def export(args: Namespace) -> Result:
    with Verifier(args.store) as verifier:
        if args.file not in args.names and _is_enrolled(verifier, args.file):  # or it would write everyone
            raise Error(f"{args.file!r} is a person; give the file first, and then the names")
        return _handled("exported", verifier.export(args.file, args.names or None), f" to {args.file}")


def import_people(args: Namespace) -> Result:
    with changing(args) as verifier, _offering("--update or --replace"):
        names = verifier.import_people(args.file, replace=args.replace, update=args.update, by=args.by)
    return _handled("imported", names, "")


def demo(_: Namespace) -> Result:
    from .demo import RESIDENTS, STRANGER, run_demo, run_prompted_demo

    phrases, digits = list(run_demo()), list(run_prompted_demo())
    steps = phrases + digits
    wrong = sum(not step.correct for step in steps)
    lines = [
        "Three synthetic voices say the same pass-phrase.",
        f"Enrolled {' and '.join(RESIDENTS)}, three takes each. {STRANGER} is a stranger.\n",
        f"{'speaker':20}{'claims to be':16}decision",
        *(f"{step.speaker:20}{step.claim or '(identify)':16}{_describe(step.decision)}" for step in phrases),
        f"\nIn prompted mode the door asks {RESIDENTS[0]} for digits. The last answer replays the first.\n",
        f"{'speaker':20}{'asked':8}{'says':8}decision",
        *(f"{step.speaker:20}{step.asked:8}{step.said:8}{_describe(step.decision)}" for step in digits),
        f"\n{len(steps) - wrong} of {len(steps)} decisions are right. Kernel: {BEST_KERNEL}.",
    ]
    attempts = [{"speaker": step.speaker, "claim": step.claim, **step.decision.to_dict()} for step in phrases]
    prompted = [
        {"speaker": s.speaker, "asked": s.asked, "said": s.said, **s.decision.to_dict()} for s in digits
    ]
    data = {
        "passed": not wrong,
        "synthetic": True,
        "kernel": BEST_KERNEL,
        "attempts": attempts,
        "prompted": prompted,
    }
    return Result("\n".join(lines), data, 1 if wrong else 0)


def train(args: Namespace) -> Result:
    from .training import train

    return train(args)


def _between(bounds: tuple[float, float]) -> str:
    return "({:.2f} to {:.2f}%, with 95% confidence)".format(*bounds)


def _replays(found: Any, indent: int) -> list[str]:
    share = found.replays_accepted
    return [] if share is None else [f"{'replays accepted':{indent}}{share:.2f}% of {found.replay_trials:,}"]


def evaluate(args: Namespace) -> Result:
    from ..evaluation import evaluation

    if args.plot:  # first, so that a missing matplotlib or a bad name does not waste the run
        from ..evaluation.plot import check_plot_path, save_det

        check_plot_path(args.plot)
    if args.store is not None:
        with Verifier(args.store, mode=args.mode, system=args.system, model=args.model) as verifier:
            setup = verifier.stored_setup()
    else:
        setup = Setup(load_model(args.model), args.mode or MODES[0], args.system or DEFAULT_SYSTEM).tried()
    report, trials = evaluation.evaluate(args.site, setup, check_false_accept_rate(args.false_accept_rate))
    lines = [
        f"{report.system}, {report.mode} mode: {report.people} enrolled, "
        f"{report.genuine_trials:,} genuine and {report.impostor_trials:,} impostor trials",
        f"equal error rate        {report.eer:.2f}%",
        f"minimum detection cost  {report.min_dcf:.3f}",
        f"threshold               {report.threshold:.2f}",
        f"false accepts           {report.far:.2f}% {_between(report.far_bounds)}",
        f"false rejects           {report.frr:.2f}% {_between(report.frr_bounds)}",
        f"retries among them      {report.genuine_retries}",
        *_replays(report, 24),
        *(f"could not enrol {name}: {cause}" for name, cause in report.failed_to_enroll.items()),
    ]
    if report.mode == "phrase" and len(report.failed_to_enroll) > report.people:
        lines.append(
            "most could not enrol; unless each repeats a phrase, give --mode free or --mode prompted"
        )
    if args.plot:
        title = os.fsencode(args.site.absolute().name).decode(errors="replace")
        save_det(args.plot, title, {report.system: trials}, report.threshold)
        lines.append(f"wrote {args.plot}")
    return Result("\n".join(lines), asdict(report))


def calibrate(args: Namespace) -> Result:
    with changing(args, false_accept_rate=args.false_accept_rate) as verifier:
        if args.reset:
            verifier.reset_calibration(by=args.by)
            return Result("the threshold is the model's own again", {"threshold_shift": 0})
        found = verifier.calibrate(args.site, by=args.by)
    lines = [
        f"calibrated on {found.people} people and {found.impostor_trials:,} impostor trials",
        f"{'':16}{'before':>8}{'now':>9}",
        f"{'threshold':16}{found.previous_threshold:8.2f}{found.threshold:9.2f}",
        f"{'false accepts':16}{found.previous_far:7.2f}%{found.far:8.2f}% {_between(found.far_bounds)}",
        f"{'false rejects':16}{found.previous_frr:7.2f}%{found.frr:8.2f}% {_between(found.frr_bounds)}",
        *_replays(found, 28),
    ]
    return Result("\n".join(lines), asdict(found))


def bench(_: Namespace) -> Result:
    from .bench import board, timings

    where, times = board(), {work: round(1e3 * seconds, 3) for work, seconds in timings()}
    lines = [
        f"{where['board']}, {where['kernel']} kernel, Python {where['python']}; the best of several runs"
    ]
    lines += [f"{work:32}{taken:10.2f} ms" for work, taken in times.items()]
    return Result("\n".join(lines), {**where, "milliseconds": times})
