"""Size limits. A table that exceeds one is rejected before any long computation."""

FIELDS = 5_000
LIST_ITEMS = 100_000
CELL_BYTES = 1 << 20
VOCABULARY = 100_000_000
