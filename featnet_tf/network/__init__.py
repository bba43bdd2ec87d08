"""The functional graph of a model, its building blocks and its frozen form."""
