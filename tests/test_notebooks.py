"""Every notebook runs, on the synthetic log, and draws something: `pytest -m notebooks`."""

import re
from pathlib import Path

import nbclient
import nbformat
import pytest

import featnet_tf as fn

NOTEBOOKS = sorted((Path(__file__).parent.parent / "notebooks").glob("*.ipynb"))
SWITCHES = {'DATA = "movielens"': 'DATA = "synthetic"', 'FILE = ""': 'FILE = "own.csv"'}


@pytest.mark.notebooks
@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_the_notebook_runs(path, clicks, tmp_path):
    clicks.drop(columns="interests").to_csv(tmp_path / "own.csv", index=False)
    notebook = nbformat.read(path, as_version=4)
    for cell in notebook.cells:
        # The install line is resolved for real, and leaves this environment as it is.
        cell.source = cell.source.replace('".."', repr(str(path.parent.parent)))
        cell.source = cell.source.replace("%pip install -q", "%pip install --dry-run")
        for old, new in SWITCHES.items():
            cell.source = cell.source.replace(old, new)
    nbclient.execute(notebook, cwd=tmp_path, timeout=600)

    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert any("image/png" in output.get("data", {}) for output in outputs)
    text = "".join(output.get("text", "") for output in outputs)
    assert re.findall(r"Would install ([\w .-]*\w)", text) == [f"featnet-tf-{fn.__version__}"]
