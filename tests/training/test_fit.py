"""`fit` and `evaluate` behave as Keras users expect."""

import keras
import numpy as np
import pytest
import tensorflow as tf

import featnet_tf as fn
from featnet_tf.input_pipeline.reading import encode_table
from featnet_tf.metrics import calibration
from featnet_tf.metrics.exact import compute_auc
from featnet_tf.network import defaults
from featnet_tf.training.buckets import assign_buckets
from featnet_tf.training.holdout import split_holdout
from tests.helpers.tables import create_small_model


def fit_model(schema, *data, seed=0, **options):
    model = create_small_model(schema, seed=seed)
    model.fit(*data, **{"epochs": 1, "verbose": 0} | options)
    return model


def to_tf_dataset(table):
    columns = {name: table[name].tolist() for name in table}
    columns["interests"] = tf.ragged.constant(columns["interests"], tf.string)
    return tf.data.Dataset.from_tensor_slices(columns)


def test_it_learns_the_planted_interactions():
    columns = ["device", "hour", "topic", "interests", "click"]
    train, test = fn.synthetic_clicks(20_000)[columns], fn.synthetic_clicks(5000, seed=1)
    model = fn.FeatNet(fn.Schema.infer(train, "click"))
    model.fit(train, epochs=6, verbose=0)
    # The same rows, with one side of each interaction shuffled, keep only the main effects.
    parted = test.assign(device=test.device.values[::-1], topic=test.topic.values[::-1])
    whole, apart = (model.evaluate(rows, return_dict=True)["auc"] for rows in (test, parted))
    assert whole > 0.63 and apart < 0.56


@pytest.mark.parametrize("start", [(-4, -2), (-1, 2)])
def test_noise_is_pruned_and_planted_fields_stay_wherever_p_starts(start):
    train = fn.synthetic_clicks(20_000, noise_columns=6)
    schema = fn.Schema.infer(train, "click", ignore=["user_id", "ad_id", "interests", "topic"])
    model = create_small_model(schema, threshold_range=start)
    model.fit(train, epochs=8, batch_size=128, verbose=0)
    # On this cut of the log, `is_weekend` earns only about what a field costs.
    pruned = set(model.pruned_fields) - {"is_weekend"}
    assert len(pruned) >= 4 and all(name.startswith("noise_") for name in pruned)


def test_the_seed_fixes_the_model_and_y_may_be_separate(schema, clicks):
    first = fit_model(schema, clicks).predict(clicks)
    again = fit_model(schema, clicks.drop(columns="click"), clicks.click * 2 - 1).predict(clicks)
    np.testing.assert_array_equal(first, again)
    assert np.abs(first - fit_model(schema, clicks, seed=1).predict(clicks)).max() > 0.01


def test_with_epochs_it_runs_that_many_on_all_rows(clicks):
    table = clicks[:301].assign(user_id=range(301))
    model = create_small_model(fn.Schema.infer(table, "click", categorical="user_id", min_count=1))
    history = model.fit(table, epochs=3, batch_size=100, verbose=0).history
    assert list(history) == ["loss"] and len(history["loss"]) == 3
    assert int(model.optimizer.iterations) == 3 * 4
    assert model.graph.embeddings["category_0"].seen.numpy()[1:302].all()


def test_without_epochs_it_stops_and_keeps_the_best(schema, clicks, capsys):
    model = create_small_model(schema)
    losses = model.fit(clicks[:1000], validation_data=clicks[1000:]).history["val_logloss"]
    assert np.argmin(losses) + 1 < len(losses) < defaults.MAX_EPOCHS
    assert model.evaluate(clicks[1000:], return_dict=True)["logloss"] == min(losses)
    assert "val_auc" in capsys.readouterr().out


def test_without_validation_data_it_holds_out_a_seeded_stratified_fraction(schema, clicks, capsys):
    model = create_small_model(schema)
    assert "val_auc" in model.fit(clicks, verbose=2).history
    rows = encode_table(model.encoder, clicks, weights=np.arange(3000))
    [(train, valid)], [(_, again)] = (split_holdout(assign_buckets(rows, 4, 0, True)) for _ in "12")
    assert f"Holding out {len(valid)} rows" in capsys.readouterr().out
    assert len(valid) == pytest.approx(3000 * 26 / 256, abs=2)  # 26 of the 256 buckets
    assert sorted([*train.weights, *valid.weights]) == list(range(3000))
    assert valid.labels.mean() == pytest.approx(rows.labels.mean(), abs=1 / 300)
    np.testing.assert_array_equal(valid.weights, again.weights)


def test_with_few_positives_it_trains_a_fixed_length_and_says_so(schema, clicks):
    with pytest.warns(UserWarning, match="Too few positives"):
        history = create_small_model(schema).fit(clicks[:60], verbose=0).history
    assert len(history["loss"]) == defaults.EPOCHS_WITHOUT_VALIDATION and "val_auc" not in history


def test_validation_split_takes_the_last_rows(schema, clicks):
    model = fit_model(schema, clicks, validation_split=0.2, epochs=2, validation_freq=2)
    expected = model.evaluate(clicks[2400:], return_dict=True)["auc"]
    assert model.history.history["val_auc"] == [expected]


