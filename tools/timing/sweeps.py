"""Times each feature through each interface that has it, on small and large inputs."""

import compileall
import shutil
import subprocess
import sys
from copy import replace
from functools import partial
from pathlib import Path
from timeit import timeit

import numpy as np
import soundfile
import soxr
from rigs.speech import print_table
from store_scale import build

import edgesv
from edgesv import Verifier
from edgesv.audio.folders import DIGITS, VOICES, people_in
from edgesv.audio.listening import listen
from edgesv.audio.onnx import SpeakerModel
from edgesv.cli.bench import RATE, demo_takes
from edgesv.cli.bench import best_seconds as seconds
from edgesv.evaluation.evaluation import evaluate
from edgesv.model.model import load_model
from edgesv.model.outside import Outside, digest
from edgesv.model.setup import Setup
from edgesv.model.systems import SYSTEM_NAMES
from edgesv.native.settings import VOICE_MODES, Blend
from edgesv.training.recipes import RECIPES
from edgesv.training.training import train

ROOT = Path(__file__).parents[2]
_, JOHN, OTHER = demo_takes()
ATTEMPT = np.resize(JOHN[3], 3 * RATE)
NEWCOMER = [(take, RATE) for take in OTHER[:3]]
ENROL_COMMAND = "enroll", "john", VOICES / "synthetic-john", "--replace"
MODEL_SIZES = 64, 2048
CROWDS = 1, 1000, 10_000
LENGTHS = (1, RATE, 1), (3, RATE, 1), (3, 48000, 1), (3, 48000, 2), (600, RATE, 1), (600, 48000, 1)

# A process of its own, or the peak memory would be that of this one.
_MEASURE = """
import os, subprocess, sys, time
start = time.perf_counter()
_, status, usage = os.wait4(subprocess.Popen(sys.argv[1:], stdout=subprocess.DEVNULL).pid, 0)
print(time.perf_counter() - start, usage.ru_maxrss / 1024)
sys.exit(os.waitstatus_to_exitcode(status) not in (0, 1))
"""


def ms(work):
    return 1e3 * seconds(work)


def side_by_side(*works, rounds=300):
    """The best milliseconds of each. They take turns, since a shared machine's speed drifts."""
    return 1e3 * np.min([[timeit(work, number=1) for work in works] for _ in range(rounds)], 0)


def cold_python(*arguments, runs=3, feed=None):
    """The best milliseconds and peak MiB of a new process."""
    command = [sys.executable, "-S", "-c", _MEASURE, sys.executable, *map(str, arguments)]
    found = [subprocess.check_output(command, input=feed, cwd=ROOT.anchor).split() for _ in range(runs)]
    return np.array(found, float).min(0) * [1e3, 1]


def cold(*arguments, **options):
    return cold_python("-m", "edgesv", *arguments, **options)[0]


