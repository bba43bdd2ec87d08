"""Search with one of KerasTuner's own tuners, Hyperband.

python tuning/hyperband.py train.csv valid.csv --label click --out best.keras
"""

import tempfile

import keras_tuner
from common import read_arguments

import featnet_tf as fn

options, schema, train, valid = read_arguments(__doc__)
with tempfile.TemporaryDirectory() as checkpoints:
    tuner = keras_tuner.Hyperband(
        fn.HyperModel(schema),
        keras_tuner.Objective("val_logloss", "min"),
        max_epochs=options.epochs or 9,
        seed=1,
        directory=checkpoints,
    )
    tuner.search(train, validation_data=valid, verbose=2)
    tuner.get_best_models()[0].save(options.out)
print("Best:", tuner.get_best_hyperparameters()[0].values)
