"""Tables and small models that several test files share."""

import numpy as np
import pandas as pd

import featnet_tf as fn

EDGE_CASE_STRINGS = [
    "",
    "NA",
    "[UNK]",
    "东京",
    "a\nb",
    "a\0",
    " a",
    "a",
    "3",
    "003",
    "1e3",
    "3.10",
    "3.1",
]
BIG_IDS = [2**24, 2**24 + 1, 2**53, 2**53 + 1, 2**63 - 1]
SMALL = {"subsets": 2, "heads": 2, "embedding_dim": 8, "hidden_units": (32,)}


def create_small_model(schema, **settings):
    return fn.FeatNet(schema, **SMALL | settings)


def prune(model, *columns):
    strengths = model.parts.subsets.strengths
    strengths.assign(np.where(np.isin(model.encoder.fields, columns), -1, strengths.numpy()))


def create_edge_case_table(rows=1200, seed=0):
    """Every kind of column, holding the values that break other libraries."""
    rng = np.random.default_rng(seed)
    shop = rng.integers(1, 7, rows)
    price = np.exp(rng.normal(0, 3, rows)) - 1
    price[:8] = [np.nan, np.inf, -np.inf, 1e300, -1e300, 3e38, -3e38, np.nan]
    vectors = rng.normal(size=(rows, 3)).tolist()
    vectors[:4] = [None, [np.nan, 1.0, np.inf], [1e300, -1e300, 0.0], []]
    tags = [rng.choice(EDGE_CASE_STRINGS[1:], rng.integers(4)).tolist() for _ in range(rows)]
    tags[0] = None
    return pd.DataFrame(
        {
            "shop_id": shop,
            "big_id": rng.choice(BIG_IDS, rows),
            "word": rng.choice(np.array(EDGE_CASE_STRINGS, object), rows),
            "member": rng.random(rows) < 0.5,
            "price": price,
            "vector": vectors,
            "tags": tags,
            "genres": ["|".join(rng.choice(list("xyz"), rng.integers(4))) for _ in tags],
            "click": (rng.random(rows) < shop / 8).astype(int),
        }
    )


def repeat_with_values(row, **columns):
    """Repeat the one-row table `row`, with the given columns' values in turn."""
    (count,) = set(map(len, columns.values()))
    columns = {
        name: values if isinstance(values, pd.Series) else pd.Series(values, dtype=object)
        for name, values in columns.items()
    }
    return pd.concat([row] * count, ignore_index=True).assign(**columns)


def groups(scores):
    """Number the distinct scores in order of appearance: [0, 0, 1] if only the last differs."""
    first_alike = (np.abs(scores[:, None] - scores) <= 2e-7).argmax(axis=1)
    return pd.factorize(first_alike)[0].tolist()


def create_ad_log(row_count, seed=0, bias=-1.0, user_count=100):
    """A synthetic log. Its true click probability is the second return value."""
    effects, rng = np.random.default_rng(99).normal(size=(2, 5000)), np.random.default_rng(seed)
    users, ads = rng.integers(user_count, size=row_count), rng.integers(40, size=row_count)
    price, device = rng.lognormal(2, 1, row_count), rng.choice(["phone", "tablet"], row_count)
    logits = bias + 0.7 * effects[0, users] + effects[1, ads] - 0.5 * (np.log(price) - 2)
    rates = 1 / (1 + np.exp(-logits))
    columns = {"user_id": users, "ad_id": ads, "price": price, "device": device}
    return pd.DataFrame(columns | {"click": (rng.random(row_count) < rates).astype(int)}), rates


def fit_default_model(rows, label="click", **schema_options):
    model = fn.FeatNet(fn.Schema.infer(rows, label, **schema_options))
    model.fit(rows, verbose=0)
    return model
