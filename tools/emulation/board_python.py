"""Python for a board: its wheels, a folder that installs offline, and Debian's ARM Python under QEMU."""

import importlib.util
import os
import re
import shutil
import sys
import tempfile
import tomllib
from pathlib import Path

from emulation.boards import BUILD, ROOT, BuildError, cached, need, run

# Debian 13, and so Raspberry Pi OS: its name, its Python and its glibc.
SUITE, VERSION, NEWEST_GLIBC = "trixie", "3.13", 41
# PyPI has no 32-bit ARM wheels of these or of what they load, so there they come from Debian.
FROM_DEBIAN = {
    "cffi": "python3-cffi",
    "gpiod": "python3-libgpiod",
    "numpy": "python3-numpy",
    "soundfile": "python3-soundfile",
    "soxr": "python3-soxr",
}
# So do these, with all that they need. No emulated test loads them.
EXTRAS_FROM_DEBIAN = {"cheroot", "cryptography", "flask"}
NO_WHEELS = {"evdev"}  # for any board


def pip(*arguments, **options):
    if not importlib.util.find_spec("pip"):
        raise BuildError("this Python has no pip. On Debian: sudo apt install python3-pip")
    return run(sys.executable, "-m", "pip", "-q", *arguments, **options)


def is_32_bit(board):
    return board.python.debian == "armhf"


def bootstrap(folder, packages, *options):
    """Debian 13's packages in `folder`, whatever the host's own release."""
    mode = "chrootless" if os.geteuid() else "root"
    include = f"--include={','.join(packages)}"
    run(need("mmdebstrap", "mmdebstrap"), f"--mode={mode}", include, *options, SUITE, folder)


def sysroot(board):
    """The board's packages, unpacked but not set up, which needs neither root nor an emulator."""
    architecture = board.python.debian
    folder = BUILD / f"debian-{architecture}"
    packages = ["base-files", f"libpython{VERSION}-dev", "python3-pip", "libstdc++6"]
    if is_32_bit(board):
        packages += FROM_DEBIAN.values()

    def make():
        bootstrap(folder, packages, "--variant=extract", f"--architectures={architecture}")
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

    return cached(folder, (SUITE, packages), make)


def build_wheel(board, out):
    """Built in a copy of the project, so that nothing for another processor is left in it or picked up."""
    root, compiler = sysroot(board), board.tool("gcc")
    include = f"-I{root}/usr/include/python{VERSION} -idirafter {root}/usr/include"
    # First, or the linker would meet x86 libraries in the folder of this Python, which setuptools adds.
    found = (run(compiler, f"-print-file-name={name}").stdout for name in ("libc.so", "libgcc_s.so"))
    libraries = " ".join(f"-L{Path(path).parent}" for path in found)
    environment = os.environ | {
        "CC": compiler,
        "CFLAGS": f"-O2 {board.flags} {include}",
        "LDSHARED": f"{compiler} -shared -s {libraries} {board.python.link}",
        "EDGESV_LIBRARY": str(board.library()),
    }
    tag = f"--config-settings=--build-option=--plat-name={board.python.platform}"
    with tempfile.TemporaryDirectory() as copy:
        for name in "csrc", "edgesv", "tools":
            shutil.copytree(ROOT / name, Path(copy, name), ignore=shutil.ignore_patterns("*.so", "*.pyc"))
        for name in "setup.py", "pyproject.toml", "README.md", "LICENSE":
            shutil.copy(ROOT / name, copy)
        pip("wheel", "--no-deps", "--no-cache-dir", tag, "-w", out, copy, env=environment)
    return next(out.glob("edgesv-*.whl"))


def wheel_options(board):
    """pip takes only the tags that it is given, so every glibc up to the board's is listed."""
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
    left_out = {*NO_WHEELS, *FROM_DEBIAN, *EXTRAS_FROM_DEBIAN} if is_32_bit(board) else NO_WHEELS
    wanted = [line for line in requirements(extras) if re.match(r"[\w-]+", line)[0] not in left_out]
    out.mkdir()
    shutil.copy(wheel, out)
    pip("download", *["--no-deps"] * is_32_bit(board), *wheel_options(board), "-d", out, *wanted)


class EmulatedPython:
    """A new virtual environment in `folder`, into which the board's own pip installs the offline folder."""

    def __init__(self, board, offline, folder, wanted="edgesv"):
        self._board, self._root, self._folder = board, sysroot(board), folder
        self._packages = folder / f"lib/python{VERSION}/site-packages"
        self._packages.mkdir(parents=True)
        (folder / "bin").mkdir()
        (folder / "bin/python").symlink_to(self._root / f"usr/bin/python{VERSION}")
        (folder / "pyvenv.cfg").write_text(
            f"home = {self._root}/usr/bin\ninclude-system-site-packages = true\n"
        )
        self.run("-m", "pip", "install", "--isolated", "--no-compile", "--no-index", "-f", offline, wanted)

    def add(self, *names):
        """For tests and peers. Their wheels are unpacked by the host, which is faster."""
        pip("install", "--no-compile", *wheel_options(self._board), "--target", self._folder / "more", *names)
        (self._packages / "more.pth").write_text(str(self._folder / "more"))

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
