"""A path gives what the same rows in a DataFrame give, read a chunk at a time."""

import gc
import json
import tracemalloc

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf

import featnet_tf as fn
from featnet_cli import main
from featnet_tf.data import data_file
from featnet_tf.input_pipeline import disk_cache, file_dataset
from featnet_tf.input_pipeline.factory import open_dataset
from featnet_tf.input_pipeline.in_memory import InMemoryDataset
from featnet_tf.schema.inference import streaming
from featnet_tf.training import buckets
from featnet_tf.training.plan import plan_training
from tests.helpers.tables import create_small_model


@pytest.fixture(autouse=True)
def limit_memory(monkeypatch):
    monkeypatch.setattr(data_file, "CHUNK_ROWS", 400)
    monkeypatch.setattr(streaming, "SAMPLE_CELLS", 6000)
    monkeypatch.setattr(file_dataset, "MAX_IN_MEMORY_BYTES", 1000)
    monkeypatch.setattr(disk_cache, "WINDOW_BYTES", 10_000)


@pytest.fixture(scope="module")
def rows(clicks):
    keys = [f"{index:05}" for index in range(len(clicks))]
    return clicks.assign(interests=clicks.interests.str.join("|"), key=keys)


@pytest.fixture(scope="module")
def trained(rows):
    model = create_small_model(fn.Schema.infer(rows, "click"))
    model.fit(rows, epochs=2, verbose=0)
    return model


def write_examples(table, path):
    with tf.io.TFRecordWriter(str(path)) as writer:
        for row in table.to_dict("records"):
            serialize_example = tf.train.Example()
            for name, value in row.items():
                feature = serialize_example.features.feature[name]
                if isinstance(value, str):
                    feature.bytes_list.value.append(value.encode())
                elif isinstance(value, int):
                    feature.int64_list.value.append(value)
                elif value == value:
                    feature.float_list.value.append(value)
            writer.write(serialize_example.SerializeToString())


WRITERS = {
    "parquet": lambda table, path: table.to_parquet(path, row_group_size=700),
    "csv.gz": lambda table, path: table.to_csv(path, index=False),
    "tsv": lambda table, path: table.to_csv(path, index=False, sep="\t"),
    "jsonl": lambda table, path: table.to_json(path, orient="records", lines=True),
    "tfrecord": write_examples,
}


def write_log(table, directory, suffix="parquet"):
    directory.mkdir(exist_ok=True)
    (directory / "_SUCCESS").touch()
    for index, part in enumerate((table[:1100], table[1100:1107], table[1107:])):
        WRITERS[suffix](part, directory / f"part-{index}.{suffix}")
    return directory


@pytest.mark.parametrize("suffix", WRITERS)
def test_each_format_is_inferred_and_scored_as_in_memory(trained, rows, tmp_path, suffix):
    directory = write_log(rows, tmp_path / "log", suffix)
    schema, expected = fn.Schema.infer(directory, "click"), trained.schema
    assert (schema.rows, schema.positive_rate) == (3000, pytest.approx(expected.positive_rate))
    for column in expected.columns:
        assert type(schema[column.name]) is type(column)
        assert column.name == "price" or schema[column.name] == column
    assert np.median(schema["price"].knots) == pytest.approx(
        np.median(expected["price"].knots), rel=0.15
    )
    scored = trained.predict(f"{directory}/*.{suffix}", keep="key")
    assert scored.key.tolist() in (rows.key.tolist(), rows.key.str.encode("ascii").tolist())
    np.testing.assert_allclose(scored.probability, trained.predict(rows), atol=1e-6)
    np.testing.assert_allclose(trained.predict(directory), scored.probability, atol=1e-6)
    on_disk, in_memory = (trained.evaluate(x, group="device") for x in (directory, rows))
    assert on_disk == pytest.approx(in_memory, abs=1e-6)


