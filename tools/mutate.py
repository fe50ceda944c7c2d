"""Breaks each comparison in the code that decides, enrols and applies the policy, and runs the tests.

    python tools/mutate.py [FILE_OR_LINE...]      for example: csrc/policy.c csrc/enrol.c:20

Each comparison is made always true, and then never. A copy of the tree has a switch around each.
It skips those in harmless_mutants.toml, and exits with 1 if the tests miss another. It needs the extra
`mutate`, and takes about half an hour of one core.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import tomllib
from concurrent.futures import ThreadPoolExecutor
from itertools import compress
from pathlib import Path
from typing import NamedTuple

import tree_sitter_c
import tree_sitter_python
from emulation.boards import ROOT, run, run_tool
from tree_sitter import Language, Parser, Query, QueryCursor

POLICY, ENROLMENT = "tests/policy tests/firmware/test_example.py", "tests/people/test_enrollment.py"
DECIDING = "tests/scoring/test_fused.py tests/native/test_rules.py"
EXAMPLE = "tests/firmware/test_example.py tests/firmware/test_verifier_calls.py"
# Each file with the tests that must notice, the likeliest first.
TARGETS = {
    "csrc/decide.c": f"{DECIDING} {ENROLMENT} tests/audio/test_hearing.py",
    "csrc/attempt.c": f"{DECIDING} {POLICY}",
    "csrc/enrol.c": f"{ENROLMENT} {DECIDING}",
    "csrc/policy.c": f"tests/native/test_rules.py {POLICY}",
    "csrc/recent.c": EXAMPLE,
    "csrc/verifier.c": EXAMPLE,
    "edgesv/people/attempt.py": f"tests/storage/test_store.py {POLICY}",
    "edgesv/people/enrollment.py": f"{ENROLMENT} tests/test_verifier.py",
    "edgesv/policy/policy.py": f"{POLICY} tests/people/test_audit.py",
    "edgesv/policy/tallies.py": POLICY,
}
PATIENCE_SECONDS = 60


class Dialect(NamedTuple):
    language: Language
    query: str
    switch: bytes  # takes the mutants' two names, and the comparison


DIALECTS = {
    ".c": Dialect(
        Language(tree_sitter_c.language()),
        '(binary_expression operator: ["<" "<=" ">" ">=" "==" "!="]) @it (call_expression function: '
        '(identifier) @name (#any-of? @name "isnan" "isfinite" "esv_within")) @it '
        "(for_statement condition: (_) @loop) (while_statement condition: (_) @loop)",
        b'(is_mutant("%b") || (!is_mutant("%b") && (%b)))',
    ),
    ".py": Dialect(
        Language(tree_sitter_python.language()),
        "(comparison_operator) @it",
        b'((mutant := __import__("os").getenv("MUTANT")) == "%b" or (mutant != "%b" and (%b)))',
    ),
}
C_SWITCH = b"""#include <stdlib.h>
#include <string.h>
#define is_mutant(name) (getenv("MUTANT") && !strcmp(getenv("MUTANT"), name))
"""


class Mutant(NamedTuple):
    file: str
    line: int
    name: str
    description: str  # which stays the same when lines move


def holds(outer, inner):
    return outer.start_byte <= inner.start_byte and inner.end_byte <= outer.end_byte


def comparisons(dialect, source):
    """Less those that end a loop, and those that hold another."""
    root = Parser(dialect.language).parse(source).root_node
    found = QueryCursor(Query(dialect.language, dialect.query)).captures(root)
    loops = found.get("loop", [])
    rules = [node for node in found["it"] if not any(holds(loop, node) for loop in loops)]
    inmost = [node for node in rules if not any(holds(node, other) for other in rules if other != node)]
    return sorted(inmost, key=lambda node: node.start_byte)


def add_switches(tree, file):
    path, mutants = tree / file, []
    dialect, source = DIALECTS[path.suffix], path.read_bytes()
    for node in reversed(comparisons(dialect, source)):
        function = node
        while function.type != "function_definition":
            function = function.parent
        title = function.child_by_field_name("name") or function.child_by_field_name("declarator")
        where = f"{title.text.decode().split('(')[0].lstrip('*')}: {' '.join(node.text.decode().split())}"
        pair = [
            Mutant(file, node.start_point.row + 1, f"{file}@{node.start_byte}{way}", f"{where}, {way}")
            for way in ("always", "never")
        ]
        switch = dialect.switch % (*(one.name.encode() for one in pair), node.text)
        source, mutants = source[: node.start_byte] + switch + source[node.end_byte :], pair + mutants
    path.write_bytes(C_SWITCH * (path.suffix == ".c") + source)
    return mutants


def passes(tree, tests, mutant=""):
    # `timeout` also ends the programs that the tests start, which a mutant may send into an endless loop.
    command = ["timeout", str(PATIENCE_SECONDS), sys.executable, "-m", "pytest", "-xq", *tests]
    environment = os.environ | {"MUTANT": mutant, "PYTHONPATH": str(tree)}
    return not subprocess.run(command, cwd=tree, env=environment, capture_output=True).returncode


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("only", nargs="*", metavar="FILE_OR_LINE")
    parser.add_argument("--jobs", type=int, default=os.process_cpu_count())
    args = parser.parse_args()
    harmless = tomllib.loads(Path(__file__).with_name("harmless_mutants.toml").read_text(encoding="utf-8"))
    with tempfile.TemporaryDirectory() as name:
        tree = Path(name)
        for file in run("git", "ls-files", "-co", "--exclude-standard", cwd=ROOT).stdout.splitlines():
            (tree / file).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / file, tree / file)
        mutants = [one for file in TARGETS for one in add_switches(tree, file)]
        chosen = [
            one for one in mutants if not args.only or {one.file, f"{one.file}:{one.line}"} & {*args.only}
        ]
        mutants = [one for one in chosen if not one.description.startswith(tuple(harmless.get(one.file, ())))]
        if not mutants:
            parser.error("there is no comparison there")
        run(sys.executable, "setup.py", "build_ext", "--inplace", cwd=tree)
        if not passes(tree, {test for one in mutants for test in TARGETS[one.file].split()}):
            parser.exit(2, "the tests fail without any mutant\n")
        with ThreadPoolExecutor(args.jobs) as pool:
            survived = pool.map(lambda one: passes(tree, TARGETS[one.file].split(), one.name), mutants)
            missed = 0
            for one in compress(mutants, survived):
                missed += 1
                print(f"{one.file}:{one.line}: {one.description}", flush=True)
    print(
        f"The tests missed {missed} of {len(mutants)} mutants; {len(chosen) - len(mutants)} more are harmless"
    )
    return int(bool(missed))


if __name__ == "__main__":
    run_tool(main)
