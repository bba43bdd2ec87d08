"""The examples in the README, the docs and the tuning directory run."""

import json
import re
import runpy
import shlex
import subprocess
import sys
from pathlib import Path

import keras
import pytest

import featnet_tf as fn
from featnet_cli import main
from tests.helpers.cpp_loader import serve

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]


def find_code_blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text("utf-8"), re.M | re.S)


@pytest.fixture(autouse=True)
def enter_example_directory(tmp_path, monkeypatch, clicks):
    monkeypatch.chdir(tmp_path)
    log = clicks.assign(interests=clicks.interests.str.join("|"))
    log[:600].to_csv("clicks.csv", index=False)
    log[600:900].to_csv("test.csv", index=False)


@pytest.mark.parametrize(
    "page",
    [
        pytest.param(p, marks=[pytest.mark.slow] * (p.name != "README.md"))
        for p in PAGES
        if find_code_blocks(p, "python")
    ],
    ids=lambda p: p.name,
)
def test_python_examples(page):
    code = "\n".join(find_code_blocks(page, "python"))
    if "TF_USE_LEGACY_KERAS" in code:  # which must come before any import
        subprocess.run([sys.executable, "-c", code], check=True)
    else:
        exec(code, {"__name__": "example"})
    for body in find_code_blocks(page, "json"):
        request = json.loads(body)
        (answer,) = serve("saved_models/ctr/1", [(request["signature_name"], request["inputs"])])
        assert all(0 < score < 1 for score in answer["probability"])


@pytest.mark.slow
@pytest.mark.parametrize(
    "page", [p for p in PAGES if find_code_blocks(p, "sh")], ids=lambda p: p.name
)
def test_shell_examples(page):
    """`sh` blocks run. `console` blocks need a server, a cluster or the reader's own module."""
    log = fn.read_table("clicks.csv").assign(request_id=range(600))
    Path("logs").mkdir()
    log.to_parquet("logs/0.parquet")
    log[["user_id", "device", "interests"]][:5].to_csv("users.csv", index=False)
    log[["price"]][:9].to_csv("items.csv", index=False)
    assert main(shlex.split("train clicks.csv --label click --out ctr.keras")) == 0
    for line in "".join(find_code_blocks(page, "sh")).splitlines():
        if not line.startswith("python3.14"):  # the README's install commands
            program, *arguments = shlex.split(line, comments=True)
            assert program == "featnet" and main(arguments) == 0, line


def test_ci_runs_the_readmes_test_command():
    lines = "".join(find_code_blocks(ROOT / "README.md", "sh")).splitlines()
    (test_command,) = (line for line in lines if line.endswith("pytest"))
    assert test_command in (ROOT / ".ci" / "run").read_text()


@pytest.mark.parametrize(
    ("script", "flags"),
    [
        ("search_k_f_p.py", "--trials 1 --epochs 1"),
        ("paper_grid.py", "--trials 1 --epochs 1"),
        ("hyperband.py", "--epochs 1"),
    ],
)
def test_each_search_in_the_tuning_directory(script, flags, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "tuning")
    command = f"{script} clicks.csv test.csv --label click --out best.keras {flags}"
    monkeypatch.setattr(sys, "argv", command.split())
    runpy.run_path(str(ROOT / "tuning" / script), run_name="__main__")
    model = keras.models.load_model("best.keras", compile=False)
    assert model.graph.embeddings["category_0"].seen.numpy().any()
