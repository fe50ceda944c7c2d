import re
import shutil
from pathlib import Path

import pytest
from helpers import JOHN

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
EXAMPLES = re.findall(
    r"```python\n(.*?)```", (ROOT / "docs/python.md").read_text(encoding="utf-8"), re.DOTALL
)


@pytest.mark.parametrize("example", EXAMPLES, ids=range(len(EXAMPLES)))
def test_the_python_examples_run_and_accept(example, tmp_path, monkeypatch, capsys):
    shutil.copytree(JOHN[0].parent, tmp_path / "takes")
    monkeypatch.chdir(tmp_path)
    exec(example, {})
    assert "accept" in capsys.readouterr().out


def test_links_lead_somewhere():
    links = [
        page.parent / link
        for page in PAGES
        for link in re.findall(r"]\(([^)#:]+)[)#]", page.read_text(encoding="utf-8"))
    ]
    assert len(links) > 10
    assert [link for link in links if not link.exists()] == []
