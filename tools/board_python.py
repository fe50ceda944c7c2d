"""Python for a board: its wheels, a folder that installs offline, and Debian's ARM Python under QEMU."""

import compileall
import importlib.util
import os
import re
import shutil
import sys
import tempfile
import tomllib
from pathlib import Path

from boards import BUILD, ROOT, BuildError, cached, need, run

VERSION = "3.11"  # Debian 12's, and so Raspberry Pi OS Bookworm's
NEWEST_GLIBC = 36
# PyPI has no 32-bit ARM wheels of these or of what they need, so there they come from Debian.
FROM_DEBIAN = "cffi", "numpy", "soundfile", "tqdm"
# Nor of these, which Debian 12 lacks or has too old.
FROM_SOURCE = "gpiod", "soxr"
# Later wrappers need CMake and C++.
SOXR = "soxr==0.3.7"


def pip(*arguments, **options):
    if not importlib.util.find_spec("pip"):
        raise BuildError("this Python has no pip. On Debian 12: sudo apt install python3-pip")
    return run(sys.executable, "-m", "pip", "-q", *arguments, **options)


def is_32_bit(board):
    return board.python.debian == "armhf"


def sysroot(board):
    """Debian's packages for the board, unpacked. The host's own apt state stays as it is."""
    architecture = board.python.debian
    folder = BUILD / f"debian-{architecture}"
    packages = [f"libpython{VERSION}-dev", "python3-pip", "libstdc++6"]
    if is_32_bit(board):
        packages += ["libsoxr-dev", *(f"python3-{name}" for name in FROM_DEBIAN)]

    def make():
        if not shutil.which("apt-get"):
            raise BuildError("a wheel needs Debian 12's packages: build it there, or pass --no-wheel")
        with tempfile.TemporaryDirectory() as state:
            for part in "lists", "archives":
                Path(state, part, "partial").mkdir(parents=True)
            Path(state, "status").touch()
            settings = (
                *(f"APT::{key}={architecture}" for key in ("Architecture", "Architectures")),
                *(f"Dir::State::{key}={state}/{key}" for key in ("lists", "status")),
                *(f"Dir::Cache={state}", "APT::Sandbox::User=root", "Debug::NoLocking=1"),
            )
            apt = "apt-get", "-qq", *(f"-o{setting}" for setting in settings)
            run(*apt, "update", "--error-on=any")
            run(*apt, "install", "--download-only", "--no-install-recommends", *packages)
            for package in Path(state).glob("archives/*.deb"):
                run(need("dpkg-deb", "dpkg"), "-x", package, folder)
        # Absolute links would lead into the host, and no package's script has made its own.
        for link in folder.rglob("*"):
            if link.is_symlink() and (target := link.readlink()).is_absolute():
                link.unlink()
                link.symlink_to(os.path.relpath(folder / target.relative_to("/"), link.parent))
        for pattern in "blas/libblas.so.3", "lapack/liblapack.so.3":
            for library in folder.glob(f"usr/lib/*/{pattern}"):
                (library.parents[1] / library.name).symlink_to(pattern)
        for library in folder.glob("usr/lib/*/libsndfile.so.1"):
            library.with_suffix("").symlink_to(library.name)

    return cached(folder, packages, make)


def _build_wheel(board, source, out, flags="", options="", **variables):
    root, compiler = sysroot(board), board.tool("gcc")
    include = f"-I{root}/usr/include/python{VERSION} -idirafter {root}/usr/include"
    environment = os.environ | {
        "CC": compiler,
        "CFLAGS": f"-O2 {board.flags} {flags} {include}",
        "LDSHARED": f"{compiler} -shared -s {board.python.link}",
    }
    settings = f"--config-settings=--build-option=--plat-name={board.python.platform} {options}"
    pip("wheel", "--no-deps", "--no-cache-dir", settings, "-w", out, *source, env=environment | variables)


def build_wheel(board, out):
    """Built in a copy of the project, so that nothing for another processor is left in it or picked up."""
    with tempfile.TemporaryDirectory() as copy:
        for name in "csrc", "edgesv", "tools":
            shutil.copytree(ROOT / name, Path(copy, name), ignore=shutil.ignore_patterns("*.so", "*.pyc"))
        for name in "setup.py", "pyproject.toml", "README.md":
            shutil.copy(ROOT / name, copy)
        _build_wheel(board, [copy], out, EDGESV_LIBRARY=str(board.library()))
    return next(out.glob("edgesv-*.whl"))


def wheel_options(board):
    """pip takes only the tags that it is given, so every glibc up to Debian 12's is listed."""
    machine = board.python.platform.removeprefix("linux_")
    systems = "linux", "manylinux2014", *(f"manylinux_2_{minor}" for minor in range(17, NEWEST_GLIBC + 1))
    tags = (f"--platform={system}_{machine}" for system in reversed(systems))
    return "--only-binary=:all:", f"--python-version={VERSION}", *tags


