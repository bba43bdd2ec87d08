"""One module per `featnet` command, each with a `run` function. `featnet_cli` parses arguments."""
