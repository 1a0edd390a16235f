"""How large a table may be. Up to these, time and memory grow no faster than the table."""

MOST_COLUMNS = 100_000
MOST_ROW_BYTES = 1 << 24  # of a row of a text file, and of a cell of any other table
MOST_TEXTS = 5_000_000  # distinct values, over all text columns that become features
MOST_CLASSES = 1000
