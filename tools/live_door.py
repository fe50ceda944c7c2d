"""Measures the running door on a speech folder, and prints the table of docs/loop.md.

python tools/live_door.py SPEECH [stream] [tries] [drift] [day] [writes]
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import threading
from contextlib import contextmanager, suppress
from functools import cache, partial
from itertools import count, cycle
from pathlib import Path

import numpy as np
import soundfile
from rigs.speech import print_table

import edgesv
from edgesv.audio.folders import people_in, recordings
from edgesv.audio.listening import NO_ATTEMPT, Speech
from edgesv.audio.sources import Block
from edgesv.audio.utterances import PAUSE_SECONDS, Utterances
from edgesv.verifier import handle_of

RATE = 16000
BLOCK = RATE // 50
GROUP = 15
TASKS = "phrase-quiet", "phrase-door"


@cache
def read(path):
    return soundfile.read(path, dtype="float32")[0]


@contextmanager
def enrolled(site, names, folder=None):
    """A door with those of `names` who can enrol."""
    with (
        tempfile.TemporaryDirectory(dir=folder or "/dev/shm") as place,
        edgesv.Verifier(Path(place) / "door.db") as door,
    ):
        door.path, handle = Path(place) / "door.db", handle_of(door)
        # The trials use each recording many times, so speech that was heard before passes for audio.
        handle.hear = lambda audio, hear=handle.hear: audio if isinstance(audio, Speech) else hear(audio)
        for name in names:
            with suppress(edgesv.EnrollmentError):
                door.enroll(name, [(read(path), RATE) for path in recordings(site / "enroll" / name)])
        yield door


def doors(site):
    names = list(people_in(site / "enroll"))
    for group in np.array_split(names, round(len(names) / GROUP)):
        with enrolled(site, map(str, group)) as door:
            yield door


def tests(site):
    return [(name, path) for name, paths in people_in(site / "test").items() for path in paths]


def powers(samples):
    frames = samples[: len(samples) // 160 * 160].reshape(-1, 160)
    return frames.var(axis=1)


def noises(speech):
    return [read(path) for path in recordings(speech / "noise")]


def noise_like(clip, noise, seconds, random):
    """A stretch of recorded noise, at the level of the clip's own background."""
    stretch = np.take(noise, np.arange(round(seconds * RATE)) + random.integers(len(noise)), mode="wrap")
    return stretch * np.float32(np.sqrt(np.percentile(powers(clip), 10) / stretch.var()))


def last_word(path):
    """Where it ends, in samples: 30 dB under the peak of the take before any door was simulated."""
    quiet = read(Path(*(part.replace("phrase-door", "phrase-quiet") for part in path.parts)))
    level = powers(quiet)
    loud = level > max(level.max() / 1000, 4 * np.percentile(level, 10))
    return 160 * (np.flatnonzero(loud)[-1] + 1) + (len(read(path)) - len(quiet)) // 2


def streamed(door, paths, noise, random):
    """For each clip of one stream: the speech that got an answer, and its delay after the last word."""
    cutter = Utterances(handle_of(door).setup.frontend, PAUSE_SECONDS)
    for path, between in zip(paths, cycle(noise)):
        clip = read(path)
        before, after = (
            noise_like(clip, between, seconds, random) for seconds in (random.uniform(1, 3), 1.5)
        )
        samples, answers = np.concatenate([before, clip, after]), []
        for start in range(0, len(samples), BLOCK):
            for utterance in cutter.feed(Block(samples[start : start + BLOCK], RATE)):
                heard = handle_of(door).hear(utterance.audio)
                if heard.retry_reason not in NO_ATTEMPT:
                    answers.append((heard, (start + BLOCK - len(before) - last_word(path)) / RATE))
        yield answers


def equal_error_rate(genuine, strangers):
    own, other = np.sort(genuine), np.sort(strangers)
    accepted = 1 - np.searchsorted(other, own) / len(other)
    return 100 * np.maximum(np.searchsorted(own, own) / len(own), accepted).min()


class Trials:
    def __init__(self):
        self.genuine, self.strangers = [], []

    def add(self, door, people, speaker, answers):
        for name in [speaker] if speaker in people else people:
            made = [handle_of(door).decide(name, speech) for speech in answers]
            score = max((one.score for one in made if one.score is not None), default=-np.inf)
            (self.genuine if name == speaker else self.strangers).append((score, any(made)))

    def __str__(self):
        return "FRR {:.2f}%, FAR {:.3f}%, EER {:.2f}%".format(*self.rates())

    def rates(self):
        own, other = np.array(self.genuine), np.array(self.strangers)
        return (
            100 * (1 - own[:, 1].mean()),
            100 * other[:, 1].mean(),
            equal_error_rate(own[:, 0], other[:, 0]),
        )


