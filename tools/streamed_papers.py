"""Runs the papers' online loop through the running door, and compares it with `edgesv evaluate`.

python tools/streamed_papers.py SPEECH [SYSTEM]...

Everyone in papers/sequential enrols by the owner's socket, from one stream of audio, and speaks straight
afterwards. The takes and attempts are kept as the loop cut them, so that `evaluate` can have the same audio.
"""

import sys
import tempfile
from contextlib import closing, suppress
from pathlib import Path
from unittest.mock import patch

import numpy as np
import soundfile

import edgesv
from edgesv.audio.folders import people_in
from edgesv.audio.listening import listen
from edgesv.audio.sources import Block
from edgesv.devices.microphone import MicrophoneSettings
from edgesv.evaluation.evaluation import Site, evaluate
from edgesv.evaluation.trials import try_attempts
from edgesv.live.claims import DoorSettings
from edgesv.live.config import Config
from edgesv.live.loop import Loop
from edgesv.live.manager import enroll_at_door
from edgesv.model.systems import PAPER_SYSTEMS
from edgesv.people.roster import temporary_roster
from edgesv.people.streaming import Enrollment
from edgesv.verifier import handle_of

RATE = 16000
SENTENCES = MicrophoneSettings(pause_seconds=1.5)  # learners read them, with long pauses
NO_DELAYS = edgesv.PolicySettings(failures_before_delay=1_000_000)


def stream(paths):
    """Each recording, and then hiss at the level of its own background."""
    for path in paths:
        samples = soundfile.read(path, dtype="float32")[0]
        level = np.quantile(samples[: len(samples) // 320 * 320].reshape(-1, 320).std(1), 0.05)
        hiss = np.random.default_rng(0).normal(0, level, RATE).astype(np.float32)
        yield from (Block(part, RATE) for part in (hiss, samples, hiss, hiss, hiss))


def keep(folder, samples):
    folder.mkdir(parents=True, exist_ok=True)
    soundfile.write(folder / f"{len(list(folder.iterdir())):03}.wav", samples, RATE, "FLOAT")


class Door:
    """A loop that also writes what it took into the site `cuts`."""

    def __init__(self, loop, config, cuts):
        self._loop, self._config, self._cuts = loop, config, cuts

    def enrol(self, name, paths):
        """Returns the takes, or none if the loop refused them."""

        def end_take(enrollment):
            percent = usual_end(enrollment)
            takes.append(fed[-1])
            return percent

        def feed(enrollment, samples):
            fed.append(samples)
            return usual_feed(enrollment, samples)

        takes, fed, usual_feed, usual_end = [], [], Enrollment.feed, Enrollment.end_take
        with (
            patch.multiple(Enrollment, feed=feed, end_take=end_take),
            closing(enroll_at_door(self._config, name)) as progress,
            suppress(edgesv.EnrollmentError),
        ):
            next(progress)
            self._loop.run(stream(paths))
            while self._loop._enrolling.current:  # it waits for more, and then makes do
                self._loop.run(block for block in [Block(np.zeros(RATE, np.float32), RATE)] * 21)
            list(progress)
            for take in takes:
                keep(self._cuts / "enroll" / name, take)
            return takes
        return []

    def claim(self, name, path):
        """Returns the first scored attempt and its score, if there is one."""

        def overhear(policy, name, utterance, ignored):
            verdict = usual(policy, name, utterance, ignored)
            if verdict is not None and verdict.score is not None:
                heard.append((utterance.samples, verdict.score))
            return verdict

        heard, usual = [], edgesv.Policy.overhear
        with patch.object(edgesv.Policy, "overhear", overhear):
            self._loop.claim(name)
            self._loop.run(stream([path]))
        return heard[:1]


def compare(site, system, folder):
    config = Config(
        str(folder / "door.db"), microphone=SENTENCES, door=DoorSettings(hands_free=False), policy=NO_DELAYS
    )
    tests, cuts, gaps = people_in(site / "test"), folder / "cuts", []
    with edgesv.Verifier(config.store, mode="free", system=system) as verifier:
        verifier.init()
        setup = verifier.stored_setup()
        with Loop(config, lambda _: None) as loop, temporary_roster(setup) as offline:
            door = Door(loop, config, cuts)
            for name, paths in people_in(site / "enroll").items():
                if takes := door.enrol(name, paths):
                    offline.add(name, [listen(setup.frontend, (take, RATE)) for take in takes])
                    for samples, score in (one for path in tests[name] for one in door.claim(name, path)):
                        expected = offline.compare([name], listen(setup.frontend, (samples, RATE)))
                        gaps.append(abs(score - expected["score"][0]))
                        keep(cuts / "test" / name, samples)
        with handle_of(verifier).transaction() as roster:
            streamed = try_attempts(roster, Site(cuts, setup).attempts()).verdicts
    report, trials = evaluate(cuts, setup, config.false_accept_rate)
    last = np.abs(np.r_[streamed.genuine - trials.genuine, streamed.impostor - trials.impostor])
    whole = evaluate(site, setup, config.false_accept_rate)[0]
    counts = f"{report.people} | {max(gaps):g} in {len(gaps)} | {last.max():g} in {len(last):,}"
    print(
        f"| `{system}` | {counts} | {streamed.eer():.2f} | {report.eer:.2f} | {whole.eer:.2f} |", flush=True
    )
    return not (max(gaps) or last.max())


def main(speech, *systems):
    differences = "Largest difference, next attempts | Largest difference, final trials"
    rates = "EER streamed | EER, `evaluate` | EER, uncut files"
    print(f"| System | People | {differences} | {rates} |\n{'|---' * 7}|")
    are_equal = True
    for system in systems or PAPER_SYSTEMS:
        with tempfile.TemporaryDirectory() as folder:
            are_equal &= compare(Path(speech, "papers/sequential"), system, Path(folder))
    return 0 if are_equal else 1


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
