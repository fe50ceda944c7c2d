"""Runs inside a board's emulated Python, for board_report.py. Prints a name for each pair of marks."""

import os
import sys
import tempfile
from functools import partial

import numpy as np
import soundfile
from numpy_peer import NUMPY_BLOCKS, numpy_statistics, synthetic_mixture

from edgesv import Verifier
from edgesv.audio.folders import VOICES, people_in
from edgesv.audio.onnx import runtime
from edgesv.cli.demo import RESIDENTS
from edgesv.native.mixture import Mixture


def measure(name, work, warm_up=None):
    (warm_up or work)()
    os.getppid()
    result = work()
    os.getppid()
    print(name)
    return result


def race_numpy(frames):
    gaussians, x = synthetic_mixture(frames)
    mixture = Mixture(*gaussians)
    ours = measure("edgesv", lambda: mixture.align(x).stats(), lambda: mixture.align(x[:1]).stats())
    for block in filter(frames.__ge__, NUMPY_BLOCKS):
        peer = partial(numpy_statistics, gaussians, block=block, squares=False)
        measure("set-up", partial(peer, x[:0]))
        counts = measure(block, partial(peer, x), partial(peer, x[:2]))[0]
        assert np.corrcoef(ours[-len(counts) :], counts)[0, 1] > 0.9, "they must do the same work"


def race_onnx(path):
    onnxruntime = runtime()
    name, takes = RESIDENTS[-1], people_in(VOICES)
    samples, rate = soundfile.read(takes[name][-1], dtype="float32")
    attempt = np.resize(samples, 3 * rate), rate
    with tempfile.TemporaryDirectory() as folder, Verifier(f"{folder}/door.db") as door:
        door.enroll(name, takes[name][:-1])
        assert measure("edgesv", lambda: door.verify(name, attempt)).accepted
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
    features = np.random.default_rng(0).standard_normal((1, 298, 80), np.float32)
    measure("onnx", lambda: session.run(None, {session.get_inputs()[0].name: features}))


if __name__ == "__main__":
    race_numpy(int(sys.argv[2])) if sys.argv[1] == "numpy" else race_onnx(sys.argv[2])
