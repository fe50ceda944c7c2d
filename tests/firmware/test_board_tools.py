"""The cross-build tools, as far as they go without a cross compiler. on_boards.py has the rest."""

import os
import sys

import pytest
from board_report import Figures
from emulation.boards import PROFILES, ROOT, BuildError, board_names, load_board, run
from emulation.stack_depth import stack_depth

PI3 = (PROFILES / "pi3.board.toml").read_text()


def refusal(tool, *arguments, **options):
    said = run(sys.executable, ROOT / "tools" / tool, *arguments, ok=(2,), **options).stderr
    assert "Traceback" not in said
    return said


@pytest.mark.parametrize("name", board_names())
def test_a_missing_toolchain_names_its_package(name, tmp_path):
    said = refusal("crossbuild.py", name, env=os.environ | {"PATH": str(tmp_path)})
    assert f"apt install gcc-{load_board(name).toolchain}" in said


def test_bad_arguments_are_explained():
    assert "pi-zero, pi2, pi3" in refusal("crossbuild.py", "pi9")
    assert "has none" in refusal("crossbuild.py", "cortex-m7", "--offline")
    assert "mqtt" in refusal("crossbuild.py", "pi3", "--offline", "nothing")
    assert "no file" in refusal("board_report.py", "--onnx", "missing.onnx")
    assert "64-bit" in refusal("board_report.py", "pi2", "--numpy")


@pytest.mark.parametrize(
    ("old", "new", "problem"),
    [
        ("kernel =", "kernal =", "kernal"),
        ('kernel = "neon"', "", "kernel"),
        ('"neon"', "1", "must be a str"),
        ("bands = 80", 'bands = "80"', "whole number"),
        ("bands =", "band =", "bands"),
        ("[budget]", "[budget", "line"),
        ("platform =", "tag =", "tag"),
    ],
)
def test_a_bad_profile_is_explained(old, new, problem, tmp_path):
    (path := tmp_path / "mine.board.toml").write_text(PI3.replace(old, new))
    with pytest.raises(BuildError, match=f"toml: .*{problem}"):
        load_board(str(path))


def test_one_byte_past_a_budget_is_an_overrun():
    board = load_board("pi3")
    figures = Figures("neon", **board.budget, policy=0, enrolling=0, idle=0, verifying=0)
    assert figures.overruns(board) == []
    for name, limit in board.budget.items():
        (overrun,) = figures._replace(**{name: limit + 1}).overruns(board)
        assert name in overrun


def test_the_stack_bound_follows_calls_through_the_kernel_table(tmp_path):
    def depth(*calls, kind="static"):
        frames = {"top": 100, "leaf": 250, "c/kernels/a.c:one": 200, "c/kernels/a.c:two": 40}
        lines = [
            f'node: {{ title: "{name}" label: "x\\n{size} bytes ({kind})" }}' for name, size in frames.items()
        ]
        lines += [f'edge: {{ sourcename: "{caller}" targetname: "{callee}" }}' for caller, callee in calls]
        (tmp_path / "graph.ci").write_text("\n".join(lines))
        return stack_depth([tmp_path / "graph.ci"])

    assert depth(("top", "leaf"), ("top", "memcpy")) == 350
    assert depth(("top", "__indirect_call"), ("c/kernels/a.c:two", "leaf")) == 390
    with pytest.raises(BuildError, match="recurses"):
        depth(("top", "leaf"), ("leaf", "top"))
    with pytest.raises(BuildError, match="no bound"):
        depth(kind="dynamic")
