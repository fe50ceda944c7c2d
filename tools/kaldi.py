"""Runs Kaldi's programs as a peer. As a script, it remakes the tests' fMLLR fixture.

micromamba create -p KALDI -c conda-forge "kaldi=*=cpu*"
python tools/kaldi.py KALDI/bin
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import kaldiio
import numpy as np


class Kaldi:
    """Files have the names that the arguments use, in `folder`."""

    def __init__(self, programs, folder):
        self.programs, self.folder = Path(programs).absolute(), Path(folder)

    def run(self, program, *arguments):
        environment = os.environ | {"OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"}
        command = [self.programs / program, *arguments]
        subprocess.run(command, cwd=self.folder, env=environment, check=True, capture_output=True)

    def write_features(self, name, features):
        kaldiio.save_ark(str(self.folder / name), {"speech": features})

    def write_gmm(self, name, weights, means, variances):
        def block(array):
            return " [\n" + "\n".join(" ".join(map(str, row)) for row in np.atleast_2d(array)) + " ]\n"

        (self.folder / "gmm.txt").write_text(
            f"<DiagGMM>\n<WEIGHTS> [ {' '.join(map(str, weights))} ]\n"
            f"<MEANS_INVVARS>{block(means / variances)}"
            f"<INV_VARS>{block(1 / variances)}</DiagGMM>\n"
        )
        self.run("gmm-global-copy", "gmm.txt", name)


def make_fixture(programs):
    random = np.random.default_rng(0)
    weights, means = np.full(8, 1 / 8, np.float32), random.standard_normal((8, 6), np.float32)
    variances = random.uniform(0.4, 1.5, means.shape).astype(np.float32)
    chosen = random.integers(8, size=600)
    clean = means[chosen] + np.sqrt(variances[chosen]) * random.standard_normal((600, 6))
    features = (clean @ (np.eye(6) + 0.2 * random.standard_normal((6, 6))) + 0.3).astype(np.float32)
    with tempfile.TemporaryDirectory() as folder:
        kaldi = Kaldi(programs, folder)
        kaldi.write_gmm("gmm", weights, means, variances)
        kaldi.write_features("features", features)
        kaldi.run("gmm-global-est-fmllr", "--fmllr-num-iters=40", "gmm", "ark:features", "ark:transform")
        transform = dict(kaldiio.load_ark(f"{folder}/transform"))["speech"]
    path = Path(__file__).parents[1] / "tests/data/kaldi_fmllr.npz"
    np.savez(path, weights=weights, means=means, variances=variances, features=features, transform=transform)


if __name__ == "__main__":
    make_fixture(sys.argv[1])
