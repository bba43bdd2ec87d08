"""The SavedModel's signatures, run by TensorFlow's C++ loader."""

import gc
import json
import sys
from functools import partial

import numpy as np
import pytest
import tensorflow as tf

import featnet_tf as fn
from featnet_tf.serving import input_names, rest_body, scorer
from featnet_tf.serving.requests import create_request_arrays, to_examples
from tests.helpers.cpp_loader import read_signatures, run_job, serve
from tests.helpers.tables import create_small_model, prune

NAN, INF = float("nan"), float("inf")
REQUEST = {
    "shop_id": ["3", "3.0", "003", "", "99"],
    "big_id": [str(2**53), str(2**53 + 1), "", "1", str(2**24 + 1)],
    "word": ["", "东京", "a\nb", "[UNK]", "3.10"],
    "member": ["true", "False", "1", "", "maybe"],
    "price": [1.5, NAN, INF, -3e38, 0.0],
    "vector": [[0.1, 0.2, 0.3], [NAN] * 3, [INF, 0, -INF], [1e30, 0, 0], [0, 0, 0]],
    "tags": [["a", "NA"], ["", ""], ["3.0", ""], ["", "a"], ["new", "东京"]],
    "genres": ["x|y", "", "z", "x||new", "y|y|x"],
}


SHARED = ["shop_id", "price", "tags", "member"]
ONE_USER = REQUEST | {name: REQUEST[name][:1] for name in SHARED}


def assert_close(actual, expected, tolerance=1e-5):
    assert not isinstance(actual, str), actual
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance)


def serialize_example(**features):
    """An Example typed as the REST API types it: by the JSON values, not by the model."""
    record = tf.train.Example()
    for name, values in features.items():
        feature = record.features.feature[name]
        for value in values if isinstance(values, list) else [values]:
            kind = {str: feature.bytes_list, float: feature.float_list}.get(type(value))
            kind = feature.int64_list if kind is None else kind
            kind.value.append(value.encode() if isinstance(value, str) else value)
    return record.SerializeToString()


@pytest.fixture(scope="module")
def exported(model, tmp_path_factory):
    directory = tmp_path_factory.mktemp("export") / "ctr" / "1"
    model.export(directory, shared=SHARED)
    return directory


def assert_signatures_match_predict(model, table, directory):
    whole = create_request_arrays(model, table)
    repeated = REQUEST | {name: ONE_USER[name] * 5 for name in SHARED}
    one_word = REQUEST | {"word": ["a"], "vector": [[1, 2, 3]]}
    default, hostile, regress, classify, ranked, unshared = serve(
        directory,
        [
            ("serving_default", whole),
            ("serving_default", REQUEST),
            ("regress", {"inputs": to_examples(whole)}),
            ("classify", {"inputs": to_examples(whole)}),
            ("rank", ONE_USER),
            ("rank", one_word),
        ],
    )
    expected = model.predict(table)
    assert expected.std() > 0.01
    assert_close(default["probability"], expected)
    assert_close(hostile["probability"], model.predict(REQUEST))
    assert_close(regress["outputs"], expected)
    assert_close(classify["scores"], np.stack([1 - expected, expected], axis=1))
    assert_close(ranked["probability"], model.predict(repeated))
    assert ranked["order"].tolist() == np.argsort(-ranked["probability"], kind="stable").tolist()
    each = one_word | {name: one_word[name] * 5 for name in ("word", "vector")}
    assert_close(unshared["probability"], model.predict(each))


def test_every_signature_matches_predict(model, table, exported):
    assert_signatures_match_predict(model, table, exported)


@pytest.mark.parametrize(
    ("build", "pruned", "shared", "precompute"),
    [
        (create_small_model, ["word", "price", "genres"], SHARED, False),
        (
            lambda schema: create_small_model(schema, hidden_units=(), subsets=1, l2=0),
            ["big_id"],
            [],
            True,
        ),
        (
            lambda schema: create_small_model(schema, heads=[1, 2], embedding_dim=5),
            ["word"],
            [],
            True,
        ),
        (partial(create_small_model, cross_rank=4, pruning=0), ["tags", "word"], SHARED, True),
        (partial(create_small_model, crosses=0, pruning=0, rescale=False), ["word"], SHARED, True),
        (partial(create_small_model, heads=[]), [], SHARED, True),
        (fn.MLP, [], SHARED, True),
        (fn.DeepFM, [], SHARED, True),
        (fn.XDeepFM, [], [], True),
        (fn.AutoInt, [], SHARED, True),
    ],
)
def test_every_frozen_form_matches_predict(
    model, table, tmp_path, monkeypatch, build, pruned, shared, precompute
):
    monkeypatch.setattr(scorer, "MAX_PRECOMPUTED_IDS", 1000 * precompute)
    model = build(model.schema)
    model.fit(table[table.shop_id != 6], epochs=3, verbose=0)
    if pruned:
        prune(model, *pruned)
    model.export(tmp_path / "1", shared=shared)
    assert_signatures_match_predict(model, table, tmp_path / "1")


