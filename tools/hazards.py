"""Measures who gets in when the enrolment and every attempt share a sound or a fault.

    python tools/hazards.py SPEECH

At each quiet site five people enrol with clean audio, and then each of ten more in turn with the hazard.
Fifteen others are strangers. It exits with 1 if more than 0.3% of their attempts pass, beyond one.
"""

import argparse
import re
import sys
from collections import Counter
from functools import cache, partial
from pathlib import Path

import numpy as np
import soundfile
from rigs.speech import mode_of, print_table

from edgesv import EnrollmentError
from edgesv.audio.folders import people_in
from edgesv.audio.listening import listen
from edgesv.model.model import load_model
from edgesv.model.setup import Setup
from edgesv.native.settings import REFERENCE_RATE
from edgesv.people.enrollment import Takes
from edgesv.people.roster import temporary_roster

sys.path.append(str(Path(__file__).parents[1] / "tests"))
import sounds
from sounds import RATE, beside, under

TASKS = "phrase-quiet", "free-quiet"
MOST_STRANGERS = 0.003


@cache
def clips(folder):
    return [[soundfile.read(path)[0] for path in paths] for paths in people_in(folder).values()]


def hazards(speech):
    reader = clips(speech / "papers/short")[40][1]
    prompt = sounds.in_a_room(reader[np.argmax(abs(reader) > abs(reader).max() / 5) :][: RATE * 2 // 3])
    boiler = soundfile.read(speech / "noise/boiler.opus")[0]
    alarm = np.pad(sounds.tone(2000, 0.2), 2400)
    return {
        "Nothing": lambda x: x,
        **{
            f"{name.capitalize()} before": partial(beside, sound=sound)
            for name, sound in sounds.SOUNDS.items()
        },
        "Keypad after, 20 dB up": partial(beside, sound=sounds.SOUNDS["keypad"], place="after", decibels=20),
        "Buzzer between the words": partial(beside, sound=sounds.SOUNDS["buzzer"], place="between"),
        "Voice prompt before, in noise": lambda x: sounds.with_hiss(beside(x, prompt), -25),
        "Music 10 dB down": partial(under, sound=sounds.tune(9), decibels=-10),
        "Alarm throughout, 10 dB down": partial(under, sound=alarm, decibels=-10),
        "Whine 15 dB down": partial(under, sound=sounds.tone(1000, 9), decibels=-15),
        "Hum 15 dB down": partial(under, sound=sounds.buzz(100, 9), decibels=-15),
        "Boiler 8 dB down": partial(under, sound=boiler, decibels=-8),
        "Nothing under 600 Hz": partial(sounds.through, low_hz=600, high_hz=8000),
        "Nothing over 2.5 kHz": partial(sounds.through, low_hz=0, high_hz=2500),
        "22.05 kHz as 16 kHz": partial(sounds.misread, true_rate=22050),
        **{
            name[0].upper() + name[1:] + " as 16 kHz mono" * name.endswith(("kHz", "stereo")): fault
            for name, fault in sounds.FAULTS.items()
        },
    }


def measure(task, hazard):
    """Whether each enrolment was refused, and why; and whether residents and strangers were accepted."""
    setup = Setup(load_model(None), mode_of(task.name), "default")
    threshold = setup.threshold(REFERENCE_RATE, 1)
    refused, residents, strangers, reasons = [], [], [], Counter()

    def hear(samples, change=hazard):
        return listen(setup.frontend, (change(samples), RATE))

    def passes(roster, heard):
        evidence = None if heard.retry_reason else roster.compare(["target"], heard)[0]
        return evidence is not None and evidence["score"] >= threshold and not evidence["veto"]

    for site in sorted(task.iterdir()):
        enrolments, attempts = clips(site / "enroll"), clips(site / "test")
        others = [hear(clip) for own in attempts[15:30] for clip in own[:4]]
        with temporary_roster(setup) as roster:
            for number, own in enumerate(enrolments[:5]):
                if usable := [take for clip in own if not (take := hear(clip, np.asarray)).retry_reason]:
                    roster.add(f"neighbour {number}", usable)
            for own, later in zip(enrolments[5:15], attempts[5:15], strict=True):
                takes = Takes(setup)
                try:
                    for clip in own:
                        takes.append(hear(clip), "take")
                    takes.check()
                except EnrollmentError as error:
                    reasons[error.reason] += 1
                    refused.append(True)
                    continue
                refused.append(False)
                roster.add("target", takes.speech)
                residents += [passes(roster, hear(clip)) for clip in later[:5]]
                strangers += [passes(roster, heard) for heard in others]
                roster.remove("target")
    return refused, residents, strangers, reasons


def main(hazards=hazards):
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("speech", type=Path, help="a speech folder; see docs/accuracy.md")
    parser.add_argument("--only", default="", metavar="PATTERN", help="of the hazards' names")
    args, unsafe = parser.parse_args(), []

    def row(name, hazard):
        cells, reasons = [], Counter()
        for task in TASKS:
            refused, residents, strangers, why = measure(args.speech / "bench" / task, hazard)
            shares = (100 * sum(found) / max(len(found), 1) for found in (refused, residents, strangers))
            cells.append("{:.0f} / {:.0f} / {:.2f}".format(*shares))
            reasons += why
            unsafe.append(sum(strangers) > MOST_STRANGERS * len(strangers) + 1)
        return name, *cells, " ".join(f"`{reason}`" for reason, count in reasons.most_common(1) if count > 2)

    chosen = (hazard for hazard in hazards(args.speech).items() if re.search(args.only, hazard[0]))
    print_table(["Hazard", *TASKS, "Refused mostly as"], (row(*hazard) for hazard in chosen))
    return any(unsafe)


if __name__ == "__main__":
    sys.exit(main())
