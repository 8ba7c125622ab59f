"""The manual's examples and the notebooks run as they stand."""

import re
import subprocess
import sys
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

import jaxchaos as jc

ROOT = Path(__file__).parents[1]
PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), ROOT / "runs/README.md"]


def blocks(page, language):
    return re.findall(
        rf"^```{language}\n(.*?)^```", page.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE
    )


@pytest.mark.parametrize(
    "page", sorted(each for each in PAGES if blocks(each, "python")), ids=lambda page: page.name
)
def test_python_examples(page, tmp_path):
    subprocess.run([sys.executable, "-c", "\n".join(blocks(page, "python"))], cwd=tmp_path, check=True)


def test_sweep_files(tmp_path):
    examples = [text for page in PAGES for text in blocks(page, "toml")]
    assert examples
    for text in examples:
        (tmp_path / "sweep.toml").write_text(text)
        assert jc.estimate(tmp_path / "sweep.toml", tmp_path / "run")


def test_links_lead_somewhere():
    for page in PAGES:
        for target, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
            path = page.parent / target if target else page
            assert path.exists(), f"{page.name} links to {target}"
            if anchor:
                headings = re.findall(r"^#+ (.*)", path.read_text(encoding="utf-8"), re.MULTILINE)
                assert anchor in [each.lower().replace(" ", "-") for each in headings], (
                    f"{page.name}: {anchor}"
                )


def test_the_published_runs_open():
    for path in (ROOT / "runs/published").iterdir():
        assert jc.load(path).finished


@pytest.mark.parametrize("path", sorted(ROOT.glob("notebooks/*.ipynb")), ids=lambda path: path.stem)
def test_notebooks(path, tmp_path, monkeypatch):
    monkeypatch.setenv("JAXCHAOS_SMALL", "1")
    notebook = nbformat.read(path, as_version=4)
    NotebookClient(notebook, timeout=300, resources={"metadata": {"path": tmp_path}}).execute()
    assert any(
        "image/png" in output.get("data", {}) for cell in notebook.cells for output in cell.get("outputs", [])
    )