def test_class_weight_and_sample_weight(schema, clicks):
    by_class = fit_model(schema, clicks, epochs=4, class_weight={0: 1, 1: 5}).predict(clicks)
    by_row = fit_model(schema, clicks, epochs=4, sample_weight=1 + 4 * clicks.click).predict(clicks)
    np.testing.assert_array_equal(by_class, by_row)
    assert by_class.mean() > clicks.click.mean() + 0.1


def test_the_unit_of_the_weights_changes_nothing(schema, clicks):
    weights = 1.0 + clicks.index % 3
    whole, tiny = (fit_model(schema, clicks, sample_weight=weights * x) for x in (1, 2**-12))
    np.testing.assert_array_equal(whole.predict(clicks), tiny.predict(clicks))
    assert whole.evaluate(clicks, sample_weight=weights * 0 + 8) == whole.evaluate(clicks)


def test_callbacks_see_the_weights_that_were_validated(schema, clicks, tmp_path):
    path, valid = tmp_path / "best.keras", (clicks[2000:], clicks.click[2000:])
    callbacks = [
        keras.callbacks.ModelCheckpoint(path, monitor="val_auc", mode="max", save_best_only=True),
        keras.callbacks.EarlyStopping("val_auc", min_delta=1, patience=2, mode="max"),
        keras.callbacks.LearningRateScheduler(lambda epoch: 0.002),
    ]
    model = fit_model(schema, clicks[:2000], epochs=9, validation_data=valid, callbacks=callbacks)
    history = model.history.history
    assert history["learning_rate"] == pytest.approx([0.002] * 3)
    saved = keras.models.load_model(path).evaluate(*valid, return_dict=True)
    assert saved["auc"] == max(history["val_auc"])


def test_the_final_weights_are_the_moving_average(schema, clicks):
    model, steps = create_small_model(schema), []
    kernel = model.get_layer("mlp_0").kernel
    spy = keras.callbacks.LambdaCallback(
        on_train_batch_end=lambda *_, **__: steps.append(kernel.numpy())
    )
    model.fit(clicks, epochs=2, callbacks=[spy], verbose=0)
    average = 0
    for step, value in enumerate(steps):
        average += (value - average) * 9 / (step + 9)
    np.testing.assert_allclose(kernel.numpy(), average, atol=1e-6)


def test_normalization_is_fitted_to_the_final_weights(model, table):
    norm = model.get_layer("mlp_0_norm")
    probe = keras.Model(model.input, model.get_layer("mlp_0").output)
    values = probe(model.encoder.from_table(table)).numpy()
    np.testing.assert_allclose(norm.moving_mean.numpy(), values.mean(axis=0), atol=1e-3)
    np.testing.assert_allclose(norm.moving_variance.numpy(), values.var(axis=0), rtol=1e-2)


@pytest.mark.parametrize("rows", [300, 3000])
def test_the_mean_score_on_the_training_rows_is_their_rate(schema, clicks, rows):
    table = clicks[:rows]
    model = create_small_model(schema, statistics=False)  # which would include these rows' labels
    model.fit(table, epochs=2, verbose=0)
    scores = model.predict(table)
    assert scores.mean() == pytest.approx(table.click.mean(), rel=0.003)


def test_an_interrupt_leaves_the_best_weights(schema, clicks):
    def raise_keyboard_interrupt(step, logs):
        if int(model.optimizer.iterations) == 30:
            raise KeyboardInterrupt

    model = create_small_model(schema)
    stop = keras.callbacks.LambdaCallback(on_train_batch_end=raise_keyboard_interrupt)
    with pytest.raises(KeyboardInterrupt):
        model.fit(clicks, validation_data=clicks, callbacks=[stop], verbose=0)
    assert [model.evaluate(clicks)[-1]] == model.history.history["val_logloss"]


def test_default_training_is_unchanged_by_an_explicit_compile(schema, clicks):
    model = create_small_model(schema)
    model.compile(
        "adam", "binary_crossentropy", metrics=["accuracy", keras.metrics.AUC(name="auc")]
    )
    model.fit(clicks, epochs=1, verbose=0)
    np.testing.assert_allclose(
        model.predict(clicks), fit_model(schema, clicks).predict(clicks), 1e-5
    )
    logs = model.evaluate(clicks, return_dict=True)
    assert set(logs) == {"loss", "accuracy", "compiled_auc", "auc", "logloss", *calibration.NAMES}
    assert logs["accuracy"] == pytest.approx(((model.predict(clicks) > 0.5) == clicks.click).mean())


@pytest.mark.slow
def test_xla_and_mixed_precision(schema, clicks):
    clicks = clicks.assign(click=clicks.price > clicks.price.median())
    keras.config.set_dtype_policy("mixed_float16")
    try:
        model = create_small_model(schema)
    finally:
        keras.config.set_dtype_policy("float32")
    model.compile(jit_compile=True)
    model.fit(clicks, epochs=3, verbose=0)
    compiled = model.predict(clicks[:777])
    assert compute_auc(clicks.click[:777].to_numpy(), compiled) > 0.98
    model.compile(jit_compile=False)
    np.testing.assert_allclose(compiled, model.predict(clicks[:777]), atol=5e-3)


