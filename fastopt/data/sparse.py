"""SciPy's sparse matrices as a dataset's features. SciPy is imported only to open a stored one."""

from typing import Any

import numpy as np

from fastopt.support.extras import needs_extra


def is_sparse(given: Any) -> bool:
    return hasattr(given, "tocsr")


def own_csr(given: Any) -> Any:
    """A checked copy with sorted columns. SciPy may reorder the original even as it reads it."""
    if given.ndim != 2:
        raise ValueError(f"sparse features need rows and columns, got the shape {given.shape}")
    matrix = given.tocsr(copy=True)
    matrix.check_format(full_check=True)
    matrix.sum_duplicates()
    return matrix


def stored_parts(given: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """How many entries each row has, and the column and the value of every entry."""
    matrix = own_csr(given)
    columns = matrix.indices.astype(np.int32 if matrix.shape[1] < 2**31 else np.int64, copy=False)
    return np.diff(matrix.indptr).astype(columns.dtype), columns, matrix.data


def from_stored(width: int, *parts: np.ndarray) -> Any:
    with needs_extra("sklearn", "sparse datasets"):
        from scipy.sparse import csr_array

    lengths, columns, values = parts
    starts = np.concatenate([[0], np.cumsum(lengths)])
    starts = starts.astype(columns.dtype if len(columns) < 2**31 else np.int64)
    return csr_array((values, columns, starts), (len(lengths), width))
