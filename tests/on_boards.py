"""Cross-builds for every board and runs the results under QEMU. It takes minutes, and needs each profile's
packages and a network, so pytest collects it only by name: pytest tests/on_boards.py"""

import json
import re
import shutil
import sys
import zipfile
from functools import cache, partial

import pytest
from board_report import measure, race_numpy
from crossbuild import crossbuild
from emulation.board_python import EmulatedPython
from emulation.boards import EXAMPLE, ROOT, board_names, load_board, run
from example_trials import TOLERANCE, check_a_day, check_example
from helpers import CORI, JOHN, STRANGER

TESTS = ROOT / "tests"
# One board for each instruction set.
DISTINCT = "pi3", "pi2", "pi-zero", "cortex-m7"
WITH_PYTHON = "pi3", "pi2"
ALLOWED = re.compile(
    r"esv_\w+|mem(cpy|move|set|cmp)|strn?cmp|strlen|(sqrt|exp|expm1|ceil|log|log10|log1p|pow|cos|sin|sincos|fmin|fmax|lrint)f?"
    r"|__aeabi_\w+|__popcount[sd]i2|_GLOBAL_OFFSET_TABLE_"
)


@pytest.fixture(scope="module")
def python_on(tmp_path_factory):
    @cache
    def install(name):
        board, folder = load_board(name), tmp_path_factory.mktemp(name)
        crossbuild(board, folder / "dist", offline=True, extras=["gpio", "mqtt"])
        return EmulatedPython(board, folder / "dist/offline", folder / "python", "edgesv[gpio,mqtt]")

    return install


@pytest.mark.parametrize("name", board_names())
def test_memory_and_instructions_are_within_budget(name):
    board = load_board(name)
    figures = measure(board)
    assert figures.overruns(board) == []
    assert figures.ram + figures.policy <= 600_000
    if name == "pi3":
        assert 0 < figures.idle <= 0.8e6 < figures.verifying <= 7.3e6


@pytest.mark.parametrize("name", board_names())
def test_the_library_has_no_allocator_io_or_mutable_global(name):
    board = load_board(name)
    wanted = re.findall(r" U (\S+)", run(board.tool("nm"), board.library()).stdout)
    assert "memcpy" in wanted
    assert {symbol for symbol in wanted if not ALLOWED.fullmatch(symbol)} == set()
    sections = run(board.tool("size"), "-A", board.library()).stdout
    assert re.findall(r"^\.t?(?:bss|data)(?!\.rel\.ro)\S* +[1-9]", sections, re.MULTILINE) == []


@pytest.mark.parametrize("name", DISTINCT)
def test_the_c_tests_pass(name):
    board = load_board(name)
    program = board.program("tests", [TESTS / "c/harness.c", *sorted(TESTS.glob("c/test_*.c"))])
    assert board.emulate(program, board.kernel).stdout.endswith(" passed, 0 failed\n")


@pytest.mark.parametrize("name", [*DISTINCT, "pi5"])  # which runs the networks with SDOT
def test_the_example_decides_and_enrols_as_python_does(name, tmp_path):
    board = load_board(name)
    example = partial(board.emulate, board.program("door", EXAMPLE), cwd=tmp_path)
    commands = "verify cori j3", "identify hiss", "enroll sue s0 s1 j3", "enroll sue s0 s1 s2", "identify s3"
    assert check_example(example, tmp_path, commands) == ["reject", "retry", "refused", "enrolled", "accept"]


def test_the_policy_on_a_cortex_m7_gives_python_s_verdicts(tmp_path):
    board = load_board("cortex-m7")
    check_a_day(partial(board.emulate, board.program("door", EXAMPLE), cwd=tmp_path), tmp_path)