def test_a_dataset_trains_as_the_same_rows_in_memory_do(clicks):
    # Without the list, whose padding differs between the two and so shifts the random draws.
    schema = fn.Schema.infer(clicks, "click", ignore="interests")
    dataset = to_tf_dataset(clicks).batch(100).map(lambda rows: (rows, rows["click"]))
    streamed, in_memory = (create_small_model(schema, statistics=False) for _ in range(2))
    streamed.fit(dataset, epochs=2, validation_data=dataset, verbose=0)
    in_memory.fit(clicks, epochs=2, batch_size=100, shuffle=False, verbose=0)
    assert streamed.history.history["val_auc"][-1] == streamed.evaluate(dataset)[-2]
    np.testing.assert_allclose(streamed.predict(dataset), streamed.predict(clicks), atol=1e-6)
    np.testing.assert_allclose(streamed.predict(clicks), in_memory.predict(clicks), atol=1e-5)


@pytest.mark.parametrize(
    ("change", "options", "steps"),
    [
        (lambda rows: rows, {"batch_size": 500}, 12),
        (lambda rows: rows.filter(lambda row: True).batch(500), {}, 12),
        (lambda rows: rows.repeat().batch(500), {"steps_per_epoch": 4}, 8),
        (lambda rows: rows.batch(500), {"validation_split": 0.5, "batch_size": 500}, 6),
    ],
)
def test_shapes_of_dataset(schema, clicks, change, options, steps):
    ended, dataset = [], change(to_tf_dataset(clicks))
    counter = keras.callbacks.LambdaCallback(on_train_batch_end=lambda *_, **__: ended.append(1))
    model = fit_model(schema, dataset, epochs=2, callbacks=[counter], **options)
    assert len(ended) == steps
    np.testing.assert_allclose(model.predict(dataset, steps=1)[:9], model.predict(clicks[:9]), 1e-5)


def test_a_bad_value_late_in_a_dataset_raises_the_same_error(schema, clicks, monkeypatch):
    monkeypatch.setattr(defaults, "CALIBRATION_ROWS", 500)
    with pytest.raises(fn.DataError, match=r"'click' must be 0/1.* has 7"):
        fit_model(schema, to_tf_dataset(clicks.assign(click=[0, 1] * 1499 + [0, 7])).batch(500))
    with pytest.raises(fn.DataError, match="one class only"):
        fit_model(schema, to_tf_dataset(clicks.assign(click=0)).batch(500))


def test_invalid_arguments_are_rejected_before_training(schema, clicks):
    model, endless = create_small_model(schema), to_tf_dataset(clicks).repeat().batch(8)
    for options, message in [
        ({"x": clicks.drop(columns="click")}, "'click' is missing.*`y`"),
        ({"x": clicks, "y": [0, 1]}, "Expected 3,000 values for 'click'.*Received 2"),
        ({"x": clicks[clicks.click == 0]}, "one class only.*training row"),
        ({"x": clicks, "validation_data": clicks[clicks.click == 1]}, "every validation row"),
        ({"x": clicks, "sample_weight": -clicks.click - 1}, "`sample_weight` has -"),
        ({"x": clicks, "class_weight": {2: 1.0}}, "class_weight"),
        ({"x": clicks, "epochs": -1}, "epochs"),
        ({"x": endless}, "is infinite"),
        ({"x": endless, "epochs": 1}, "steps_per_epoch"),
    ]:
        with pytest.raises(ValueError, match=message):
            model.fit(**options)
    assert int(model.optimizer.iterations) == 0


def test_evaluate_is_exact(model, table):
    table = table.iloc[np.arange(400) % 300]  # with ties
    weights = np.random.default_rng(0).random(400)
    scores, positive = model.predict(table).astype(float), table.click.to_numpy() == 1
    wins = (1 + np.sign(scores[positive, None] - scores[~positive])) / 2
    auc = np.average(wins, weights=np.outer(weights[positive], weights[~positive]))
    logloss = -np.average(np.log(np.where(positive, scores, 1 - scores)), weights=weights)
    logs = model.evaluate(table, sample_weight=weights, return_dict=True)
    assert (logs["auc"], logs["logloss"]) == pytest.approx((auc, logloss), abs=1e-7)
    assert compute_auc(np.array([0, 1, 0, 1]), np.array([1e-9, 2e-9, 3e-9, 4e-9])) == 0.75


@pytest.mark.parametrize(
    ("preset", "subsets", "heads"), [("movielens", 5, [4]), ("wechat", 10, [2, 2])]
)
def test_presets_are_the_papers_architectures(schema, preset, subsets, heads):
    model = fn.FeatNet.from_preset(preset, schema)
    filters = [layer for layer in model.layers if isinstance(layer, fn.layers.FourierFilter)]
    assert [layer.heads for layer in filters] == heads
    assert filters[-1].output.shape == (None, subsets, 4, 16)
    assert [model.get_layer(f"mlp_{index}").units for index in range(3)] == [512, 128, 64]
