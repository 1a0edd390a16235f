"""From CSV files, Parquet files and data frames to features. Arrow does all parsing."""

from fastopt.support.extras import needs_extra

with needs_extra("cli", "tables"):
    import pyarrow  # noqa: F401