class Sweeps:
    def __init__(self, folder):
        self.folder, self.wav = folder, folder / "attempt.wav"
        compileall.compile_dir(Path(edgesv.__file__).parent, quiet=1)  # as pip does when it installs
        soundfile.write(self.wav, ATTEMPT, RATE)
        for people in CROWDS:
            build(self.store(people), people, "default")
        sources = [
            *ROOT.glob("csrc/**/*.c"),
            ROOT / "docs/example/door.c",
            Path(__file__).with_name("time_example.c"),
        ]
        flags = f"@{ROOT}/csrc/compile_flags.txt", f"-I{ROOT}/csrc", f"-I{ROOT}/docs/example"
        subprocess.run(["cc", *flags, *sources, "-lm", "-o", folder / "timer"], check=True)

    def store(self, people=CROWDS[0]):
        return self.folder / f"{people}.db"

    def model(self, components):
        return self.folder / f"{components}.model"

    def in_c(self, job, *recordings):
        """Of the export that was written last. `job` is one of time_example.c's."""
        paths = [self.folder / f"samples-{number}" for number in range(len(recordings))]
        for samples, path in zip(recordings, paths, strict=True):
            samples.tofile(path)
        command = self.folder / "timer", self.folder / "export", str(job), *paths
        return 1e3 * float(subprocess.check_output(command))

    def lengths(self):
        """Milliseconds to verify, by length and form of audio."""

        def in_blocks(samples, rate):
            attempt = door.begin_verify("john", rate)
            for block in samples.reshape(-1, rate // 50, *samples.shape[1:]):
                attempt.feed(block)
            attempt.finish()

        rows, frontend, path = [], load_model(None).frontend, self.folder / "long.wav"
        with Verifier(self.store()) as door:
            door.export(self.folder / "export")
            for length, rate, channels in LENGTHS:
                samples = soxr.resample(np.resize(JOHN[3], length * RATE), RATE, rate)
                samples = samples if channels == 1 else np.c_[samples, samples / 2]
                soundfile.write(path, samples, rate)
                works = (
                    partial(listen, frontend, (samples, rate)),
                    partial(door.verify, "john", (samples, rate)),
                    partial(in_blocks, samples, rate),
                    partial(door.verify, "john", path),
                )
                jobs = "features", door.people().index("john")
                in_c = [self.in_c(job, samples) if rate == RATE else "" for job in jobs]
                label = f"{length} s, {rate // 1000} kHz{' stereo' * (channels == 2)}"
                rows.append(
                    [label, *in_c, *map(ms, works), cold("verify", "john", path, "--store", self.store())]
                )
        headings = "Front end in C", "C", "Front end", "Python", "20 ms blocks", "WAV file", "Cold command"
        print_table(["Audio", *headings], rows)

    def crowds(self):
        """Milliseconds, by people enrolled. Returns identify's time over verify's, by the same."""
        columns, audio = {}, (ATTEMPT, RATE)
        for people in CROWDS:
            store, export = self.store(people), self.folder / "export"

            def reopen(store=store):
                with Verifier(store) as fresh:
                    fresh.verify("john", audio)

            with Verifier(store) as door:
                verify, identify = side_by_side(
                    partial(door.verify, "john", audio), partial(door.identify, audio)
                )
                columns[people] = {
                    "Verify": verify,
                    "Identify": identify,
                    "Export": ms(partial(door.export, export)),
                    "Identify in C": self.in_c(-1, ATTEMPT),
                    "Open the export in C": self.in_c("open"),
                    "Enrol in C": self.in_c("enrol", *OTHER[:3]),
                    "Open and verify": ms(reopen),
                    "Enrol and remove, synced": ms(
                        lambda: (door.enroll("new", NEWCOMER), door.remove("new"))
                    ),
                    "Cold `verify`": cold("verify", "john", self.wav, "--store", store),
                    "Cold `identify`": cold("identify", self.wav, "--store", store),
                    "Cold `enroll --replace`": cold(*ENROL_COMMAND, "--store", store),
                    "Cold `export`": cold("export", export, "--store", store, runs=1),
                }
        print_table(
            ["People", *(f"{n:,}" for n in CROWDS)],
            ([work, *(own[work] for own in columns.values())] for work in columns[people]),
        )
        return {people: own["Identify"] / own["Verify"] for people, own in columns.items()}

    def door_times(self, store):
        audio = ATTEMPT, RATE
        with Verifier(store) as door:
            enrol = partial(door.enroll, "new", NEWCOMER, replace=True)
            times = list(map(ms, (partial(door.verify, "john", audio), partial(door.identify, audio), enrol)))
        commands = ("verify", "john", self.wav), ("identify", self.wav), ENROL_COMMAND
        return times + [cold(*command, "--store", store) for command in commands]

    def systems(self):
        """Milliseconds among 30 people, for each system and for each model that batch_jobs trained."""
        doors = [(f"`{system}`", system, None) for system in SYSTEM_NAMES]
        doors += [(f"`static`, {size:,} Gaussians", "static", self.model(size)) for size in MODEL_SIZES]
        rows = []
        for number, (label, system, model) in enumerate(doors):
            build(store := self.folder / f"system-{number}.db", 30, system, model)
            rows.append([label, *self.door_times(store)])
        headings = (
            "Verify",
            "Identify",
            "Replace a person, synced",
            "Cold `verify`",
            "Cold `identify`",
            "Cold `enroll`",
        )
        print_table(["System", *headings], rows)

    def features(self, peer):
        """Milliseconds for prompted digits, a stream under the policy, and a user's speaker model."""
        answer, folder = DIGITS / "test/synthetic-cori/38617.opus", self.folder
        samples = soundfile.read(answer, dtype="float32")
        stream = np.pad(ATTEMPT, RATE) + np.random.default_rng(0).normal(0, 1e-4, 5 * RATE).astype(np.float32)

        def listen_to(policy):
            listening = policy.listen("john", rate=RATE)
            return [listening.feed(block) for block in stream.reshape(-1, RATE // 50)]

        with Verifier(store := folder / "digits.db", mode="prompted") as door:
            enrol = partial(door.enroll, "cori", DIGITS / "enroll", replace=True)
            command = "enroll", "cori", DIGITS / "enroll", "--replace", "--store", store
            rows = [["Enrol six strings of digits", ms(enrol), cold(*command)]]
            command = "verify", "cori", answer, "--prompt", answer.stem, "--store", store
            rows.append(
                [
                    "Verify five digits, 2 s",
                    ms(partial(door.verify, "cori", samples, prompt=answer.stem)),
                    cold(*command),
                ]
            )
        with (
            Verifier(self.store()) as door,
            edgesv.Policy(door, edgesv.PolicySettings(learn=False)) as policy,
        ):
            rows.append(["`Policy.listen`, 5 s in 20 ms blocks", ms(partial(listen_to, policy)), ""])
        if peer:
            with Verifier(store := folder / "fused.db", model=self.unfitted(peer)) as door:
                door.enroll("john", [(take, RATE) for take in JOHN[:3]])
                fused = ms(partial(door.verify, "john", (ATTEMPT, RATE)))
            rows.append(
                [
                    f"Verify 3 s with {peer.stem} fused in",
                    fused,
                    cold("verify", "john", self.wav, "--store", store),
                ]
            )
        print_table(["Job", "Python", "Cold command"], rows)

    def unfitted(self, peer):
        """A model that holds the peer, with weights that will do for timing."""
        onnx = peer.read_bytes()
        centre = 0 * SpeakerModel(onnx).embedding(np.eye(300, 80, dtype=np.float32))
        outside = Outside(digest(onnx), centre, dict.fromkeys(VOICE_MODES, Blend(1, 1, 0, 0)), lambda: onnx)
        replace(load_model(None), outside=outside).save(path := self.folder / "fused.esv")
        return path

    def batch_jobs(self):
        """Milliseconds for the longer jobs."""
        site, corpus, rows = self.folder / "site", self.folder / "corpus", []
        for number, paths in enumerate(list(people_in(VOICES).values()) * 20):
            for folder, own in (site / "enroll", paths[:3]), (site / "test", paths[3:]), (corpus, paths):
                (folder / str(number)).mkdir(parents=True)
                for path in own:
                    shutil.copy(path, folder / str(number))
        for components in MODEL_SIZES:
            recipe = replace(RECIPES["default"], components=components)
            command = "train", corpus, "--components", components, "--out", self.model(components)
            in_python = ms(partial(train, [corpus], recipe, self.folder))
            rows.append(
                [f"Train {components:,} Gaussians on 240 recordings", in_python, cold(*command, runs=1)]
            )
        in_python = ms(partial(evaluate, site, Setup(load_model(None), "phrase", "default"), 0.001))
        rows.append(["Evaluate 60 people", in_python, cold("evaluate", site, runs=1)])
        for rate in RATE, 48000:
            visit = soxr.resample(np.pad(JOHN[3], (0, 10 * RATE - len(JOHN[3]))), RATE, rate)
            stream = np.tile(visit, 60) + np.random.default_rng(0).normal(0, 1e-3, 600 * rate)
            command = "run", "--input", "-", "--rate", rate, "--store", self.store()
            feed = (20000 * stream).astype("<i2").tobytes()
            rows.append(
                [
                    f"The live loop, 60 attempts in 10 minutes at {rate // 1000} kHz",
                    "",
                    cold(*command, runs=1, feed=feed),
                ]
            )
        print_table(["Job", "Python", "Cold command"], rows)

    def start_up(self):
        """Returns a cold verify's time and memory over those of importing numpy and soundfile."""
        commands = {
            "`edgesv verify`": ["-m", "edgesv", "verify", "john", self.wav, "--store", self.store()],
            '`python -c "import numpy, soundfile"`': ["-c", "import numpy, soundfile"],
        }
        ours, bare = np.min(
            [[cold_python(*command, runs=1) for command in commands.values()] for _ in range(15)], 0
        )
        print_table(
            ["Cold", "ms", "MiB"],
            ([label, *found] for label, found in zip(commands, (ours, bare), strict=True)),
        )
        return ours / bare
