"""The loaders of public data sets, on synthetic files of the published layouts."""

import gzip
import tarfile
import zipfile

import keras
import pandas as pd
import pytest

import featnet_tf as fn

MOVIELENS = {
    "users.dat": "1::F::25::10::01234\n2::M::56::0::98107-2117\n",
    "movies.dat": '7::"Été": A Tale (Un conte) (1996)::Drama|War\n9::2010 (1984) ::Sci-Fi\n',
    "ratings.dat": "2::7::4::978300760\n1::7::3::978300761\n1::9::2::978300762\n",
}
CRITEO = [
    ["1", "5", "", "-1", *["0"] * 10, "12345e67", "00001234", *[""] * 24],
    ["0", *[""] * 13, "00000042", "", *["abcdef01"] * 24],
]


def create_zip(directory, files):
    with zipfile.ZipFile(directory / "ml-1m.zip", "w") as archive:
        for name, text in files.items():
            archive.writestr(f"ml-1m/{name}", text.encode("latin-1"))
    return directory / "ml-1m.zip"


def test_movielens_from_its_zip_its_directory_or_the_download(tmp_path, monkeypatch):
    archive = create_zip(tmp_path, MOVIELENS)
    table = fn.load_movielens(archive)
    assert table.to_dict("list") == {
        "label": [1, 0],
        "user_id": [2, 1],
        "movie_id": [7, 9],
        "age": [56, 25],
        "gender": ["M", "F"],
        "occupation": [0, 10],
        "zip_code": ["98107-2117", "01234"],
        "release_year": [1996, 1984],
        "genres": ["Drama|War", "Sci-Fi"],
        "title": ['"Été": A Tale (Un conte) (1996)', "2010 (1984) "],
    }
    monkeypatch.setattr(keras.utils, "get_file", lambda **_: str(archive))
    zipfile.ZipFile(archive).extractall(tmp_path)
    for source in (None, tmp_path, tmp_path / "ml-1m"):
        pd.testing.assert_frame_equal(fn.load_movielens(source), table)


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"ratings.dat": MOVIELENS["ratings.dat"]}, "has no users.dat"),
        (MOVIELENS | {"ratings.dat": "1,7,4,978300760\n"}, "ratings.dat.*not laid out"),
        (MOVIELENS | {"ratings.dat": "5::7::4::978300760\n"}, "user_id 5 has ratings"),
    ],
)
def test_a_broken_movielens_is_refused(tmp_path, files, message):
    with pytest.raises(fn.DataError, match=message):
        fn.load_movielens(create_zip(tmp_path, files))


def test_criteo_from_each_form_keeps_ids_as_text(tmp_path):
    lines = "".join("\t".join(row) + "\n" for row in CRITEO * 50)
    (tmp_path / "train.txt").write_text(lines)
    (tmp_path / "test.txt").write_text(lines[2:])
    (tmp_path / "day_0.gz").write_bytes(gzip.compress(lines.encode()))
    with tarfile.open(tmp_path / "dac.tar.gz", "w:gz") as archive:
        for name in ("test.txt", "train.txt"):
            archive.add(tmp_path / name, name)
    table = fn.load_criteo(tmp_path / "train.txt")
    assert table.shape == (100, 40) and table.C1[:2].tolist() == ["12345e67", "00000042"]
    assert table.loc[0, ["label", "I1", "I3", "C2"]].tolist() == [1, 5, -1, "00001234"]
    assert table.loc[0, ["I2", "C26"]].isna().all()
    for name in ("day_0.gz", "dac.tar.gz"):
        pd.testing.assert_frame_equal(fn.load_criteo(tmp_path / name, rows=7), table[:7])
    with pytest.raises(fn.DataError, match="not laid out"):
        fn.load_criteo(tmp_path / "test.txt")
    (tmp_path / "cut.gz").write_bytes((tmp_path / "day_0.gz").read_bytes()[:60])
    with pytest.raises(fn.DataError, match="Download it again"):
        fn.load_criteo(tmp_path / "cut.gz")


def test_a_split_uses_each_row_once_and_follows_its_seed(clicks):
    parts = fn.split_table(clicks, (3, 1))
    assert [len(part) for part in parts] == [2250, 750]
    pd.testing.assert_frame_equal(pd.concat(parts).sort_index(), clicks)
    assert parts[1].index.equals(fn.split_table(clicks, (3, 1))[1].index)
    assert not parts[1].index.equals(fn.split_table(clicks, (3, 1), seed=1)[1].index)


def test_criteo_is_read_from_parquet(tmp_path):
    (tmp_path / "train.txt").write_text("".join("\t".join(row) + "\n" for row in CRITEO))
    table = fn.load_criteo(tmp_path / "train.txt")
    (day := tmp_path / "day=2015-02-15").mkdir()
    table.add_prefix("feature_").to_parquet(day / "part-0.parquet")
    pd.testing.assert_frame_equal(fn.load_criteo(day), table)
    pd.testing.assert_frame_equal(fn.load_criteo(day / "part-0.parquet", rows=1), table[:1])


def test_a_failed_download_names_the_path_argument(monkeypatch):
    def fail(**_):
        raise Exception("URL fetch failure")

    monkeypatch.setattr(keras.utils, "get_file", fail)
    with pytest.raises(fn.DataError, match="`path=`"):
        fn.load_movielens()
