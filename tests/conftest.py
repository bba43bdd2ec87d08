import os

import pytest

import featnet_tf as fn
from tests.helpers.tables import (
    create_ad_log,
    create_edge_case_table,
    create_small_model,
    fit_default_model,
)

# The tests' tensors are small, and each core has a process already.
os.environ.setdefault("TF_NUM_INTRAOP_THREADS", "1")


@pytest.fixture(scope="session")
def table():
    return create_edge_case_table()


@pytest.fixture(scope="session")
def model(table):
    """Trained on the edge case table. Tests must not change it."""
    model = create_small_model(fn.Schema.infer(table, "click"), heads=[2, 1])
    model.fit(table, epochs=3, verbose=0)
    return model


@pytest.fixture(scope="session")
def row(table):
    return table.iloc[[20]]


@pytest.fixture(scope="session")
def clicks():
    return fn.synthetic_clicks(3000)[["user_id", "device", "price", "interests", "click"]]


@pytest.fixture(scope="session")
def schema(clicks):
    return fn.Schema.infer(clicks, "click")


@pytest.fixture(scope="session")
def ad_model():
    """The default model, trained on `create_ad_log`. Tests must not change it."""
    return fit_default_model(create_ad_log(6000)[0])