def test_the_full_pass_finds_values_that_the_sample_lacks(tmp_path, monkeypatch):
    monkeypatch.setattr(streaming, "SAMPLE_CELLS", 600)
    index = np.arange(20_000)
    table = pd.DataFrame(
        {
            "request_id": index,
            "user_id": index % 10_000,
            "flag": np.isin(index, [7, 9]),
            "outcome": np.where(index == 15_000, "tap", "skip"),
        }
    )
    table.to_parquet(tmp_path / "log.parquet")
    schema = fn.Schema.infer(tmp_path / "log.parquet", "outcome", positive="tap")
    assert [column.kind for column in schema.columns] == ["ignored", "category", "category"]
    assert len(schema["user_id"].vocabulary) == 10_000 and schema.positive_rate == 1 / 20_000


def test_a_cap_keeps_the_most_frequent(rows, tmp_path):
    frequent = tuple(map(str, rows.user_id.value_counts().index[:2]))
    for table in (rows, write_log(rows, tmp_path / "log")):
        assert fn.Schema.infer(table, "click", max_vocabulary=2)["user_id"].vocabulary == frequent


def test_files_that_differ_in_type_and_order_keep_their_ids(tmp_path):
    (tmp_path / "day=1").mkdir()
    (tmp_path / "day=2").mkdir()
    (tmp_path / "day=1/a.csv").write_text("id,x\n9007199254740993,1\n")
    (tmp_path / "day=2/a.csv").write_text("X,id\n2,0.5\n")
    assert fn.read_table(tmp_path).to_dict("list") == {
        "id": [2**53 + 1, 0.5],
        "x": [1, 2],
        "day": ["1", "2"],
    }
    (tmp_path / "day=2/b.csv").write_text("id,y\n1,2\n")
    with pytest.raises(fn.DataError, match=r"'x' is missing.*b\.csv differs"):
        fn.read_table(tmp_path)
    with pytest.raises(FileNotFoundError, match="no data file"):
        fn.read_table(tmp_path / "*.parquet")


def test_an_error_names_the_file_and_row_of_a_bad_value(trained, rows, tmp_path):
    directory = write_log(rows.assign(click=[0, 1] * 1499 + [0, 7]), tmp_path / "log")
    for call in (lambda x: fn.Schema.infer(x, "click"), trained.evaluate):
        with pytest.raises(fn.DataError, match=r"part-2.* first 1,600 rows: .* has 7 in row 293"):
            call(directory)


def create_plan(model, path, fraction=0, epochs=None):
    return plan_training(
        model.encoder, open_dataset(model.encoder, path), None, fraction, epochs, 0
    )


def test_an_epoch_of_a_sorted_log_is_shuffled_and_uses_every_row(tmp_path):
    table = pd.DataFrame({"row": range(3000), "click": np.arange(3000) >= 2000})
    model = create_small_model(fn.Schema.infer(table, "click", categorical="row", min_count=1))
    plan = create_plan(model, write_log(table, tmp_path / "log"))
    assert isinstance(plan.train, disk_cache.DiskCachedDataset) and len(
        plan.valid
    ) == pytest.approx(3000 * 26 / 256, abs=2)
    first, second = (
        list(plan.train.iterate_epoch(200, np.random.default_rng(i))) for i in range(2)
    )
    assert all(0.2 < batch.labels.mean() < 0.47 for batch in first)
    assert len({len(batch) for batch in first}) == 1
    used, again, held = (
        InMemoryDataset.concatenate(x).inputs["category_0"].ravel()
        for x in (first, second, list(plan.valid.iterate_batches(77)))
    )
    assert len({*used, *held}) == 3000 and not {*used} & {*held} and (used != again).mean() > 0.9


def test_validation_split_takes_a_logs_last_rows(trained, rows, tmp_path):
    plan = create_plan(trained, write_log(rows, tmp_path / "log"), fraction=0.25, epochs=1)
    assert trained.evaluate(plan.valid) == pytest.approx(trained.evaluate(rows[2250:]), abs=1e-6)


