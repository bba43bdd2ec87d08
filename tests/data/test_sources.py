"""Tables in every supported container, file format and directory layout."""

import lzma

import keras
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import tensorflow as tf

import featnet_tf as fn
from featnet_tf.data.writing import write_chunks
from tests.helpers.tables import create_small_model

TABLE = pd.DataFrame({"ad": ["a", "b", "c"], "price": [1.5, 2.25, 3.5], "click": [0, 1, 0]})
CSV = TABLE.to_csv(index=False)


class Batches(keras.utils.PyDataset):
    def __init__(self, rows):
        super().__init__()
        self.rows = rows

    def __len__(self):
        return len(self.rows) // 100

    def __getitem__(self, index):
        return self.rows[100 * index : 100 * (index + 1)]


@pytest.fixture(scope="module")
def trained(schema, clicks):
    model = create_small_model(schema)
    model.fit(clicks[:500], epochs=2, batch_size=100, shuffle=False, verbose=0)
    return model


@pytest.mark.parametrize(
    "convert",
    [pa.table, pl.from_pandas, Batches, lambda rows: (Batches(rows)[i] for i in range(30))],
    ids=["arrow", "polars", "PyDataset", "generator"],
)
def test_each_container_infers_and_predicts_as_a_dataframe(trained, schema, clicks, convert):
    assert fn.Schema.infer(convert(clicks), "click") == schema
    np.testing.assert_allclose(trained.predict(convert(clicks)), trained.predict(clicks), atol=1e-6)


def test_a_generator_trains_for_several_epochs_as_a_pydataset_does(schema, clicks):
    batches, scores = Batches(clicks[:500]), []
    for x in (batches, (batches[index] for index in range(5))):
        model = create_small_model(schema)
        model.fit(x, epochs=2, verbose=0)
        assert int(model.optimizer.iterations) == 10
        scores.append(model.predict(clicks))
    np.testing.assert_array_equal(*scores)


def test_a_series_or_a_dict_is_one_row(trained, clicks):
    for row in (clicks.iloc[7], clicks.iloc[7].to_dict()):
        np.testing.assert_array_equal(trained.predict(row), trained.predict(clicks[7:8]))


def test_sparse_lists_in_a_dataset(trained, clicks):
    columns = clicks[:50].to_dict("list")
    columns["interests"] = tf.ragged.constant(columns["interests"], tf.string).to_sparse()
    dataset = tf.data.Dataset.from_tensor_slices(columns).batch(20)
    np.testing.assert_allclose(trained.predict(dataset), trained.predict(clicks[:50]), atol=1e-6)


@pytest.mark.parametrize(
    ("name", "write", "options"),
    [
        ("log.feather", TABLE.to_feather, {}),
        ("part-00000", TABLE.to_parquet, {}),
        ("LOG.PARQUET", TABLE.to_parquet, {}),
        ("LOG.CSV.GZ", lambda path: TABLE.to_csv(path, index=False, compression="gzip"), {}),
        ("log.csv.xz", lambda path: path.write_bytes(lzma.compress(CSV.encode())), {}),
        ("report.xlsx.csv", lambda path: path.write_text(CSV), {}),
        ("log.txt", lambda path: path.write_text(CSV.replace(",", " ")), {}),
        ("log.txt", lambda path: path.write_text(CSV.replace(",", "\1")), {"delimiter": "\1"}),
    ],
)
def test_each_file_format_gives_the_same_table(tmp_path, name, write, options):
    write(tmp_path / name)
    assert fn.read_table(tmp_path / name, **options).to_dict("list") == TABLE.to_dict("list")


def test_a_tfrecord_shard_name_is_recognized(tmp_path):
    example = tf.train.Example()
    example.features.feature["a"].int64_list.value.append(7)
    with tf.io.TFRecordWriter(str(path := tmp_path / "train.tfrecord-00000-of-00008")) as writer:
        writer.write(example.SerializeToString())
    assert fn.read_table(path).a.tolist() == [7]


def test_an_unsupported_format_is_named(tmp_path):
    (tmp_path / "log.txt").write_text("1 0:13:1 1:20:9.17\n0 0:16:1 1:20:5.74\n")
    np.savez(tmp_path / "log.npz", a=[1])
    for name, message in (("log.txt", "libffm"), ("log.npz", "NumPy")):
        with pytest.raises(fn.DataError, match=message):
            fn.read_table(tmp_path / name)


@pytest.mark.parametrize("name", ["s.tsv", "s.jsonl", "s.feather", "s.PARQUET", "s.csv.xz"])
def test_scores_are_written_in_the_format_of_the_name(tmp_path, name):
    assert write_chunks([TABLE[:2], TABLE[2:]], tmp_path / name, key_count=1) == 3
    assert fn.read_table(tmp_path / name).to_dict("list") == TABLE.to_dict("list")
    assert name != "s.tsv" or (tmp_path / name).read_text().startswith("ad\tprice")
    with pytest.raises(ValueError, match="Expected an output in"):
        write_chunks([TABLE], tmp_path / "s.xlsx", key_count=1)


def test_a_directory_and_a_glob_give_the_same_rows(tmp_path):
    root, outside = tmp_path / "log", tmp_path / "outside"
    for directory in (root / "day=1", root / "_temporary/0", outside):
        directory.mkdir(parents=True)
        (directory / "part.csv").write_text(CSV)
    (root / "day=2").symlink_to(outside)
    (root / "day=1/empty.csv").touch()
    TABLE.assign(new=7).to_csv(outside / "part.csv", index=False)
    for path in (root, root / "**/*.csv", root / "day=*"):
        table = fn.read_table(path)
        assert table.day.tolist() == [*"111222"] and table.new.count() == 3
    (root / "_delta_log").mkdir()
    for path in (root, root / "day=1/*.csv"):
        with pytest.raises(fn.DataError, match="Delta table"):
            fn.read_table(path)


def test_labels_are_validated_across_files(trained, clicks, tmp_path):
    clicks[:100].to_parquet(tmp_path / "a.parquet")
    clicks[:100].assign(click=2 * clicks.click - 1).to_parquet(tmp_path / "b.parquet")
    for call in (trained.evaluate, lambda path: fn.Schema.infer(path, "click")):
        with pytest.raises(fn.DataError, match=r"b\.parquet.*has -1"):
            call(tmp_path)