def stream(speech):
    hiss = np.random.default_rng(0).standard_normal(10 * RATE, np.float32)
    between = {"hiss": [hiss], "recorded noise": noises(speech)}
    for task in TASKS:
        random, files = np.random.default_rng(0), Trials()
        live, answered = {kind: Trials() for kind in between}, {kind: [] for kind in between}
        for site in sorted((speech / "bench" / task).iterdir()):
            speakers, paths = zip(*tests(site), strict=True)
            for number, door in enumerate(doors(site)):
                if not number:
                    whole = [handle_of(door).hear((read(path), RATE)) for path in paths]
                    answers = {
                        kind: list(streamed(door, paths, own, random)) for kind, own in between.items()
                    }
                people = door.people()
                for index, speaker in enumerate(speakers):
                    files.add(door, people, speaker, [whole[index]])
                    for kind, trials in live.items():
                        trials.add(door, people, speaker, [heard for heard, _ in answers[kind][index]])
            for kind, own in answers.items():
                answered[kind] += [[delay for _, delay in attempt] for attempt in own]
        yield f"{task}, from files", files
        for kind, attempts in answered.items():
            delays = np.array([own[0] for own in attempts if len(own) == 1])
            single = f"one decision for {len(delays) / len(attempts):.1%} of {len(attempts)}"
            late = f"{np.mean(delays <= 0.7):.1%} within 0.7 s (median {np.median(delays):.2f} s)"
            yield f"{task}, streamed with {kind} between", f"{live[kind]}; {single}; {late}"


def let_in(door, name, recordings):
    """For each visit. Each has a policy of its own, so that no try is pooled with another visit's."""
    settings = edgesv.PolicySettings(learn=False, failures_before_delay=10**6)

    def verdicts(visit):
        with edgesv.Policy(door, settings) as policy:
            return [policy.verify(name, one) for one in visit]

    # A visit without a near miss comes out as its tries do alone.
    alone = [verdicts([one])[0] for one in recordings]
    for first in range(len(recordings)):
        found = (alone * 2)[first : first + 3]
        if any(verdict.reason == "near_miss" for verdict in found):
            found = verdicts((recordings * 2)[first : first + 3])
        yield any(verdict.unlock for verdict in found)


def tries(speech):
    """Each run of three of a speaker's recordings is one visit. Nothing is learnt."""
    for task in TASKS:
        visits = {True: [], False: []}
        for site in sorted((speech / "bench" / task).glob("ar*")):
            heard = {}
            for door in doors(site):
                heard = heard or {
                    name: [handle_of(door).hear((read(path), RATE)) for path in paths]
                    for name, paths in people_in(site / "test").items()
                }
                people = door.people()
                for speaker, own in heard.items():
                    for name in [speaker] if speaker in people else people:
                        visits[name == speaker] += let_in(door, name, own)
        people, strangers = (
            f"{np.mean(visits[kind]):.2%} of {len(visits[kind]):,}" for kind in (True, False)
        )
        yield (
            f"{task} (`ar*`), a claim and three tries: people and strangers let in",
            f"{people}; {strangers}",
        )


def drifted(samples, share):
    """A microphone whose port clogs: the treble falls, and a resonance and a notch grow."""
    size = -(-len(samples) // 4096) * 4096  # a fast FFT
    octaves = np.log2(np.maximum(np.fft.rfftfreq(size, 1 / RATE), 50) / 1000).astype(np.float32)
    resonance, notch = (12 * np.exp(-8 * (octaves - centre) ** 2) for centre in (0.7, -1))
    gain = 10 ** (share * (resonance - notch - 6 * np.maximum(octaves, 0)) / 20)
    return np.fft.irfft(np.fft.rfft(samples, size) * gain)[: len(samples)].astype(np.float32)


def drift(speech):
    """Residents come in 300 times while the response drifts. Their other recordings are the test."""
    for task in TASKS:
        random, start, before, after = np.random.default_rng(0), Trials(), Trials(), Trials()
        for site in sorted((speech / "bench" / task).glob("ar*")):
            paths = people_in(site / "test")
            for door in doors(site):
                people = door.people()
                held_out = []
                for speaker, own in paths.items():
                    for path in own[3:] if speaker in people else own:
                        held_out.append((speaker, [handle_of(door).hear((drifted(read(path), 1), RATE))]))
                        before.add(door, people, *held_out[-1])
                        start.add(door, people, speaker, [handle_of(door).hear((read(path), RATE))])
                with edgesv.Policy(door, clock=partial(next, count(0, 5))) as policy:
                    for entry, name in zip(range(300), cycle(people)):
                        policy.verify(
                            name, (drifted(read(paths[name][random.integers(3)]), entry / 299), RATE)
                        )
                for speaker, heard in held_out:
                    after.add(door, people, speaker, heard)
        yield f"{task} (`ar*`), before a drift", start
        yield f"{task} (`ar*`), drifted, without learning", before
        yield f"{task} (`ar*`), drifted, with learning", after
    yield persistent_stranger(speech)


def persistent_stranger(speech):
    """The stranger who starts nearest to someone, and waits out every delay."""
    site, random = speech / "bench/phrase-door/ar0", np.random.default_rng(0)
    for door in doors(site):
        people, paths = door.people(), people_in(site / "test")
        heard = {
            name: [handle_of(door).hear((read(path), RATE)) for path in own]
            for name, own in paths.items()
            if name not in people
        }

        def nearness(stranger, name, door=door, heard=heard):
            return np.mean([handle_of(door).decide(name, one).score or 0 for one in heard[stranger]])

        start, stranger, name = max((nearness(one, name), one, name) for one in heard for name in people)
        with edgesv.Policy(door, clock=partial(next, count(0, 3600))) as policy:
            for path, _ in zip(cycle(paths[stranger]), range(1000)):
                policy.verify(name, (drifted(read(path), random.uniform(-0.5, 0.5)), RATE))
        return (
            "The nearest stranger's mean score before and after 1,000 tries",
            f"{start:.2f} and {nearness(stranger, name):.2f}",
        )


def proc(pid, file, key):
    lines = Path(f"/proc/{pid}/{file}").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(key))


