"""Draw trials from the paper's own grid, on the paper's architecture, and compare them by AUC.

python tuning/paper_grid.py train.csv valid.csv --label click --out best.keras
"""

from common import read_arguments

import featnet_tf as fn

options, schema, train, valid = read_arguments(__doc__, trials=30)
result = fn.tune(
    schema,
    train,
    valid,
    preset="paper",
    objective="auc",
    max_trials=options.trials,
    directory=options.directory,
    epochs=options.epochs,
)
print(result)
result.model.save(options.out)
