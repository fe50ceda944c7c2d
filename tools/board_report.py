"""Each board's code size, RAM, stack and emulated instructions. Exits with 1 past a memory budget."""

import argparse
import importlib.util
import re
import tempfile
from pathlib import Path
from typing import NamedTuple

from crossbuild import crossbuild
from emulation.board_python import EmulatedPython
from emulation.boards import (
    BUILD,
    EXAMPLE,
    ROOT,
    BuildError,
    board_names,
    cached,
    load_board,
    need,
    run,
    run_tool,
)
from emulation.stack_depth import stack_depth

TOOLS = ROOT / "tools"
RATE = 16000
QUIET_SECONDS = 4


class Figures(NamedTuple):
    kernel: str
    code: int
    stream: int  # a stream and its take
    ram: int  # all of the example's door, and the stack
    policy: int  # more than that, to remember attempts
    enrolling: int  # and more again
    stack: int
    idle: float  # instructions for each second of audio
    verifying: float

    def overruns(self, board):
        return [
            f"{board.name}: {name} is {getattr(self, name):,} bytes, and the budget is {limit:,}"
            for name, limit in board.budget.items()
            if getattr(self, name) > limit
        ]


def counter():
    """QEMU's options to count instructions."""
    source, folder = TOOLS / "emulation/count_instructions.c", BUILD / "plugin"
    command = need("cc", "gcc"), "-O2", "-shared", "-fPIC", source, "-o", folder / "count.so"
    return "-plugin", cached(folder, source.read_bytes(), lambda: run(*command)) / "count.so"


def counts(process):
    return [int(count) for count in re.findall(r"^instructions (\d+)$", process.stderr, re.MULTILINE)]


def write_trial(folder):
    """An export of the demo's residents, an attempt by one of them, and a quiet room. Returns that name."""
    if not importlib.util.find_spec("edgesv"):
        raise BuildError("the report makes its export with edgesv: pip install -e .")
    import numpy as np
    import soundfile

    from edgesv import Verifier
    from edgesv.audio.folders import VOICES, people_in
    from edgesv.cli.demo import RESIDENTS

    takes = people_in(VOICES)
    with Verifier(folder / "door.db") as door:
        for name in RESIDENTS:
            door.enroll(name, takes[name][:-1])
        door.export(folder / "export")
    soundfile.read(takes[name][-1], dtype="int16")[0].tofile(folder / "attempt")
    room = np.random.default_rng(0).normal(0, 30, (1 + QUIET_SECONDS) * RATE).astype(np.int16)
    room.tofile(folder / "long")
    room[:RATE].tofile(folder / "short")
    return name


def measure(board):
    library, example = board.library(), board.program("door", EXAMPLE)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        verify = "verify", write_trial(folder), "attempt"
        seconds = (folder / "attempt").stat().st_size / 2 / RATE

        def cost(*command, status=0):
            options = {"emulator_options": counter(), "cwd": folder, "ok": (status,)}
            return counts(board.emulate(example, "export", *command, **options))[-1]

        # Each is the difference of two runs, so that start-up cancels.
        verifying = (cost(*verify, *verify) - cost(*verify)) / seconds
        idle = (cost("listen", "long", status=3) - cost("listen", "short", status=3)) / QUIET_SECONDS
        kernel, *sizes = board.emulate(example, "export", "memory", cwd=folder).stdout.split()[1::2]
    if kernel != board.kernel:
        raise BuildError(f"{board.name} runs the {kernel} kernel, and its profile expects {board.kernel}")
    stream, door, policy, enrolling = map(int, sizes)
    code = int(run(board.tool("size"), "--totals", library).stdout.splitlines()[-1].split()[3])
    stack = stack_depth(library.parent.glob("*.ci"))
    return Figures(kernel, code, stream, door + stack, policy, enrolling, stack, idle, verifying)


def race(python, *arguments):
    """The instructions of each contestant in board_races.py."""
    process = python.run(TOOLS / "timing/board_races.py", *arguments, emulator_options=counter())
    names, marks = process.stdout.splitlines(), counts(process)[:-1]
    return {name: end - start for name, start, end in zip(names, marks[::2], marks[1::2], strict=True)}


def race_numpy(python, frames):
    """Instructions a frame: ours, and NumPy's at its best block size."""
    found = race(python, "numpy", frames)
    ours, packing = found.pop("edgesv"), found.pop("set-up")  # ours is packed beforehand too
    return ours / frames, (min(found.values()) - packing) / frames


def print_races(board, numpy, onnx):
    with tempfile.TemporaryDirectory() as name:
        crossbuild(board, Path(name, "dist"), offline=True)
        python = EmulatedPython(board, Path(name, "dist/offline"), Path(name, "python"))
        if numpy:
            ours, theirs = race_numpy(python, 1024)
            print(f"\n{board.name}, log-Gaussians and statistics at 1024 x 32, instructions a frame:")
            print(f"edgesv {ours:,.0f}, NumPy {theirs:,.0f} ({theirs / ours:.2f}x)")
        if onnx:
            python.add("onnxruntime")
            python.describe_processor()
            ours, theirs = race(python, "onnx", onnx.resolve()).values()
            print(f"\n{board.name}, a 3 s attempt through Python, millions of instructions:")
            print(f"edgesv {ours / 1e6:.1f}, the model alone {theirs / 1e6:.1f} ({theirs / ours:.1f}x)")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("boards", nargs="*", metavar="BOARD", help="the default is all of them")
    parser.add_argument("--numpy", action="store_true", help="also race NumPy, on each 64-bit board")
    parser.add_argument(
        "--onnx",
        type=Path,
        metavar="FILE",
        help="also race this speaker model, whose input is [1, frames, 80]",
    )
    arguments = parser.parse_args()
    boards, overruns = list(map(load_board, arguments.boards or board_names())), []
    racing = [board for board in boards if board.python and board.python.debian == "arm64"]
    if (arguments.numpy or arguments.onnx) and not racing:
        raise BuildError("--numpy and --onnx need a 64-bit board")
    if arguments.onnx and not arguments.onnx.is_file():
        raise BuildError(f"there is no file {str(arguments.onnx)!r}")
    print("Sizes are kB. Idle and verifying are millions of emulated instructions a second of audio.\n")
    columns = "Board | Kernel | Code | Stream | RAM | Policy | Enrolling | Stack | Idle | Verifying"
    print(f"| {columns} |\n{'|---' * 10}|")
    for board in boards:
        kernel, *sizes, idle, verifying = figures = measure(board)
        cells = *(f"{size / 1000:.1f}" for size in sizes), f"{idle / 1e6:.2f}", f"{verifying / 1e6:.2f}"
        print(f"| `{board.name}` | {kernel} | {' | '.join(cells)} |", flush=True)
        overruns += figures.overruns(board)
    for board in racing if arguments.numpy or arguments.onnx else ():
        print_races(board, arguments.numpy, arguments.onnx)
    for overrun in overruns:
        print(overrun)
    return int(bool(overruns))


if __name__ == "__main__":
    run_tool(main)