def test_examples_may_leave_features_out_and_type_them_freely(model, exported):
    big = 2**53 + 1
    rows = [
        {},
        {"shop_id": 3, "big_id": big, "price": 2, "member": 1, "tags": [3], "other": "x"},
        {"shop_id": 3.0, "word": 3.1, "price": "2.5", "vector": [1, 2, 3], "genres": ["x", "y"]},
        {"shop_id": NAN, "price": INF, "tags": ["NA"] * 99 + ["a"] * 300, "genres": "x|y"},
    ]
    records = [serialize_example(**row) for row in rows]
    rows[2]["genres"] = "x|y"
    table = {name: [row.get(name) for row in rows] for name in REQUEST}
    calls = [("regress", {"inputs": batch}) for batch in (records, records[:1])]
    together, alone = serve(exported, calls)
    assert_close(together["outputs"], model.predict(table))
    assert_close(alone["outputs"], model.predict(table)[:1])


def test_edge_case_requests_get_scores(model, exported):
    single = {name: values[:1] for name, values in REQUEST.items()}
    requests = [single | {"tags": [[]]}, single | {"tags": [["NA"] * 9999 + ["a"] * 300]}]
    empty = {name: np.array(values, object)[:0] for name, values in REQUEST.items()}
    calls = [("serving_default", request) for request in requests] + [("rank", single)]
    calls += [("serving_default", empty), ("rank", empty), ("classify", {"inputs": []})]
    calls += [("rank", empty | {name: single[name] for name in SHARED})]
    answers = serve(exported, calls)
    for request, answer in zip([*requests, single], answers[:3], strict=True):
        assert_close(answer["probability"], model.predict(request))
    assert not [answer for answer in answers if isinstance(answer, str)]
    assert [{len(x) for x in answer.values()} for answer in answers[3:]] == [{0}] * 4, answers


def test_bad_requests_get_an_error_that_says_why(exported):
    cases = [
        ("serving_default", REQUEST | {"word": ["a"]}, "must have one length"),
        ("serving_default", ONE_USER, "must have one length"),
        ("serving_default", REQUEST | {"vector": [[1.0]] * 5}, "expected shape"),
        ("serving_default", REQUEST | {"word": "a"}, ""),
        ("serving_default", REQUEST | {"price": [[1.0, 2.0]] * 5}, ""),
        ("serving_default", REQUEST | {"tags": ["a"] * 5}, ""),
        ("rank", ONE_USER | {"word": ["a", "b"]}, "one length, or length 1"),
        (
            "regress",
            {"inputs": [serialize_example(word=["a", "b"])]},
            "1 value(s) or none:] [word]",
        ),
        ("regress", {"inputs": [serialize_example(vector=[1.0])]}, "3 value(s) or none:] [vector]"),
        ("regress", {"inputs": [serialize_example(big_id=2.0**25)]}, "merges ids"),
        ("classify", {"inputs": [b"\x0a\xffnot a record"]}, ""),
    ]
    answers = serve(exported, [case[:2] for case in cases])
    for (_, request, message), answer in zip(cases, answers, strict=True):
        assert isinstance(answer, str) and message in answer, (request, answer)


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_eight_threads_get_the_scores_of_one(exported):
    calls = [("serving_default", REQUEST), ("rank", ONE_USER), ("regress", {"inputs": [b""]})]
    count, largest_gap, _ = run_job(
        "soak", [(exported, *call) for call in calls], seconds=3, threads=8
    )
    assert count >= 72 and largest_gap < 1e-6


def test_the_signatures_and_their_description(exported):
    signatures = read_signatures(exported)
    inputs = {
        name: (tf.as_dtype(info.dtype).name, tf.TensorShape(info.tensor_shape).as_list())
        for name, info in signatures["serving_default"].inputs.items()
    }
    assert inputs == {
        **dict.fromkeys(["shop_id", "big_id", "word", "member", "genres"], ("string", [None])),
        "price": ("float32", [None]),
        "vector": ("float32", [None, 3]),
        "tags": ("string", [None, None]),
    }
    listed = json.loads((exported / "assets.extra" / "inputs.json").read_bytes())["inputs"]
    assert {entry["name"]: (entry["dtype"], entry["shape"]) for entry in listed} == inputs
    for name, outputs in [("regress", {"outputs"}), ("classify", {"classes", "scores"})]:
        signature = signatures[name]
        assert (set(signature.inputs), set(signature.outputs)) == ({"inputs"}, outputs)
        assert signature.method_name == f"tensorflow/serving/{name}"
    assert b"_XlaMustCompile\x12\x02(\x01" not in (exported / "saved_model.pb").read_bytes()


