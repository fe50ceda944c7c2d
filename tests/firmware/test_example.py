"""docs/example, built for this machine."""

import random
import re
import shutil
from copy import replace

import numpy as np
import pytest
from emulation.boards import BUILD, CORE, EXAMPLE, cached, run
from example_trials import check_a_day, check_example, check_policy, write_pcm
from helpers import CORI, JOHN, RATE, STRANGER, hiss

import edgesv
from edgesv.model.model import load_model
from edgesv.native.network import Networks

DECISIONS = [
    *(f"verify cori {name}" for name in ("c3", "j3", "s3", "hiss", "words", "clip", "bit", "long")),
    *(f"identify {name}" for name in ("c3", "j3", "s3", "hiss")),
]
ENROLMENTS = [
    *(f"enroll sue {takes}" for takes in ("s0 s1 j3", "s0 s1 s0", "s0 hiss s2", "s0 s1 s2")),
    *("identify s3", "verify cori c3", "enroll twin c0 c1 c3", "verify twin c2", "verify sue j3"),
]


@pytest.fixture(scope="module")
def program():
    if not shutil.which("cc"):
        pytest.skip("needs a C compiler")
    folder, sources = BUILD / "host", [*sorted(CORE.rglob("*.c")), *EXAMPLE]
    flags = f"@{CORE}/compile_flags.txt", "-O1", "-DESV_MAX_COMPONENTS=128", "-DDOOR_RAM=700000", f"-I{CORE}"
    texts = [
        path.read_bytes()
        for path in (*sorted(CORE.rglob("*.[ch]")), *sorted(EXAMPLE[0].parent.glob("*.[ch]")))
    ]
    return (
        cached(folder, (flags, texts), lambda: run("cc", *flags, *sources, "-lm", "-o", folder / "door"))
        / "door"
    )


@pytest.fixture
def example(program, tmp_path):
    return lambda *arguments: run(program, *arguments, ok=range(4), cwd=tmp_path)


@pytest.mark.parametrize("mode", ["phrase", "free"])
def test_it_decides_and_enrols_as_python_does(example, tmp_path, mode):
    outcomes = check_example(example, tmp_path, DECISIONS + ENROLMENTS, mode=mode)
    assert set(outcomes) == {"accept", "reject", "retry", "refused", "enrolled"}


def test_its_policy_gives_python_s_verdicts(example, tmp_path):
    check_a_day(example, tmp_path)


@pytest.mark.parametrize(("mode", "seed"), [("phrase", 0), ("phrase", 1), ("free", 2)])
def test_its_policy_gives_python_s_verdicts_on_any_day(example, tmp_path, mode, seed):
    steps = [
        *(f"claim cori {name}" for name in ("near0", "near1", "near2", "short", "half", "s3", "hiss")),
        *(f"claim john {name}" for name in ("j3", "j3", "near0")),
        *(f"hear {name}" for name in ("near0", "short", "j3", "s3")),
        *("wait 7", "wait 29", "wait 70", "restart"),
    ]
    verdicts = check_policy(example, tmp_path, random.Random(seed).choices(steps, k=120), mode)
    assert {verdict.outcome for verdict in verdicts} == {"accept", "reject", "retry"}


def test_its_policy_undoes_a_lesson_that_holds_a_playback(example, tmp_path):
    verdicts = check_policy(
        example, tmp_path, [f"claim john {name}" for name in ("j3", "cued0", "cued1")], "free"
    )
    assert [verdict.learnt for verdict in verdicts] == [False, True, False]


def test_whom_it_enrols_opens_in_python(example, door, tmp_path):
    door.export(tmp_path / "export")
    sounds = write_pcm(tmp_path)
    example("export", "enroll", 'Zoë "\\', "s0", "s1", "s2", "export", "back")
    door.enroll('Zoë "\\', [sounds[f"s{i}"] for i in range(3)])
    with edgesv.Verifier(tmp_path / "pc.db") as pc:
        assert pc.import_people(tmp_path / "back") == pc.check() == door.people()
        assert pc.details()[1:] == door.details()[1:]
        assert pc.details()[0][2:5] == pytest.approx(door.details()[0][2:5], abs=0.02)
        assert pc.identify(STRANGER[3]).score == pytest.approx(door.identify(STRANGER[3]).score, abs=0.02)


def test_without_a_network_everyone_is_compared(example, tmp_path):
    model = load_model(None)
    fusion = {mode: own._replace(least_belonging=-1e3) for mode, own in model.fusion.items()}
    replace(model, networks=Networks(), fusion=fusion).save(tmp_path / "model.esv")
    crowd = [f"enroll crowd{i} j0 j1 j2" for i in range(7)]
    commands = [*crowd, "enroll sue s0 s1 s2", "identify s3", "identify c3"]
    assert check_example(example, tmp_path, commands, model=tmp_path / "model.esv").count("enrolled") == 8


def test_it_listens_hands_free(example, door, tmp_path):
    door.export(tmp_path / "export")
    sounds, gap = write_pcm(tmp_path), np.zeros(2 * RATE)
    audio = np.concatenate([part for name in ("c3", "s3", "j3") for part in (gap, sounds[name][0])])
    (audio + hiss(len(audio) / RATE, 5)).astype(np.int16).tofile(tmp_path / "day")
    lines = [line.split() for line in example("export", "listen", "day").stdout.splitlines()]
    assert [line[3] if line[0] == "accept" else line[0] for line in lines] == ["cori", "reject", "john"]


def test_the_manual_sets_aside_enough_memory(example, door, tmp_path):
    door.export(tmp_path / "export")
    needed = re.search(r" door (\d+)", example("export", "memory").stdout)[1]
    page = (CORE.parent / "docs/c.md").read_text(encoding="utf-8")
    assert int(needed) <= 1024 * int(re.search(r"ram\[(\d+) \* 1024]", page)[1])


def test_its_exit_status_is_the_commands(example, door, tmp_path):
    door.export(tmp_path / "export")
    write_pcm(tmp_path)
    commands = (
        "verify cori c3",
        "verify cori j3",
        "verify ana c3",
        "verify cori hiss",
        "verify cori",
        "identify x",
    )
    assert [example("export", *command.split()).returncode for command in commands] == [0, 1, 2, 3, 2, 2]


def test_an_unusable_export_opens_nothing(example, door, tmp_path):
    write_pcm(tmp_path)
    door.export(tmp_path / "export")
    data = (tmp_path / "export").read_bytes()
    (tmp_path / "cut").write_bytes(data[:-64])
    (tmp_path / "changed").write_bytes(data[:-5000] + bytes([data[-5000] ^ 1]) + data[-4999:])
    (tmp_path / "empty").touch()
    model = load_model(None)
    doubled = type(model.gaussians)(*(np.concatenate([part, part]) for part in model.gaussians))
    replace(model, gaussians=doubled, background=b"").save(tmp_path / "model.esv")
    for name, choices in ("paper", {"system": "static"}), ("large", {"model": tmp_path / "model.esv"}):
        with edgesv.Verifier(tmp_path / f"{name}.db", **choices) as other:
            other.enroll("cori", CORI[:3])
            other.enroll("john", JOHN[:3])
            other.export(tmp_path / name)
    for name in "cut", "changed", "empty", "paper", "large":
        done = example(name, "verify", "cori", "c3")
        assert (done.returncode, done.stdout) == (2, "")
        assert ("out of range" if name in ("paper", "large") else "damaged") in done.stderr