def test_a_plain_armv7_build_finds_neon_when_it_runs(tmp_path):
    """As `pip install` on a 32-bit board builds it, without -mfpu."""
    board = load_board("pi2")
    (source := tmp_path / "best.c").write_text(
        '#include "edgesv.h"\nint main(void) { return esv_best_kernel(); }'
    )
    names = "dispatch", "network", "ear_weights", "sameness_weights", "kernels/neon", "kernels/plain"
    sources = source, *(ROOT / f"csrc/{name}.c" for name in names)
    run(board.tool("gcc"), "-O1", "-static", f"-I{ROOT}/csrc", *sources, "-lm", "-o", tmp_path / "best")
    for cpu, kernel in ("cortex-a7", 1), ("cortex-a7,neon=off", 0):
        run("qemu-arm", "-cpu", cpu, tmp_path / "best", ok=(kernel,))


def test_the_armv6_wheel_holds_no_later_code(tmp_path):
    board = load_board("pi-zero")
    crossbuild(board, tmp_path / "dist")
    with zipfile.ZipFile(next(tmp_path.glob("dist/*linux_armv6l.whl"))) as wheel:
        extension = wheel.extract("edgesv/_core.abi3.so", tmp_path)
    assert "Tag_CPU_arch: v6" in run(board.tool("readelf"), "-A", extension).stdout


@pytest.mark.parametrize("name", WITH_PYTHON)
def test_the_wheel_uses_neon_and_passes_the_demo_and_the_cores_tests(name, python_on, tmp_path):
    python = python_on(name)
    python.run("-c", "from edgesv.native.binding import BEST_KERNEL; assert BEST_KERNEL == 'neon'")
    python.run("-m", "edgesv", "demo")
    python.run("-c", "import gpiod, paho.mqtt.client; assert not gpiod.is_gpiochip_device('/dev/null')")
    python.add("pytest")
    tests = shutil.copytree(TESTS, tmp_path / "tests")  # away from the sources, so that the wheel is imported
    shutil.copytree(ROOT / "csrc", tmp_path / "csrc")  # the reference reads the ear's weights
    files = "--rootdir", tests, tests / "native", tests / "scoring/test_fused.py"
    said = python.run("-m", "pytest", "-q", "--assert=plain", "-k", "neon and not blocks", *files).stdout
    assert int(re.search(r"(\d+) passed", said)[1]) > 50


# Run by both sides. At 48 kHz it needs the resampler, which 32-bit boards get by another route.
VISIT = """
import json, sys, numpy, soundfile, edgesv
theirs, ours, *takes = sys.argv[1:]
with edgesv.Verifier(ours) as door:
    door.enroll("cori", takes[0:3])
    door.enroll("john", takes[4:7])
attempts = [*takes[3::4], (numpy.repeat(soundfile.read(takes[3])[0], 3), 48000)]
with edgesv.Verifier(theirs) as door:
    decisions = [door.identify(attempt) for attempt in attempts] + [door.verify("john", takes[3])]
print(json.dumps([[d.outcome, d.name, d.reason, d.score] for d in decisions]))
"""


@pytest.mark.parametrize("name", WITH_PYTHON)
def test_a_store_moves_between_processors(name, python_on, door, store, tmp_path):
    def visit(python, theirs, ours):
        return json.loads(python("-c", VISIT, theirs, tmp_path / ours, *CORI, *JOHN, *STRANGER).stdout)

    here = partial(run, sys.executable)
    at_home = visit(here, store, "spare.db")
    assert [outcome for outcome, *_ in at_home] == ["accept", "accept", "reject", "accept", "reject"]
    for abroad in visit(python_on(name).run, store, "arm.db"), visit(here, tmp_path / "arm.db", "other.db"):
        assert [row[:3] for row in abroad] == [row[:3] for row in at_home]
        print("largest difference:", max(abs(a[3] - b[3]) for a, b in zip(abroad, at_home, strict=True)))
        assert [row[3] for row in abroad] == pytest.approx([row[3] for row in at_home], abs=TOLERANCE)


def test_the_mixture_takes_at_most_half_of_numpys_instructions(python_on):
    ours, theirs = race_numpy(python_on("pi3"), 256)
    assert 1024 * 64 / 4 < ours <= theirs / 2  # the least is one vector multiply-add for four products
