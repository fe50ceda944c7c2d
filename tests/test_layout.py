"""The package keeps the shape that docs/architecture.md gives it."""

import ast
import re
from graphlib import TopologicalSorter
from importlib.util import resolve_name
from pathlib import Path

import edgesv

ROOT = Path(__file__).parents[1]
MODULES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
    for path in (ROOT / "edgesv").rglob("*.py")
}
ENTRANCES = {"edgesv", "edgesv.__main__"}


def imports(module):
    """Of our own modules, wherever they stand in the file."""
    path = MODULES[module]
    package = module if path.stem == "__init__" else module.rpartition(".")[0]
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import):
            yield from MODULES.keys() & {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            source = resolve_name("." * node.level + (node.module or ""), package)
            for name in {alias.name for alias in node.names} - {"__version__"}:
                yield from [one for one in (f"{source}.{name}", source) if one in MODULES][:1]


def test_imports_follow_the_architecture_s_order():
    page = (ROOT / "docs/architecture.md").read_text(encoding="utf-8")
    order = page.split("```text\n")[1].split("```")[0].replace("<", " ").split()
    place = {module: order.index(module.split(".")[1]) for module in MODULES.keys() - ENTRANCES}
    place |= dict.fromkeys(ENTRANCES, len(order))
    graph = {module: set(imports(module)) for module in MODULES}
    assert sum(map(len, graph.values())) > 200
    assert [(own, other) for own in graph for other in graph[own] if place[other] > place[own]] == []
    TopologicalSorter(graph).prepare()  # it raises on a circle


def test_few_modules_lie_at_the_top():
    assert len(list((ROOT / "edgesv").glob("*.py"))) <= 10


def test_all_that_a_verifier_offers_is_documented():
    manual = "".join(page.read_text(encoding="utf-8") for page in (ROOT / "docs").glob("*.md"))
    public = [name for name in vars(edgesv.Verifier) if not name.startswith("_")]
    assert [name for name in public if not re.search(rf"[`.]{name}[`(]", manual)] == []


def test_only_make_scorer_knows_the_scorers():
    def code(path):
        """One scorer may build on another."""
        return re.sub(r"(?m)^(class|from) .*", "", path.read_text(encoding="utf-8"))

    def names_one(path):
        return re.search(r"\b(Blended|Fused|Svm|Ratio)Scorer\b", code(path))

    assert [module for module, path in MODULES.items() if names_one(path)] == ["edgesv.scoring.scorers"]
