"""For any table, `predict`, a reloaded model, an extended one and the export agree."""

import json

import keras
import numpy as np
import pandas as pd
import pytest

import featnet_tf as fn
from featnet_tf.network import defaults
from tests.helpers.cpp_loader import serve
from tests.helpers.tables import BIG_IDS, EDGE_CASE_STRINGS

NAMES = ["user id", "年龄", "class", "7", "Price", "a/b", "x", "order_", "place", "fields"]
LABELS = ["order", "赞", "a b/c"]
MODELS = [fn.FeatNet, fn.DCNv2, fn.FeatNet]


def draw_table(rng, rows):
    """Return a column of every kind, with missing values, in the order of `NAMES`."""

    def words(count, known=EDGE_CASE_STRINGS):
        return rng.choice(np.array([*known, f"new{rng.integers(9)}"], object), count).tolist()

    def lists(known):
        return [words(rng.integers(5), known) for _ in range(rows)]

    times = pd.to_datetime(rng.integers(10**9, 2 * 10**9, rows), unit="s")
    columns = [
        words(rows),
        lists(EDGE_CASE_STRINGS),
        rng.choice(BIG_IDS, rows).tolist(),
        (rng.standard_cauchy(rows) * 10.0 ** rng.integers(-9, 4)).tolist(),
        times.strftime(str(rng.choice(["%Y-%m-%d %H:%M", "%d/%m/%Y %H:%M"]))).tolist(),
        list(map(rng.choice([str, "|".join]), lists("abc"))),
        rng.normal(size=(rows, rng.integers(2, 5))).tolist(),
        (rng.random(rows) < 0.5).tolist(),
        rng.integers(1, 4, rows).tolist(),
        lists("pq"),
    ]
    return [pd.Series(x, dtype=object).where(rng.random(rows) > 0.1, None) for x in columns]


def to_matrix(scores):
    return np.stack(list(scores.values()) if isinstance(scores, dict) else [scores], axis=1)


@pytest.mark.filterwarnings("ignore::featnet_tf.DataWarning")
@pytest.mark.parametrize("seed", range(3))
def test_every_way_to_score_a_table_agrees(seed, tmp_path, monkeypatch):
    rng = np.random.default_rng(seed)
    item, history, *_, position, _ = names = rng.permutation(NAMES).tolist()
    table = pd.DataFrame(dict(zip(names, draw_table(rng, 300), strict=True)))
    table.loc[200:, item] = table[item][200:].str.upper()
    labels = LABELS[: 3 - seed] if seed < 2 else LABELS[0]
    options = {"history": {history: item}, "position": position if seed else None}
    for label in LABELS[: 3 - seed]:
        table[label] = rng.choice([0, 1, 1, None if seed < 2 else 0], 300)
    schema = fn.Schema.infer(table[:200], labels, sampling_rate=0.3 if seed == 2 else 1, **options)
    assert {"timestamp", "history", "list", "vector"} <= {x.kind for x in schema.columns}
    monkeypatch.setattr(defaults, "is_large_table", lambda rows, _: seed == 1 and rows < 30)
    model = MODELS[seed](schema, embedding_dim=4, hidden_units=[8], learning_rate=0.01, l2=1e-3)
    model.fit(table[:200], epochs=2, verbose=0)
    expected = to_matrix(model.predict(table))
    assert expected.std(axis=0).min() > 1e-3

    grown = model.extend(table[200:])
    assert len(grown.schema[item].vocabulary) > len(schema[item].vocabulary)
    grown.save(tmp_path / "ctr.keras")
    loaded = keras.models.load_model(tmp_path / "ctr.keras")
    monkeypatch.setattr(defaults, "get_compile_threshold", lambda *_: 250)
    for scorer, count in ((model, 1), (grown, 100), (loaded, 300)):
        rows = rng.permutation(300)[:count]
        shuffled = table.loc[rows, rng.permutation(table.columns)]
        scores = scorer.predict(shuffled, batch_size=int(rng.integers(7, 99)), verbose=0)
        np.testing.assert_allclose(to_matrix(scores), expected[rows], atol=1e-5)

    shared = [history, names[4], *[item] * (seed == 1)]
    loaded.export(tmp_path / "1", shared=shared)
    one_user = table.assign(**{name: [table[name].dropna().iloc[0]] * 300 for name in shared})
    requests = (
        ("serving_default", fn.serving.requests.create_request_arrays(model, table[::-1])),
        ("rank", fn.serving.requests.create_request_arrays(model, one_user, shared)),
        (
            "serving_default",
            json.loads((tmp_path / "1/assets.extra/request.json").read_bytes())["inputs"],
        ),
    )
    *answers, to_sample = serve(tmp_path / "1", requests)
    outputs = labels if seed < 2 else ["probability"]
    served, ranked = (np.stack([x[y] for y in outputs], 1) for x in answers)
    assert set(to_sample) == set(outputs)
    np.testing.assert_allclose(served[::-1], expected, atol=1e-5)
    np.testing.assert_allclose(ranked, to_matrix(model.predict(one_user)), atol=1e-5)
