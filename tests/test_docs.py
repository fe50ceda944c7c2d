import re
import shlex
import shutil
from pathlib import Path

import pytest
import soundfile
from helpers import JOHN, RATE, read

from edgesv.cli import main

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(encoding="utf-8"), re.DOTALL)


def run_commands(page):
    lines = [shlex.split(line, comments=True) for block in blocks(page, "sh") for line in block.splitlines()]
    commands = [words[1:] for words in lines if words[0] == "edgesv" and words[1] != "run"]
    assert {main(command) for command in commands} == {0}


@pytest.mark.parametrize("example", blocks("docs/python.md", "python"), ids=["whole", "streaming"])
def test_the_python_examples_run_and_accept(example, tmp_path, monkeypatch, capsys):
    shutil.copytree(JOHN[0].parent, tmp_path / "takes")
    monkeypatch.chdir(tmp_path)
    exec(example, {})
    assert "accept" in capsys.readouterr().out


@pytest.mark.parametrize("page", ["README.md", "docs/kiosk.md"])
def test_the_first_examples_let_ana_in(tmp_path, monkeypatch, capsys, page):
    monkeypatch.chdir(tmp_path)
    for name, path in zip(["take1", "take2", "take3", "attempt"], JOHN, strict=True):
        soundfile.write(f"{name}.wav", read(path), RATE)
    run_commands(page)
    exec(*blocks(page, "python"), {})
    assert "Welcome" in capsys.readouterr().out


@pytest.mark.parametrize("page", ["docs/storage.md", "docs/c.md", "docs/people.md"])
def test_the_commands_on_a_store_succeed(door, tmp_path, monkeypatch, page):
    monkeypatch.chdir(tmp_path)
    run_commands(page)


def anchors(page):
    """As GitHub makes them from headings."""
    headings = re.findall(r"^#+ (.+)", page.read_text(encoding="utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_links_lead_somewhere():
    links = [
        (page.parent / path if path else page, anchor)
        for page in [*PAGES, ROOT / "CHANGELOG.md"]
        for path, anchor in re.findall(r"]\(([^)#:]*)#?([^):]*)\)", page.read_text(encoding="utf-8"))
    ]
    assert sum(bool(anchor) for _, anchor in links) > 10
    assert [link for link, _ in links if not link.exists()] == []
    assert [(link.name, anchor) for link, anchor in links if anchor and anchor not in anchors(link)] == []
