"""`recommend` returns what `predict` on the cross join would."""

import numpy as np
import pandas as pd
import pytest

import featnet_tf as fn
from featnet_tf.inference import recommendation

USER, ITEM = ["user_id", "device", "viewed"], ["ad_id", "price"]


@pytest.mark.parametrize("architecture", [fn.FeatNet, fn.DeepFM])
def test_the_best_items_are_those_of_the_cross_join(architecture, monkeypatch):
    monkeypatch.setattr(recommendation, "_BLOCK_PAIRS", 100)
    log = fn.synthetic_clicks(2000, history=5)[[*USER, *ITEM, "click"]]
    model = architecture(fn.Schema.infer(log, "click", history={"viewed": "ad_id"}))
    model.fit(log, epochs=1, verbose=0)
    users, items = (
        log[USER].drop_duplicates("user_id")[:12],
        log[ITEM].drop_duplicates("ad_id")[:30],
    )
    pairs = users.merge(items, how="cross")
    pairs["score"] = model.predict(pairs)
    seen = pairs.iloc[[*range(28), *range(30, 360, 3)]]  # the first user has two items left
    found = model.recommend(users, items, k=4, exclude=seen[["user_id", "ad_id"]].astype(str))
    best = pairs.drop(seen.index).groupby("user_id", sort=False).score.nlargest(4)
    expected = pairs.loc[best.index.get_level_values(1)].reset_index(drop=True)
    assert len(found) == 2 + 11 * 4
    np.testing.assert_allclose(found.score, expected.score, atol=1e-5)
    pd.testing.assert_frame_equal(found[USER], expected[USER])
    np.testing.assert_allclose(model.predict(found), found.score, atol=1e-5)
    with pytest.raises(fn.DataError, match="two columns named 'device'"):
        model.recommend(users, items.assign(device="phone"))
    with pytest.raises(fn.DataError, match="'price' is missing"):
        model.recommend(users, items[["ad_id"]])
