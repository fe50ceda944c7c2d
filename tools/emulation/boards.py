"""Board profiles, and the C library and programs that are built from them."""

import fcntl
import hashlib
import os
import re
import shlex
import shutil
import subprocess
import sys
import tomllib
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
CORE, PROFILES, BUILD = ROOT / "csrc", ROOT / "firmware_config", ROOT / "build/boards"
EXAMPLE = sorted((ROOT / "docs/example").glob("*.c"))
SUFFIX = ".board.toml"
MAXIMA = {name.lower() for name in re.findall(r"#ifndef ESV_MAX_(\w+)", (CORE / "config.h").read_text())}
BUDGETS = {"code", "stream", "ram", "stack"}


class BuildError(Exception):
    pass


def run(*command, ok=(0,), **options):
    """Returns the finished process, or raises with the end of what it said."""
    words = list(map(str, command))
    done = subprocess.run(words, stdin=subprocess.DEVNULL, capture_output=True, text=True, **options)
    if done.returncode not in ok:
        said = "\n".join((done.stdout + done.stderr).splitlines()[-25:])
        raise BuildError(f"{shlex.join(words)[:300]}\nfailed with status {done.returncode}:\n{said}")
    return done


def run_tool(main):
    try:
        sys.exit(main())
    except (BuildError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2)
    except KeyboardInterrupt:
        sys.exit(130)


def need(program, packages):
    if not (found := shutil.which(program)):
        raise BuildError(f"{program} is missing. On Debian: sudo apt install {packages}")
    return found


def cached(folder, key, make):
    """Calls make() with `folder` empty, unless it has finished there before with the same key."""
    stamp, digest = folder / "stamp", hashlib.sha256(repr(key).encode()).hexdigest()
    folder.parent.mkdir(parents=True, exist_ok=True)
    with folder.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # boards share a sysroot, and may be built at once
        if not stamp.exists() or stamp.read_text() != digest:
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
            make()
            stamp.write_text(digest)
    return folder


@dataclass(frozen=True)
class Python:
    debian: str  # the architecture's name there
    platform: str  # the wheel's tag
    link: str = ""


@dataclass(frozen=True)
class Programs:
    """How test programs are linked. The library does not depend on it."""

    flags: str = "-static"
    sources: list = field(default_factory=list)
    toolchain: str = ""
    packages: str = ""


@dataclass(frozen=True)
class Board:
    name: str
    toolchain: str
    packages: str
    flags: str
    kernel: str
    emulator: str
    maxima: dict
    budget: dict
    programs: Programs
    python: Python | None

    def tool(self, name):
        return need(f"{self.toolchain}-{name}", self.packages)

    def emulator_command(self):
        program, *options = self.emulator.split()
        return [need(program, self.packages), *options]

    def compiler_flags(self):
        maxima = [f"-DESV_MAX_{name.upper()}={value}" for name, value in self.maxima.items()]
        own = shlex.split(f"{self.flags} {os.environ.get('EDGESV_CFLAGS', '')}")
        return [*(CORE / "compile_flags.txt").read_text().split(), *own, *maxima]

    def library(self):
        """libedgesv.a. Beside it lie the compiler's call graphs."""
        folder, compiler = BUILD / self.name / "library", self.tool("gcc")
        flags = [*self.compiler_flags(), "-ffunction-sections", "-fdata-sections", "-fcallgraph-info=su"]
        flags += ["-fPIC", "-fno-semantic-interposition"] if self.python else []

        def make():
            sources = sorted(CORE.rglob("*.c"), key=lambda path: path.parent == CORE)  # the slowest first
            with ThreadPoolExecutor(os.cpu_count()) as pool:
                list(pool.map(lambda source: run(compiler, *flags, "-c", source, cwd=folder), sources))
            run(self.tool("ar"), "rcsD", "libedgesv.a", *sorted(folder.glob("*.o")), cwd=folder)

        texts = [(path.name, path.read_bytes()) for path in sorted(CORE.rglob("*.[ch]"))]
        return cached(folder, (run(compiler, "--version").stdout, flags, texts), make) / "libedgesv.a"

    def program(self, name, sources):
        own, library, path = self.programs, self.library(), BUILD / self.name / name
        compiler = need(f"{own.toolchain or self.toolchain}-gcc", own.packages or self.packages)
        sources = [*sources, *(PROFILES / source for source in own.sources)]
        flags = *self.compiler_flags(), *shlex.split(own.flags), f"-I{CORE}"
        run(compiler, *flags, *sources, library, "-lm", "-o", path)
        return path

    def emulate(self, program, *arguments, emulator_options=(), **options):
        """Semihosting passes at most 255 characters and no spaces, so give short names and a `cwd`."""
        command = [*self.emulator_command(), *emulator_options]
        if "qemu-system" not in self.emulator:
            return run(*command, f"./{os.path.relpath(program, options.get('cwd'))}", *arguments, **options)
        line = ",".join(f"arg={word}" for word in (program.name, *arguments))
        quiet = "-display", "none", "-monitor", "none", "-serial", "none", "-nic", "none"
        return run(
            *command, *quiet, "-semihosting-config", f"enable=on,{line}", "-kernel", program, **options
        )


def board_names():
    return sorted(path.name.removesuffix(SUFFIX) for path in PROFILES.glob(f"*{SUFFIX}"))


def load_board(name):
    """Takes a board's name, or the path of a profile."""
    path = Path(name) if name.endswith(SUFFIX) else PROFILES / f"{name}{SUFFIX}"
    if not path.is_file():
        raise BuildError(f"there is no board {name!r}; {PROFILES.name}/ has {', '.join(board_names())}")
    try:
        profile = tomllib.loads(path.read_text(encoding="utf-8"))
        python = Python(**profile.pop("python")) if "python" in profile else None
        programs = Programs(**profile.pop("programs", {}))
        board = Board(path.name.removesuffix(SUFFIX), **profile, programs=programs, python=python)
        _check(board)
    except (ValueError, TypeError) as error:
        problem = re.sub(r"^\w+\.__init__\(\) (got )?|keyword |required positional ", "", str(error))
        raise BuildError(f"{path}: {problem.replace('argument', 'setting')}") from None
    return board


def _check(board):
    for part in filter(None, (board, board.programs, board.python)):
        for name, kind in type(part).__annotations__.items():
            if not isinstance(getattr(part, name), kind):
                raise ValueError(f"{name} must be a {kind.__name__}")
    if not board.emulator.strip():
        raise ValueError("emulator is empty")
    for title, table, names in ("maxima", board.maxima, MAXIMA), ("budget", board.budget, BUDGETS):
        if table.keys() != names or not all(type(value) is int and value > 0 for value in table.values()):
            raise ValueError(
                f"[{title}] takes a positive whole number for each of {', '.join(sorted(names))}"
            )
