"""`read_table` changes no value, and names the line that it cannot read."""

import gzip
import io
import json
import zipfile

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet
import pytest
import tensorflow as tf

import featnet_tf as fn

CLEAN = "shop,price,click\nZoë,1.5,0\nb,,1\n"
BODY = CLEAN.partition("\n")[2]


def create_zip(**members):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for name, text in members.items():
            archive.writestr(zipfile.ZipInfo(name), text, zipfile.ZIP_DEFLATED)  # with no date
    return buffer.getvalue()


@pytest.fixture
def read(tmp_path):
    def read(content, name="table.csv", **options):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return fn.read_table(tmp_path / name, **options)

    return read


@pytest.mark.parametrize(
    "value",
    ["00123", "12345e67", "NA", "3.10", "1e3", "+5", "0x1f", "18446744073709551617", " 5", "nan"],
)
def test_text_that_a_number_would_change_stays_text(read, value):
    assert read(f"x,y\n{value},1\n7,2\n").x.tolist() == [value, "7"]


def test_numbers_become_numbers_and_ids_stay_exact_beside_a_gap(read):
    table = read(f"a,b,c\n{2**53 + 1},0.1,1\n,1e-05,2\n5,3.0,3\n")
    assert table.a.tolist() == [2**53 + 1, pd.NA, 5]
    assert table.b.tolist() == [0.1, 1e-5, 3.0]
    assert table.c.dtype == np.int64


def test_floats_of_any_size_written_by_pandas_read_as_the_same_floats(read):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"x": rng.normal(size=500) * 10.0 ** rng.integers(-20, 15, 500)})
    pd.testing.assert_frame_equal(read(table.to_csv(index=False)), table, check_exact=True)


@pytest.mark.parametrize(
    ("content", "options"),
    [
        (CLEAN.replace(",", "\t"), {}),
        (CLEAN.replace(",", "|"), {}),
        (CLEAN.replace(",", ";").replace(".", ","), {}),
        (CLEAN.replace("\n", "\r\n"), {}),
        (CLEAN.replace("\n", "\n\n"), {}),
        (CLEAN.replace(",price,", ", price ,"), {}),
        (CLEAN.replace(",", ", "), {}),
        (CLEAN + "  \n", {}),
        ("\ufeff" + CLEAN, {}),
        (CLEAN.encode("cp1252"), {"encoding": "cp1252"}),
        (CLEAN.encode("utf-16"), {"encoding": "utf-16"}),
        (gzip.compress(CLEAN.encode(), mtime=0), {"name": "table.csv.gz"}),
        (create_zip(**{"log/a.csv": CLEAN, "__MACOSX/log/._a.csv": "x"}), {"name": "table.zip"}),
        ("Report\n" + CLEAN, {}),
        ('Report,,\n"made\nby hand",,\n,,\n\n' + CLEAN, {}),
        ("Report, May\r\n\r\n" + CLEAN.replace(",", "\t"), {}),
        (BODY, {"columns": ["shop", "price", "click"]}),
        ("\ufeff" + BODY.replace(",", ", "), {"columns": ["shop", "price", "click"]}),
        (CLEAN, {"columns": ["shop", "price", "click"]}),
    ],
)
def test_other_ways_to_save_a_file(read, content, options):
    pd.testing.assert_frame_equal(read(content, **options), read(CLEAN))


def test_lists_in_the_cells_are_not_taken_for_columns(read):
    cells = ["a|b|c|d|e"] * 3 + ["f", "g|h"]
    assert read("x,y\n" + "".join(f"1,{cell}\n" for cell in cells)).y.tolist() == cells
    assert read("y\n" + "".join(f"{cell}\n" for cell in cells)).y.tolist() == cells


