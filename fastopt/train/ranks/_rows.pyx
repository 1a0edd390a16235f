# cython: boundscheck=False, wraparound=False
"""Moves rows between a table and a message. Lists of rows rise, and `own` is a part of `rows`."""

from libc.stdint cimport int64_t

ctypedef fused Real:
    float
    double


def take_changes(const Real[:, ::1] table, const Real[:, ::1] agreed, const int64_t[::1] own, Real[:, ::1] out):
    cdef int64_t i, j
    with nogil:
        for i in range(own.shape[0]):
            for j in range(out.shape[1]):
                out[i, j] = table[own[i], j] - agreed[own[i], j]


def spread(const Real[:, ::1] source, bint packed, const int64_t[::1] own, const int64_t[::1] rows, Real[:, ::1] out):
    """Fill `out` with the own rows, and zeros for the others. A `packed` source has only the own."""
    cdef int64_t i, j, at = 0
    with nogil:
        for i in range(rows.shape[0]):
            if at < own.shape[0] and own[at] == rows[i]:
                for j in range(out.shape[1]):
                    out[i, j] = source[at if packed else rows[i], j]
                at += 1
            else:
                for j in range(out.shape[1]):
                    out[i, j] = 0


def put_rows(Real[:, ::1] table, const int64_t[::1] rows, const Real[:, ::1] totals, const Real[::1] shares):
    cdef int64_t i, j
    with nogil:
        for i in range(rows.shape[0]):
            for j in range(table.shape[1]):
                table[rows[i], j] = totals[i, j] * shares[i]


def land_rows(Real[:, ::1] table, Real[:, ::1] agreed, const int64_t[::1] rows, const Real[:, ::1] totals,
              const Real[::1] shares, const int64_t[::1] own, const Real[:, ::1] sent):
    """A row that has not moved since it was sent ends up with exactly the agreed bits."""
    cdef int64_t i, j, row, at = 0
    cdef bint is_own
    cdef Real since
    with nogil:
        for i in range(rows.shape[0]):
            row = rows[i]
            is_own = at < own.shape[0] and own[at] == row
            for j in range(table.shape[1]):
                since = (table[row, j] - agreed[row, j]) - (sent[at, j] if is_own else 0)
                agreed[row, j] += totals[i, j] * shares[i]
                table[row, j] = agreed[row, j] + since
            at += is_own