def test_in_python_a_signature_outlives_the_loaded_model(model, table, exported):
    signature = tf.saved_model.load(str(exported)).signatures["serving_default"]
    gc.collect()
    assert_close(
        signature(**fn.serving.request_tensors(model, table))["probability"], model.predict(table)
    )


def test_rest_bodies(model, table, exported):
    rows = table[:6].assign(word="a", price=np.nan)
    bodies = [rest_body(model, rows), rest_body(model, rows, "rank", ["word", "price"])]
    assert "null" not in bodies[0]
    default, rank = map(json.loads, bodies)
    assert rank["inputs"]["word"] == ["a"]
    examples = json.loads(rest_body(model, rows, "regress"))["examples"]
    calls = [(body["signature_name"], body["inputs"]) for body in (default, rank)]
    *answers, regress = serve(
        exported, [*calls, ("regress", {"inputs": [serialize_example(**row) for row in examples]})]
    )
    for scores in (answers[0]["probability"], answers[1]["probability"], regress["outputs"]):
        assert_close(scores, model.predict(rows))
    with pytest.raises(fn.DataError, match="'shop_id' is listed as shared"):
        rest_body(model, rows, "rank", ["shop_id"])


def test_any_column_name_exports(tmp_path):
    names = [
        "user id",
        "user_id",
        "User_ID",
        "C1",
        "年龄",
        "城市",
        "class",
        "self",
        "_x",
        "101",
        "a:b",
    ]
    rng = np.random.default_rng(0)
    table = {name: rng.choice(list("abc"), 200).tolist() for name in names}
    labels = rng.integers(2, size=200)
    model = create_small_model(fn.Schema.infer(table | {"click": labels}, "click"))
    model.fit(table, labels, epochs=2, verbose=0)
    model.export(tmp_path / "1")
    served = input_names(model.schema)
    assert (served["user_id"], served["C1"]) == ("user_id", "C1")
    by_column = serialize_example(**{name: table[name][0] for name in names})
    default, regress = serve(
        tmp_path / "1",
        [
            ("serving_default", {served[name]: table[name] for name in names}),
            ("regress", {"inputs": [by_column]}),
        ],
    )
    assert_close(default["probability"], model.predict(table))
    assert_close(regress["outputs"], model.predict(table)[:1])


def test_tables_are_stored_once_or_smaller_and_not_at_all_if_pruned(tmp_path):
    ids = np.arange(40_000) % 20_000
    table = {"user_id": ids, "shop_id": ids % 7, "click": ids % 2}
    model = create_small_model(fn.Schema.infer(table, "click"), embedding_dim=16, statistics=False)
    model.fit(table, epochs=1, batch_size=2000, verbose=0)

    def compute_size_ratio(**options):
        model.export(tmp_path / "1", **options)
        size = sum(path.stat().st_size for path in (tmp_path / "1" / "variables").iterdir())
        return size / (20_000 * 16 * 4)

    assert 1 < compute_size_ratio() < 1.03
    for bits, fraction, tolerance in [(16, 0.53, 1e-3), (8, 1 / 3, 1e-2)]:
        assert compute_size_ratio(embedding_bits=bits) < fraction
        (answer,) = serve(
            tmp_path / "1", [("serving_default", create_request_arrays(model, table))]
        )
        assert_close(answer["probability"], model.predict(table), tolerance)
    prune(model, "user_id")
    assert compute_size_ratio() < 0.03


def test_a_request_context_merges_with_each_example(exported):
    context, item = {"shop_id": 3, "word": "a"}, {"word": "东京", "price": 2.0}
    records = [
        serialize_example(**context) + serialize_example(**item),
        serialize_example(**context | item),
        serialize_example(**item),
    ]
    (answer,) = serve(exported, [("regress", {"inputs": records})])
    assert answer["outputs"][0] == pytest.approx(answer["outputs"][1], abs=1e-6)
    assert abs(answer["outputs"][0] - answer["outputs"][2]) > 1e-3


def test_empty_lists_and_unparsable_numbers_are_scored_as_missing(model, exported):
    single = {name: values[:1] for name, values in REQUEST.items()}
    calls = [("serving_default", single | {"tags": [], "vector": x}) for x in ([], [[]])]
    calls += [("rank", REQUEST | {"tags": []}), ("serving_default", dict.fromkeys(REQUEST, ()))]
    calls += [("regress", {"inputs": [serialize_example(price="cheap"), serialize_example()]})]
    *missing, ranked, empty, regress = serve(exported, calls)
    for answer in missing:
        assert_close(
            answer["probability"], model.predict(single | {"tags": [None], "vector": [None]})
        )
    assert_close(ranked["probability"], model.predict(REQUEST | {"tags": [None] * 5}))
    assert_close(empty["probability"], [])
    assert_close(*regress["outputs"])
