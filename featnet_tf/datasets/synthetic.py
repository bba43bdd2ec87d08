"""A synthetic click log whose true structure is known."""

import numpy as np
import pandas as pd

from featnet_tf.utils import validation

_USERS, _ADS, _TASTES, _BRANDS = 600, 300, 2, 60
_DEVICES = np.array(["phone", "tablet", "desktop"])
_TOPICS = np.array(["art", "cars", "food", "games", "music", "news", "sport", "travel"])


def synthetic_clicks(
    rows: int = 50_000, *, noise_columns: int = 2, history: int = 0, seed: int = 0
) -> pd.DataFrame:
    """Generate a raw click log with the label `click`, a quarter of it positive.

    A click depends on `user_id`, `ad_id`, `price` (heavy-tailed, with missing values), `image` (a
    vector), `is_weekend`, and three planted interactions: `user_id` with `ad_id`, `device` with
    `hour`, and `interests` (a list) with `topic`. `request_id` and the `noise_*` columns carry no
    signal.

    Args:
        rows: How many rows to draw.
        noise_columns: How many `noise_*` columns to add, categories and numbers in turn.
        history: Adds `viewed`, a list of up to this many ads. An ad that is among them, or has the
            same hidden brand as one, is clicked more.
        seed: Seeds the rows. Every seed draws from the same users and ads.

    Examples:
        >>> synthetic_clicks(100, noise_columns=0).shape
        (100, 11)
    """
    rows = validation.validate_integer("rows", rows)
    world = np.random.default_rng(2027)
    user_bias, ad_bias = world.normal(0, 0.6, _USERS), world.normal(0, 0.6, _ADS)
    user_taste, ad_style = (world.normal(0, 0.8, (n, _TASTES)) for n in (_USERS, _ADS))
    ad_topic = world.integers(len(_TOPICS), size=_ADS)

    rng = np.random.default_rng(seed)
    user, ad = ((n * rng.random(rows) ** 2).astype(np.int64) for n in (_USERS, _ADS))
    device, hour = rng.integers(len(_DEVICES), size=rows), rng.integers(24, size=rows)
    is_weekend = rng.random(rows) < 2 / 7
    log_price = rng.normal(0, 1.2, rows)
    likes = rng.random((rows, len(_TOPICS))) < 0.25
    image = rng.normal(size=(rows, 4)).round(3)
    logit = (
        -2.2
        + user_bias[user]
        + ad_bias[ad]
        + 0.4 * is_weekend
        - 0.5 * log_price
        + 0.5 * (image[:, 0] - image[:, 1])
        + (user_taste[user] * ad_style[ad]).sum(axis=1)
        + np.cos(2 * np.pi * (hour / 24 + device / len(_DEVICES)))
        + 1.5 * likes[np.arange(rows), ad_topic[ad]]
    )
    extra = {}
    if history:
        viewed = (_ADS * rng.random((rows, history)) ** 2).astype(np.int64)
        is_kept = np.arange(history) < rng.integers(history + 1, size=(rows, 1))
        logit += 2 * (is_kept & (viewed % _BRANDS == ad[:, None] % _BRANDS)).any(axis=1) - 0.5
        names = np.char.add("ad", viewed.astype(str))
        extra["viewed"] = [row[kept].tolist() for row, kept in zip(names, is_kept, strict=True)]
    log = {
        "request_id": rng.permutation(rows) + seed * 10**9,
        "user_id": 10_000 + user,
        "ad_id": np.char.add("ad", ad.astype(str)),
        "topic": _TOPICS[ad_topic[ad]],
        "device": _DEVICES[device],
        "hour": hour,
        "is_weekend": is_weekend,
        "price": np.where(rng.random(rows) < 0.05, np.nan, (20 * np.exp(log_price)).round(2)),
        "interests": [_TOPICS[liked].tolist() for liked in likes],
        "image": image.tolist(),
        **extra,
        "click": (rng.logistic(size=rows) < logit).astype(np.int64),
    }
    for index in range(noise_columns):
        log[f"noise_{index}"] = (
            rng.normal(size=rows).round(3)
            if index % 2
            else np.char.add("n", rng.integers(30, size=rows).astype(str))
        )
    return pd.DataFrame(log)
