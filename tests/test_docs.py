"""The examples that users read do run."""

import json
import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


def code_of(path):
    if path.suffix == ".ipynb":
        return [
            "".join(cell["source"]) for cell in json.loads(path.read_text())["cells"] if cell["cell_type"] == "code"
        ]
    return re.findall(r"```python\n(.*?)```", path.read_text(), re.DOTALL)


PAGES = [path for glob in ("README.md", "docs/*.md", "notebooks/*.ipynb") for path in ROOT.glob(glob) if code_of(path)]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {"__name__": "example"}
    for code in code_of(page):
        exec(compile(code, str(page), "exec"), names)
