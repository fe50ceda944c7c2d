import json
import shutil

import numpy as np
import pytest
import soundfile
from helpers import CORI, JOHN, RATE, other_words, read

from edgesv import Error, Verifier
from edgesv.cli import main
from edgesv.evaluation.calibration import allowed_accepts


@pytest.mark.parametrize(("trials", "allowed"), [(0, -1), (2995, -1), (2996, 0), (4744, 1), (100_000, 83)])
def test_the_allowed_accepts_are_poisson_s_95_percent_bound(trials, allowed):
    assert allowed_accepts(trials, 0.001) == allowed


def test_too_few_recordings_are_said_to_be_and_change_nothing(door, tmp_path):
    for name, paths in ("john", JOHN), ("cori", CORI):
        for part, own in ("enroll", paths[:3]), ("test", paths[3:]):
            (folder := tmp_path / "site" / part / name).mkdir(parents=True)
            for path in own:
                shutil.copy(path, folder)
    before = door.verify("john", JOHN[3])
    with pytest.raises(Error, match=r"too few.*2,996"):
        door.calibrate(tmp_path / "site")
    assert door.verify("john", JOHN[3]) == before


def test_a_site_moves_the_threshold_for_every_process_until_it_is_reset(door, store, speech, capsys):
    before = door.verify("john", JOHN[3])
    assert main(["calibrate", str(speech / "bench/phrase-quiet/ar0"), "--store", str(store), "--json"]) == 0
    found, after = json.loads(capsys.readouterr().out), door.verify("john", JOHN[3])
    assert found["far"] <= 0.1
    assert (after.score, after.threshold) == (before.score, found["threshold"])
    assert after.threshold != before.threshold
    with Verifier(store, false_accept_rate=1e-5) as strict, pytest.raises(Error, match="too few"):
        strict.calibrate(speech / "bench/phrase-quiet/ar0")
    assert main(["calibrate", "--reset", "--store", str(store)]) == 0
    assert door.verify("john", JOHN[3]) == before


def test_its_rates_are_verify_s(door, tmp_path, monkeypatch):
    monkeypatch.setattr("edgesv.evaluation.calibration.MIN_PEOPLE", 2)
    for name, paths in ("john", JOHN), ("cori", CORI):
        shutil.copytree(paths[0].parent, tmp_path / "site/test" / name)
        shutil.copytree(
            paths[0].parent, tmp_path / "site/enroll" / name, ignore=shutil.ignore_patterns("*4.*")
        )
    soundfile.write(tmp_path / "site/test/john/other words.wav", other_words(read(JOHN[3])), RATE)
    soundfile.write(tmp_path / "site/test/john/silence.wav", np.zeros(RATE), RATE)
    with Verifier(tmp_path / "door.db", false_accept_rate=0.5) as lenient:
        found = lenient.calibrate(tmp_path / "site")
        genuine = [lenient.verify(path.parent.name, path) for path in tmp_path.glob("site/test/*/*")]
    assert {one.reason for one in genuine} == {None, "wrong_phrase", "no_speech"}
    assert found.frr == pytest.approx(100 * np.mean([not one for one in genuine]))
    assert found.frr_bounds[0] < found.frr < found.frr_bounds[1]


def test_a_misfiled_recording_is_named_and_locks_nobody_out(door, speech, tmp_path):
    site = shutil.copytree(speech / "bench/phrase-quiet/ar0", tmp_path / "site")
    for folder in site / "test/p00", site / "test/p01":
        folder.chmod(0o700)
    (site / "test/p00/00.opus").rename(site / "test/p01/x.opus")
    with pytest.raises(Error, match=r"p01/x\.opus' sounds far more like 'p00'"):
        door.calibrate(site)
    assert door.verify("john", JOHN[3]).threshold == 3