def pcm(samples):
    return (np.clip(samples, -1, 0.9999) * 32768).astype("<i2").tobytes()


def day(speech, hours=24, entries=200):
    """Through `edgesv run --input -`, hands-free: 30 residents, and recorded noise at changing levels."""
    site, random = speech / "bench/phrase-door/ar0", np.random.default_rng(0)
    clips = [read(path) for _, path in tests(site)]
    with enrolled(site, people_in(site / "enroll"), tempfile.gettempdir()) as door:
        command = [sys.executable, "-m", "edgesv", "run", "--store", door.path, "--input", "-"]
        for spoken in True, False:
            events, memory = [], []
            with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as run:
                reader = threading.Thread(target=events.extend, args=[map(json.loads, run.stdout)])
                reader.start()
                for _, noise in zip(range(entries), cycle(noises(speech))):
                    clip = clips[random.integers(len(clips))]
                    between = noise_like(
                        clip, noise, hours * 3600 / entries - spoken * len(clip) / RATE, random
                    )
                    run.stdin.write(
                        pcm(between) + pcm(clip) if spoken else pcm(between * random.uniform(0.3, 10))
                    )
                    memory.append(proc(run.pid, "status", "VmRSS") / 1000)
                run.stdin.close()
                reader.join()
                os.waitid(os.P_PID, run.pid, os.WEXITED | os.WNOWAIT)  # its counters stay until it is reaped
                written = proc(run.pid, "io", "wchar") - sum(len(json.dumps(event)) + 1 for event in events)
                blocks = proc(run.pid, "io", "write_bytes")
            assert run.returncode == 0
            outcomes = [event["outcome"] for event in events if "outcome" in event]
            what = f"{entries} entries" if spoken else "noise alone"
            yield (
                f"{hours} hours of {what}: decisions and accepts",
                f"{len(outcomes)} and {outcomes.count('accept')}",
            )
            quarters = ", ".join(f"{max(part):.1f}" for part in np.array_split(memory, 4))
            yield "Resident memory, the most in each quarter", f"{quarters} MB"
            yield (
                "Written to the store, and as whole blocks",
                f"{written / 1e6:.2f} MB and {blocks / 1e6:.2f} MB",
            )


def writes(speech, entries=200):
    """A first day of claims: at a noisy door failures write the most, and at a quiet one unlocks."""
    for task in TASKS:
        yield day_of_claims(speech / "bench" / task / "ar0", entries)


def day_of_claims(site, entries):
    random, now = np.random.default_rng(0), [0.0]
    with enrolled(site, people_in(site / "enroll"), tempfile.gettempdir()) as door:
        paths = people_in(site / "test")
        heard = {
            name: [handle_of(door).hear((read(path), RATE)) for path in paths[name]] for name in door.people()
        }
        policy, counters = edgesv.Policy(door, clock=lambda: now[0]), ("wchar", "write_bytes")
        before = [proc("self", "io", key) for key in counters]
        for _, name in zip(range(entries), cycle(heard)):
            any(policy.verify(name, heard[name][one]) for one in random.permutation(len(heard[name]))[:3])
            for _ in range(2):  # as the loop does: at once, and before the next visitor
                policy.tick()
                now[0] += 86400 / entries / 2
        policy.tick()
        written, blocks = (proc("self", "io", key) - at for key, at in zip(counters, before, strict=True))
    amounts = f"{written / 1e6:.2f} MB and {blocks / 1e6:.2f} MB"
    return f"A day of {entries} claims at {site.parent.name}: written, and as whole blocks", amounts


def main():
    parts = {part.__name__: part for part in (stream, tries, drift, day, writes)}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("speech", type=Path)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(parts)} (default: all)")
    args = parser.parse_args()
    print_table(
        ["Measure", "Result"], (row for name in args.parts or parts for row in parts[name](args.speech))
    )


if __name__ == "__main__":
    main()
