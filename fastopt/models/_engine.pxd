from libc.stdint cimport int64_t

from fastopt.data._gather cimport Rows
from fastopt.data._order cimport Positions
from fastopt.runtime._pool cimport Kernel

cdef enum:  # as in plan.py
    FORWARD = 1
    SCREEN = 2
    SCORE = 4
    BACKWARD = 8
    FIRST_TILE = 16

# The start of plan.py's Plan.
cdef struct Plan:
    int64_t stages
    int64_t rows
    double loss_sum
    double scale
    const double* class_weights
    char* targets
    char* weights

# Gradient rows of one parameter: padded in each shard, packed in the result.
cdef struct Strip:
    int64_t source
    int64_t stride
    int64_t rows
    int64_t width
    int64_t target

cdef struct Job:
    Kernel kernel
    char* shards  # each shard's memory starts with its Plan
    int64_t shard_bytes
    int64_t itemsize
    int64_t tile_rows
    int64_t shard_rows  # the fewest rows that are worth another thread
    int64_t piece_rows  # the most rows that a shard sums in the model's own precision
    int64_t max_shards
    int64_t x, x_stride, y_stride, z, z_stride, outputs
    const Strip* strips
    int64_t strip_count
    int64_t values
    char* gradient
    double* totals
    bint softmax

    const Rows* features
    const Rows* targets
    const Rows* weights
    const double* center
    const double* inverse_scale
    const double* target_center
    const double* target_inverse_scale
    const double* class_weights
    const Positions* order

    int64_t position, count, team
    double scale
    char* out
    bint probabilities, first_piece, last_piece, finite

cdef class Engine:
    cdef Job job
    cdef readonly object workspace
    cdef object bound

    cdef double add_piece(self, int64_t position, int64_t count, double scale, bint first, bint last) noexcept nogil
    cdef double run_shards(self, void (*task)(void*, int64_t) noexcept nogil, int64_t position, int64_t count, double scale) noexcept nogil
