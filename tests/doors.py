"""What the tests of the live door share."""

import json
import queue
import subprocess
import sys
import threading
import time

import numpy as np
from helpers import RATE, hiss, read

from edgesv.audio.sources import Block
from edgesv.live.loop import Loop


def spoken(*paths):
    """The recordings, with a second and a half of faint hiss around each."""
    parts = [part for path in paths for part in (read(path), np.zeros(RATE * 3 // 2, np.float32))]
    samples = np.concatenate([np.zeros(RATE * 3 // 2, np.float32), *parts])
    return samples + hiss(len(samples) / RATE, 1e-4)


def blocks(samples, rate=RATE, size=1600):
    return (Block(samples[start : start + size], rate) for start in range(0, len(samples), size))


def play(config, *steps):
    """Each step is audio, or a function of the loop. Returns the events."""
    events = []
    with Loop(config, events.append) as loop:

        def source():
            for step in steps:
                if callable(step):
                    step(loop)
                else:
                    yield from blocks(step) if isinstance(step, np.ndarray) else step

        loop.run(source())
    return events


def decisions(events, *keys):
    return [tuple(event[key] for key in keys) for event in events if "outcome" in event]


def claim(name):
    return lambda loop: loop.claim(name)


def pcm(samples):
    return (samples.clip(-1, 0.999) * 32768).astype("<i2").tobytes()


def wait_until(condition, seconds=20):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return result


class Events(queue.Queue):
    def next(self, kind, seconds=30):
        """The next event of a kind. Those before it are skipped."""
        deadline = time.monotonic() + seconds
        while (event := self.get(timeout=max(0, deadline - time.monotonic())))["event"] != kind:
            pass
        return event


class Running(subprocess.Popen):
    """`edgesv run`, in a process of its own."""

    def __init__(self, *arguments, **options):
        command = [sys.executable, "-m", "edgesv", "run", *map(str, arguments)]
        super().__init__(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, **options)
        self.events = Events()
        self._reader = threading.Thread(
            target=lambda: [self.events.put(json.loads(line)) for line in self.stdout]
        )
        self._reader.start()

    def say(self, *paths):
        self.stdin.write(pcm(spoken(*paths)))
        self.stdin.flush()

    def __exit__(self, *error):
        self.kill()
        self._reader.join()
        super().__exit__(*error)