def test_a_sorted_log_on_disk_trains_to_the_true_rates(tmp_path):
    rates = np.array([0.1, 0.5, 0.9])
    ads = np.arange(3000) % 3
    table = pd.DataFrame({"ad_id": ads, "click": np.arange(3000) < 3000 * rates[ads]})
    ordered, errors = table.sort_values("click", kind="stable"), []
    for x, shuffle in (write_log(ordered, tmp_path / "log"), True), (ordered, False):
        model = create_small_model(fn.Schema.infer(table, "click"), statistics=False, l2=0)
        model.fit(x, epochs=5, shuffle=shuffle, verbose=0)
        errors.append(np.abs(model.predict({"ad_id": [0, 1, 2]}) - rates).max())
    assert errors[0] < 0.02 < errors[1]  # the second shows that unshuffled rows would fail


def test_a_small_file_trains_exactly_as_its_rows_do(trained, rows, tmp_path, monkeypatch):
    monkeypatch.setattr(file_dataset, "MAX_IN_MEMORY_BYTES", 10**6)
    model = create_small_model(trained.schema)
    model.fit(write_log(rows, tmp_path / "log", "tsv"), epochs=2, verbose=0)
    np.testing.assert_array_equal(model.predict(rows), trained.predict(rows))


def test_memory_is_independent_of_the_row_count(tmp_path, monkeypatch):
    monkeypatch.setattr(data_file, "CHUNK_ROWS", 4000)
    monkeypatch.setattr(disk_cache, "WINDOW_BYTES", 200_000)
    monkeypatch.setattr(buckets, "_SAMPLE_ROWS", 4000)
    ids = np.random.default_rng(0).integers(50, size=(160_000, 12))
    table = pd.DataFrame(ids).add_suffix("_id").assign(click=ids[:, 0] % 2)
    model, traced = create_small_model(fn.Schema.infer(table[:999], "click")), []
    for count in (400, 16_000, 160_000):
        table[:count].to_parquet(path := tmp_path / "log.parquet")
        tracemalloc.start()
        fn.Schema.infer(path, "click")
        train = create_plan(model, path, epochs=1).train
        gc.collect()
        held = tracemalloc.get_traced_memory()[0]
        assert sum(map(len, train.iterate_epoch(500, np.random.default_rng(0)))) == count
        traced.append((held, tracemalloc.get_traced_memory()[1]))
        tracemalloc.stop()
    held, peak = np.subtract(traced[2], traced[1]) / 144_000  # encoded, a row is 48 bytes
    assert held < 4
    assert peak < 12  # one more chunk in flight, as the threads happen to run, adds 3


def test_search_and_explain_take_a_path(trained, rows, tmp_path):
    directory = write_log(rows, tmp_path / "log")
    result = fn.tune(trained.schema, directory, max_trials=1, epochs=1, model="mlp", verbose=False)
    assert result.model.evaluate(rows)[-2] > 0.55
    on_disk, in_memory = (fn.explain(trained, x).calibration for x in (directory, rows))
    pd.testing.assert_frame_equal(on_disk, in_memory, atol=1e-5)


def test_predict_writes_keys_that_no_spreadsheet_runs(trained, rows, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    keys = ["=1+1", "@a", "-3.5", 'a,"b"', "NA", *rows.key[5:]]
    write_log(rows.assign(key=keys), tmp_path / "log", "csv.gz")
    trained.save("ctr.keras")
    for out, expected in (("s.parquet", keys), ("s.csv.gz", ["'=1+1", "'@a", *keys[2:]])):
        assert main(f"predict ctr.keras log --keep key --out {out}".split()) == 0
        written = fn.read_table(out)
        assert written.key.tolist() == expected
        np.testing.assert_allclose(written.probability.astype(float), trained.predict(rows), 1e-5)
    assert main(["predict", "ctr.keras", "log", "--out", "log/part-0.csv.gz"]) == 1


def test_a_key_that_appears_late_in_json_lines_is_a_column_throughout(tmp_path):
    records = [{"a": 1}] * 900 + [{"a": 2, "b": "x"}]
    (tmp_path / "log.jsonl").write_text("\n".join(map(json.dumps, records)))
    columns = list(fn.Log(tmp_path / "log.jsonl").map(lambda chunk: list(chunk), title=""))
    assert columns == [["a", "b"]] * 3