def test_json_lines_and_tfrecord_give_the_schema_of_the_same_table(read, tmp_path):
    rows = [
        {"a_id": 2**62 + 1, "click": 1, "code": "00123", "price": 1.5, "tags": ["x", "y"]},
        {"click": 0, "code": "2020-01-01", "price": 2.25, "tags": ["x"]},
    ] * 2
    table = pd.DataFrame(rows, dtype=object)
    with tf.io.TFRecordWriter(str(tmp_path / "table.tfrecord")) as writer:
        for row in rows:
            serialize_example = tf.train.Example()
            for name, cell in row.items():
                values = cell if isinstance(cell, list) else [cell]
                kind = {int: "int64_list", float: "float_list", str: "bytes_list"}[type(values[0])]
                stored = getattr(serialize_example.features.feature[name], kind).value
                stored.extend(x.encode() if isinstance(x, str) else x for x in values)
            writer.write(serialize_example.SerializeToString())
    expected = fn.Schema.infer(table, "click")
    assert expected["a_id"].vocabulary == ("", str(2**62 + 1))
    for found in (
        read("\r\n".join(map(json.dumps, rows)), "table.jsonl"),
        fn.read_table(tmp_path / "table.tfrecord"),
    ):
        assert fn.Schema.infer(found, "click") == expected


def test_a_saved_index_is_no_feature(read, tmp_path):
    table = pd.concat([read(CLEAN)] * 20).fillna(2.5)
    for found in (read(table.to_csv()), pd.read_csv(tmp_path / "table.csv")):
        assert [x.name for x in fn.Schema.infer(found, "click").features] == ["shop", "price"]


def test_no_row_is_lost(read):
    assert len(read("x\n1\n\n2\n")) == 3
    assert len(read("x,y\n1,2\n,\n")) == 2
    assert read('x,y\n"a\nb",2\n').x.tolist() == ["a\nb"]


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        (CLEAN + "c,1\n", {}, "line 4: 2 cells for 3 columns"),
        (CLEAN + "c,1,0,9\n", {}, "line 4: 4 cells"),
        (CLEAN + 'c,1,"0\nd,2,1\n', {}, "line 4.*double quotes"),
        ("Report\n\n" + CLEAN + "c,1\n", {}, "line 6: 2 cells"),
        ("shop,price\n" + BODY, {}, "line 2: 3 cells for 2 columns"),
        ("1,,,2\n" * 2, {}, "no header.*--columns"),
        (BODY, {"columns": ["shop", "price"]}, "line 1: 3 cells for 2 columns"),
        ('{"a": 1}\n\n{"a": \n', {"name": "table.jsonl"}, "line 3.*JSON object"),
        (create_zip(a=CLEAN, b=CLEAN), {"name": "table.zip"}, "holds 'a', 'b'"),
        (CLEAN, {"name": "table.zip"}, "not a valid zip"),
        (CLEAN, {"name": "table.tfrecord"}, "not a valid TFRecord"),
        (CLEAN.encode("cp1252"), {}, "not utf-8 text.*encoding"),
        (CLEAN, {"encoding": "klingon"}, "klingon"),
        ("", {}, "is empty"),
        (CLEAN, {"name": "table.parquet"}, "cannot be read"),
        (CLEAN, {"name": "table.xlsx"}, "Save it as CSV"),
    ],
)
def test_errors(read, content, options, message):
    with pytest.raises(fn.DataError, match=message):
        read(content, **options)


def test_parquet_integers_do_not_pass_through_a_float(tmp_path):
    big = 2**53 + 1
    columns = {"a_id": [big, None, big], "b": [[big, None], [big], None], "click": [0, 1, 1]}
    pyarrow.parquet.write_table(pa.table(columns), tmp_path / "table.parquet")
    schema = fn.Schema.infer(fn.read_table(tmp_path / "table.parquet"), "click")
    assert schema["a_id"].vocabulary == schema["b"].vocabulary == (str(big),)


def test_a_table_can_be_edited_and_columns_may_be_an_index(tmp_path):
    (tmp_path / "bare.csv").write_text("1,0.5\n2,1.5\n")
    table = fn.read_table(tmp_path / "bare.csv", columns=pd.Index(["a", "b"]))
    table.loc[0, "b"] = 9.5
    assert table.to_dict("list") == {"a": [1, 2], "b": [9.5, 1.5]}
