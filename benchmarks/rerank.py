"""Measure what ranking with FeatNet changes in the ten films that retrieval recommends.

    python benchmarks/rerank.py DATA

DATA is ml-1m.zip, or a directory of MovieLens's train, valid and test Parquet files.
"""

import os
import sys
import tempfile

os.environ["TF_USE_LEGACY_KERAS"] = "1"

import numpy as np
import pandas as pd
import runs
import tensorflow as tf
import tensorflow_recommenders as tfrs
import tf_keras

import featnet_tf as fn
from featnet_tf.recommenders import export_recommender

USER, ITEM = ["user_id", "age", "gender", "occupation", "zip_code"], ["movie_id", "release_year"]
PAIR = ["user_id", "movie_id"]
CANDIDATES, SHOWN, MAX_EPOCHS = 200, 10, 10


class TwoTowers(tfrs.Model):
    def __init__(self, likes):
        super().__init__()
        self.user, self.movie = (self.tower(likes[name].unique().tolist()) for name in PAIR)
        self.task = tfrs.tasks.Retrieval()

    @staticmethod
    def tower(ids):
        layers = tf_keras.layers
        return tf_keras.Sequential(
            [layers.StringLookup(vocabulary=ids), layers.Embedding(len(ids) + 1, 32)]
        )

    def compute_loss(self, batch, training=False):
        # Without the correction, in-batch negatives would push popular films down.
        vectors = self.user(batch["user_id"]), self.movie(batch["movie_id"])
        return self.task(*vectors, candidate_sampling_probability=batch["share"])


def judge(found, users, train, rated):
    """Score each user's first films that they did not rate in training, against `rated`."""
    pairs = pd.DataFrame({"user_id": users, "movie_id": found.astype(str).tolist()})
    pairs = pairs.explode("movie_id").merge(train[PAIR], how="left", indicator=True)
    shown = pairs[pairs._merge == "left_only"].groupby("user_id").build_head(SHOWN)
    labels = shown.merge(rated, on=PAIR).label
    return {
        "rated": len(labels),
        "liked": labels.mean(),
        "recall": labels.sum() / rated.label.sum(),
    }


def train_retrieval(train, valid, users):
    """Return the index of the epoch with the best recall on `valid`."""
    likes = train.loc[train.label == 1, PAIR]
    shares = likes.movie_id.map(likes.movie_id.value_counts(normalize=True))
    pairs = tf.data.Dataset.from_tensor_slices(likes.assign(share=shares).to_dict("list"))
    towers, ids = TwoTowers(likes), tf.constant(likes.movie_id.unique().tolist())
    towers.compile(tf_keras.optimizers.Adagrad(0.1))

    def make_index():
        return tfrs.layers.factorized_top_k.BruteForce(towers.user).index(towers.movie(ids), ids)

    best = (-1, None)
    for _ in range(MAX_EPOCHS):
        towers.fit(pairs.shuffle(len(likes)).batch(1024), verbose=0)
        found = make_index()(tf.constant(users), k=CANDIDATES)[1].numpy()
        if (recall := judge(found, users, train, valid)["recall"]) < best[0]:
            break
        best = (recall, towers.get_weights())
    towers.set_weights(best[1])
    return make_index()


def main(data):
    tf_keras.utils.set_random_seed(0)
    splits = runs.load_splits(data)
    train, valid, test = (
        x[[*USER, *ITEM, "label"]].astype(dict.fromkeys(PAIR, str)) for x in splits
    )
    people = test.drop_duplicates("user_id")
    users = people.user_id.tolist()
    index = train_retrieval(train, valid, users)
    model = fn.FeatNet(fn.Schema.infer(train, "label"))
    model.fit(train, validation_data=valid, verbose=0)

    with tempfile.TemporaryDirectory() as directory:
        items, sizes = train[ITEM].drop_duplicates(), {"candidates": CANDIDATES, "k": CANDIDATES}
        export_recommender(
            index, items, model, directory, item_id="movie_id", query="user_id", **sizes
        )
        served = tf.saved_model.load(directory)
    request, recommend = fn.serving.request_tensors(model, people), served.signatures
    batches = tf.data.Dataset.from_tensor_slices({name: request[name] for name in USER}).batch(64)
    orders = {
        "Retrieval alone": index(request["user_id"], k=CANDIDATES)[1].numpy(),
        "Ranked by FeatNet": np.vstack(
            [recommend["serving_default"](**x)["items"] for x in batches]
        ),
    }
    results = {title: judge(found, users, train, test) for title, found in orders.items()}
    runs.print_table(
        ["Order", "Test ratings among them", "Of those, liked", f"Recall@{SHOWN}"],
        [
            [title, f"{x['rated']:,}", f"{x['liked']:.1%}", f"{x['recall']:.3f}"]
            for title, x in results.items()
        ],
    )


if __name__ == "__main__":
    main(sys.argv[1])