def requirements(extras):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    optional = project["optional-dependencies"]
    if unknown := set(extras) - optional.keys():
        raise BuildError(f"there is no extra {min(unknown)!r}; there are {', '.join(optional)}")
    return project["dependencies"] + [line for extra in extras for line in optional[extra]]


def gather(board, wheel, out, extras=()):
    """Fills `out` with every wheel that `pip install --no-index` needs on the board."""
    wanted = requirements(extras)
    out.mkdir()
    shutil.copy(wheel, out)
    if not is_32_bit(board):
        pip("download", *wheel_options(board), "-d", out, *wanted)
        return
    by_name = {re.match(r"[\w-]+", line)[0]: line for line in wanted} | {"soxr": SOXR}
    rest = [line for name, line in by_name.items() if name not in FROM_DEBIAN + FROM_SOURCE]
    pip("download", "--no-deps", *wheel_options(board), "-d", out, *rest)
    for name in by_name.keys() & FROM_SOURCE:
        shutil.copy(_wheel_from_source(board, name, by_name[name]), out)


def _wheel_from_source(board, name, requirement):
    if not sys.version.startswith(f"{VERSION}."):
        raise BuildError(f"{name}'s wheel is for one version of Python: run this with the board's, {VERSION}")
    folder, root = BUILD / board.name / name, sysroot(board)
    suffix = f".cpython-{VERSION.replace('.', '')}-{board.toolchain}.so"

    def make():
        settings = {"SETUPTOOLS_EXT_SUFFIX": suffix}
        if name == "soxr":
            # Alone in a folder, since the C library beside it would take the toolchain's place.
            (folder / "libsoxr.so").symlink_to(root / f"usr/lib/{board.toolchain}/libsoxr.so")
            headers = f"-I{root}/usr/lib/python3/dist-packages/numpy/core/include"
            settings |= {"flags": headers, "options": "--use-system-libsoxr", "LDFLAGS": f"-L{folder}"}
        _build_wheel(board, [f"--no-binary={name}", requirement], folder, **settings)

    return next(cached(folder, (requirement, board.flags, board.python), make).glob("*.whl"))


def _compile(*folders):
    """The host writes bytecode many times faster than the emulator would."""
    unused = re.compile(r"/(tests?|f2py|distutils|setuptools|lexers|chardet|transformers)/")
    for folder in folders:
        compileall.compile_dir(folder, quiet=2, rx=unused)


class EmulatedPython:
    """A new virtual environment in `folder`, into which the board's own pip installs the offline folder."""

    def __init__(self, board, offline, folder):
        self._board, self._root, self._folder = board, sysroot(board), folder
        self._packages = folder / f"lib/python{VERSION}/site-packages"
        self._packages.mkdir(parents=True)
        (folder / "bin").mkdir()
        (folder / "bin/python").symlink_to(self._root / f"usr/bin/python{VERSION}")
        (folder / "pyvenv.cfg").write_text(
            f"home = {self._root}/usr/bin\ninclude-system-site-packages = true\n"
        )
        _compile(self._root / f"usr/lib/python{VERSION}", self._root / "usr/lib/python3")
        self.run("-m", "pip", "install", "--isolated", "--no-compile", "--no-index", *offline.glob("*.whl"))
        _compile(self._packages)

    def add(self, *names):
        """For tests and peers. Their wheels are unpacked by the host, which is faster."""
        pip("install", "--no-compile", *wheel_options(self._board), "--target", self._folder / "more", *names)
        (self._packages / "more.pth").write_text(str(self._folder / "more"))
        _compile(self._folder / "more")

    def describe_processor(self):
        """QEMU shows the host's /proc where the sysroot has none, and an x86's crashes onnxruntime."""
        a53 = "implementer : 0x41", "architecture: 8", "variant : 0x0", "part : 0xd03", "revision : 4"
        details = "".join(f"CPU {line}\n" for line in a53)
        cores = (f"processor : {core}\n{details}\n" for core in range(os.cpu_count()))
        (self._root / "proc").mkdir(exist_ok=True)
        (self._root / "proc/cpuinfo").write_text("".join(cores))

    def run(self, *arguments, emulator_options=(), **options):
        # A fixed environment and one thread make instruction counts repeat.
        environment = {
            "PYTHONHASHSEED": "0",
            "OPENBLAS_NUM_THREADS": "1",
            "PATH": os.defpath,
            "LANG": "C.UTF-8",
        }
        emulator = *self._board.emulator_command(), "-L", self._root, *emulator_options
        options = {"cwd": self._folder, "env": environment} | options
        return run(*emulator, self._folder / "bin/python", *arguments, **options)
