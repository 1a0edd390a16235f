"""From CSV and Parquet files to features. DuckDB does all parsing."""

from fastopt.extras import needs_extra

with needs_extra("cli", "tables"):
    import duckdb  # noqa: F401
    import pyarrow  # noqa: F401
