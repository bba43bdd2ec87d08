"""Search FeatNet's K, F and the start range of P, and nothing else.

python tuning/search_k_f_p.py train.csv valid.csv --label click --out best.keras
"""

from common import read_arguments

import featnet_tf as fn

options, schema, train, valid = read_arguments(__doc__, trials=10)
default = fn.FeatNet(schema).settings
result = fn.tune(
    schema,
    train,
    valid,
    space={name: default[name] for name in ("weight_range", "learning_rate", "l2")},
    max_trials=options.trials,
    directory=options.directory,
    epochs=options.epochs,
)
print(result)
result.model.save(options.out)
