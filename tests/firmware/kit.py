"""The core as firmware takes it: through CMake, and by the released example's calls. It compiles the core
several times, so pytest collects it only by name: pytest tests/firmware/kit.py"""

import json
import re
from functools import partial

import pytest
from emulation.boards import CORE, EXAMPLE, ROOT, board_names, load_board, run
from example_trials import check_example

import edgesv

RELEASED = "c983d93"
PROJECT = """
cmake_minimum_required(VERSION 3.21)
project(firmware C)
{}
add_executable(door {})
target_link_libraries(door edgesv::edgesv)
"""


def build(source, folder, *options):
    run("cmake", "-S", source, "-B", folder, *options)
    run("cmake", "--build", folder, "-j2")


def check_firmware(folder, line, sources, *options):
    (folder / "CMakeLists.txt").write_text(PROJECT.format(line, " ".join(map(str, sources))))
    build(folder, folder / "build", *options)
    example = partial(run, folder / "build/door", ok=range(4), cwd=folder)
    commands = "verify cori c3", "verify cori j3", "enroll sue s0 s1 s2", "identify s3"
    assert check_example(example, folder, commands) == ["accept", "reject", "enrolled", "accept"]


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("kit")
    build(CORE, folder / "build")
    run("cmake", "--install", folder / "build", "--prefix", folder / "prefix")
    return f"-DCMAKE_PREFIX_PATH={folder / 'prefix'}"


def test_the_installed_package_has_python_s_version(installed, tmp_path):
    check_firmware(tmp_path, f"find_package(edgesv {edgesv.__version__} EXACT REQUIRED)", EXAMPLE, installed)


def test_the_released_example_still_compiles_and_decides(installed, tmp_path):
    its_ram = f"-DCMAKE_C_FLAGS=-DDOOR_RAM={512 * 1024}"  # as its manual said
    for name in "door.h", "door.c", "main.c":
        (tmp_path / name).write_text(run("git", "show", f"{RELEASED}:docs/example/{name}", cwd=ROOT).stdout)
    check_firmware(tmp_path, "find_package(edgesv REQUIRED)", ["door.c", "main.c"], installed, its_ram)


def test_as_a_subdirectory_it_overrules_its_parent_s_fast_math(tmp_path):
    line = f"add_compile_options(-ffast-math)\nadd_subdirectory({CORE} edgesv)"
    check_firmware(tmp_path, line, EXAMPLE, "-DCMAKE_EXPORT_COMPILE_COMMANDS=ON")
    assert re.findall(r"-f(?:no-)?fast-math", command_for(tmp_path / "build")) == [
        "-ffast-math",
        "-fno-fast-math",
    ]


def command_for(folder):
    commands = json.loads((folder / "compile_commands.json").read_text())
    return next(one["command"] for one in commands if one["file"].endswith("csrc/policy.c"))


@pytest.mark.parametrize("name", board_names())
def test_each_toolchain_file_compiles_as_its_profile_says(name, tmp_path, monkeypatch):
    monkeypatch.delenv("EDGESV_CFLAGS", raising=False)
    board, toolchain = load_board(name), CORE / f"cmake/toolchains/{name}.cmake"
    run("cmake", "-S", CORE, "-B", tmp_path, "--toolchain", toolchain, "-DCMAKE_EXPORT_COMPILE_COMMANDS=ON")
    compiler, *flags = command_for(tmp_path).split()
    assert compiler == board.tool("gcc")
    assert set(board.compiler_flags()) <= set(flags)
    if name == "cortex-m7":
        run("cmake", "--build", tmp_path, "-j2")
        assert "Tag_CPU_arch: v7E-M" in run(board.tool("readelf"), "-A", tmp_path / "libedgesv.a").stdout
