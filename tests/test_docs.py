"""The examples that users read do run, with no network."""

import ast
import json
import re
import shutil
from pathlib import Path

import pytest
from matplotlib import pyplot

ROOT = Path(__file__).parents[1]
pyplot.switch_backend("agg")


def code_of(path):
    if path.suffix == ".ipynb":
        return [
            "".join(cell["source"]) for cell in json.loads(path.read_text())["cells"] if cell["cell_type"] == "code"
        ]
    return re.findall(r"```python\n(.*?)```", path.read_text(), re.DOTALL)


PAGES = [path for glob in ("README.md", "docs/*.md") for path in sorted(ROOT.glob(glob))]
NOTEBOOKS = sorted(ROOT.glob("notebooks/*.ipynb"))


@pytest.fixture(autouse=True)
def offline(tmp_path, monkeypatch):
    def refuse(*_):
        raise OSError("no network")

    monkeypatch.setattr("pooch.HTTPDownloader.__call__", refuse)
    monkeypatch.setattr("pooch.os_cache", lambda _: tmp_path)
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(ROOT / "notebooks")
    yield
    pyplot.close("all")


def run(page):
    """As in a notebook, a cell's last expression is shown."""
    names = {"__name__": "example"}
    for code in code_of(page):
        tree = ast.parse(code)
        last = tree.body.pop().value if isinstance(tree.body[-1], ast.Expr) else ast.parse("None").body[0].value
        exec(compile(tree, str(page), "exec"), names)
        value = eval(compile(ast.Expression(last), str(page), "eval"), names)
        assert getattr(value, "_repr_html_", value.__repr__)() != ""
    return names


@pytest.mark.parametrize("page", list(filter(code_of, PAGES)), ids=lambda page: page.name)
def test_examples_run(page):
    run(page)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files_and_headings(page):
    for target, anchor in re.findall(r"\]\((?!http)([\w./-]*)#?([\w-]*)\)", page.read_text()):
        path = page.parent / target if target else page
        headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE) if anchor else []
        assert path.exists()
        assert not anchor or anchor in [re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings]


@pytest.mark.parametrize("notebook", NOTEBOOKS, ids=lambda path: path.stem)
def test_a_notebook_runs_and_plots(notebook, capsys):
    names = run(notebook)
    assert pyplot.get_fignums()
    assert ("generated stand-in" in capsys.readouterr().out) == ("example_data" in names)
    assert names.get("accuracy", 1) > 0.7


@pytest.mark.parametrize(
    ("notebook", "file", "cached"),
    [
        ("heart_disease_keras", "heart.csv", "heart/heart.csv"),
        ("text_and_images", "tinyshakespeare.txt", "tiny_shakespeare/input.txt"),
    ],
)
def test_a_notebook_runs_on_real_data(notebook, file, cached, real_file, tmp_path, capsys):
    (tmp_path / cached).parent.mkdir()
    shutil.copy(real_file(file), tmp_path / cached)
    assert run(ROOT / "notebooks" / f"{notebook}.ipynb").get("accuracy", 1) > 0.72
    assert f"{Path(cached).parent} could not be downloaded" not in capsys.readouterr().out
