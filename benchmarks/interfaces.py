"""Time `recommend`, `explain_predictions` and served requests with the default model.

    python benchmarks/interfaces.py DIRECTORY USER_COLUMN ...

The other columns describe the item. Served requests are timed beside CatBoost's `predict_proba`.
"""

import statistics
import sys
import tempfile

import catboost
import tensorflow as tf
from runs import load_splits
from timing import seconds

import featnet_tf as fn


def measure_median(call, count):
    call()
    return statistics.median(seconds(call) for _ in range(count))


def time_recommendations(model, rows, user_columns):
    users, items = rows[user_columns][:1000], rows.drop(columns=user_columns)[:2000]

    def predict_cross_join():
        pairs = users.merge(items, how="cross")
        return model.predict(pairs, verbose=0).reshape(len(users), -1).argsort()[:, -10:]

    ours, joined = (
        measure_median(x, 1) for x in (lambda: model.recommend(users, items), predict_cross_join)
    )
    print(f"recommend, 1,000 x 2,000: {ours:.2f} s. predict on the cross join: {joined:.2f} s")


def time_requests(model, train, rows):
    names = [x.name for x in model.schema.features if x.kind != "number"]
    labels, train, raw = (
        train.label,
        *(
            x[list(model.encoder.fields)]
            .astype(dict.fromkeys(names, str))
            .fillna(dict.fromkeys(names, ""))
            for x in (train, rows)
        ),
    )
    peer = catboost.CatBoostClassifier(verbose=False, allow_writing_files=False)
    peer.fit(train, labels, names)
    with tempfile.TemporaryDirectory() as directory:
        served = tf.saved_model.load(str(fn.serving.export_next_version(model, directory)))
    request, signature = (
        fn.serving.request_tensors(model, rows),
        served.signatures["serving_default"],
    )
    calls = lambda: signature(**request), lambda: peer.predict_proba(raw)
    ours, theirs = (1000 * measure_median(call, 200) for call in calls)
    print(f"500 candidates: the export {ours:.2f} ms, CatBoost {theirs:.2f} ms")


if __name__ == "__main__":
    train_rows, valid_rows, test_rows = load_splits(sys.argv[1])
    trained = fn.FeatNet(fn.Schema.infer(train_rows, "label"))
    trained.fit(train_rows, validation_data=valid_rows, verbose=0)
    features = test_rows.drop(columns="label")
    elapsed = seconds(lambda: fn.explain_predictions(trained, features[:100]))
    print(f"explain_predictions, 100 rows: {elapsed:.2f} s")
    elapsed = measure_median(lambda: trained.predict(features[:1]), 50)
    print(f"predict, one row: {1000 * elapsed:.1f} ms")
    time_recommendations(trained, features, sys.argv[2:])
    time_requests(trained, train_rows, features[:500])
