"""The commands that reproduce the paper run, and resume."""

import importlib
from pathlib import Path

import numpy as np
import pytest

import featnet_tf as fn


@pytest.fixture
def paper(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parent.parent / "benchmarks")
    return importlib.import_module("paper")


def write_splits(directory, rows):
    directory.mkdir(exist_ok=True)
    table = rows.rename(columns={"click": "label", "interests": "genres"}).assign(title="a")
    for name, part in zip(("train", "valid", "test"), fn.split_table(table), strict=True):
        part.to_parquet(directory / f"{name}.parquet")
    return str(directory)


def test_an_interrupted_experiment_resumes(paper, clicks, tmp_path, monkeypatch, capsys):
    measure, seeds = paper.runs.train_and_measure, []

    def interrupt_second_run(*args, seed, **options):
        seeds.append(seed)
        if seeds == [0, 1]:
            raise KeyboardInterrupt
        return measure(*args, seed=seed, **options, epochs=1)

    monkeypatch.setattr(paper.runs, "train_and_measure", interrupt_second_run)
    monkeypatch.setitem(paper.TABLES, "table", ["MLP"])
    command = ["table", "--seeds", "2", "--out", str(tmp_path / "runs")]
    data = write_splits(tmp_path / "data", clicks[:500])
    with pytest.raises(KeyboardInterrupt):
        paper.main([*command, data])
    paper.main([*command, data])
    assert seeds == [0, 1, 1] and "| MLP | 0." in capsys.readouterr().out
    paper.main([*command, write_splits(tmp_path / "other", clicks[500:1000]), "--seeds", "1"])
    assert seeds == [0, 1, 1, 0]


def test_an_ablation_keeps_its_part_out_through_training(paper, schema, clicks):
    build, _ = paper.MODELS["the paper's, without the filters but with their MLP"]
    model = build(schema)
    model.fit(clicks, epochs=1, verbose=0)
    np.testing.assert_allclose(fn.explain(model).frequency_response, 1, atol=1e-6)
