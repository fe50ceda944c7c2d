"""How alike any two voices sound to the speaker network at a door, and what in a recording shows it."""

import numpy as np

from edgesv.native.frontend import Stream

from .examples import SETTINGS, energies
from .scenes import Scene
from .sounds import RATE

SPEAKERS = 4
STATISTICS = 5 * SETTINGS.bands + 1
_PLACES = {"nowhere": 0.6, "before": 0.04, "after": 0.02, "between": 0.02, "over": 0.07, "throughout": 0.25}
_FAULTS = {"slow": 0.06, "fast": 0.04, "detuned": 0.08, "mirrored": 0.01, "filtered": 0.15, "garbled": 0.1}
_FAULTS |= {"drone": 0.16, "none": 0.4}
_LONGEST = 94_000  # samples: one segment


def statistics(bands):
    """Of the speech frames' energies. csrc/kernels/sameness.h takes the same."""
    means = bands.mean(0)
    logs = np.log(np.maximum(bands, means * SETTINGS.energy_floor))
    centre = logs.mean(0)
    offsets = logs - centre
    in_time, in_bands = (np.diff(offsets, axis=axis, prepend=offsets.take([0], axis)) for axis in (0, 1))
    spreads = (np.sqrt(np.square(part).mean(0)) for part in (offsets, in_time, in_bands))
    return np.r_[centre - centre.mean(), np.log(means) - centre, *spreads, np.log(min(len(bands), 360) / 200)]


def _heard(frontend, samples):
    stream = Stream(frontend)
    stream.feed(samples.astype(np.float32))
    if len(stream.finish()) != 1 or stream.retry_reason(60) not in (None, "distorted"):
        return None
    (segment,) = stream.segments
    return segment.embedding, statistics(energies(samples)[np.frombuffer(segment.times, np.int32)])


def crowd(library, frontend, random):
    """A row for each of a few people at one door: the statistics, then their mean cosine with the others."""
    scene, found = Scene(library, random, _PLACES, _FAULTS), []
    for speaker in library.someone(random, SPEAKERS, library.corpora != "robot"):
        talk = library.talk(random, int(RATE * random.uniform(1.5, 3.6) * min(scene.speed, 2)), speaker)
        if heard := _heard(frontend, scene.record(talk, (RATE // 5, RATE // 5)).mix[:_LONGEST]):
            found.append(heard)
    if len(found) < 2:
        return np.empty((0, STATISTICS + 1), np.float32)
    embeddings, rows = map(np.array, zip(*found, strict=True))
    cosines = (embeddings @ embeddings.sum(0) - 1) / (len(found) - 1)
    return np.c_[rows, cosines].astype(np.float32)
