"""Builds for a board, into dist/BOARD: libedgesv.a, its headers and, for Linux boards, the wheel."""

import argparse
import shutil
from pathlib import Path

from emulation.board_python import build_wheel, gather, requirements
from emulation.boards import CORE, ROOT, BuildError, board_names, load_board, run_tool


def crossbuild(board, out, wheel=True, offline=False, extras=()):
    """`out` is replaced only once everything has been built."""
    if offline and not (wheel and board.python):
        raise BuildError(f"--offline needs the wheel, and this build of {board.name} has none")
    requirements(extras)
    library, draft = board.library(), out.with_name(f".{out.name}.draft")
    shutil.rmtree(draft, ignore_errors=True)
    draft.mkdir(parents=True)
    try:
        shutil.copy(library, draft)
        for header in CORE.glob("edgesv*.h"):
            shutil.copy(header, draft)
        if wheel and board.python:
            built = build_wheel(board, draft)
            if offline:
                gather(board, built, draft / "offline", extras)
        shutil.rmtree(out, ignore_errors=True)
        draft.rename(out)
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("board", help=f"{', '.join(board_names())}, or the path of a profile")
    parser.add_argument("--no-wheel", action="store_true", help="the C library alone, which needs no network")
    parser.add_argument(
        "--offline",
        nargs="*",
        metavar="EXTRA",
        help="also gather what pip needs without a network into dist/BOARD/offline, with extras such as mqtt",
    )
    arguments = parser.parse_args()
    board = load_board(arguments.board)
    out = ROOT / "dist" / board.name
    crossbuild(board, out, not arguments.no_wheel, arguments.offline is not None, arguments.offline or ())
    for path in sorted(out.iterdir()):
        print(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)


if __name__ == "__main__":
    run_tool(main)
