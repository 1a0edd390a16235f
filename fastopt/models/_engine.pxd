from libc.stdint cimport int64_t

from fastopt.data._gather cimport Reader
from fastopt.data._order cimport Positions
from fastopt.runtime._pool cimport Kernel

# What a call asks of an op. Only a loss knows SCORE and LINK.
cdef enum:
    PREDICT, FORWARD, BACKWARD, SCORE, LINK

# What one thread's ops share. Kernels read this and Op by name; see ops.py. Strides are in bytes.
cdef struct Plan:
    int64_t stage
    int64_t rows  # of this tile
    int64_t batch_row  # how many rows of the batch come before it
    int64_t first_tile  # of the shard's rows, so gradients start from zero
    int64_t part, parts  # threads that share this call, each taking some columns
    int64_t step  # of the optimizer, for what is random; -1 for nothing random
    double loss_sum
    double scale  # of the gradient
    size_t class_weights  # or 0
    int64_t classes
    size_t row_numbers  # in the underlying arrays
    size_t targets
    size_t sample_weights
    size_t row_scratch  # two values for each row of a tile
    size_t panel_scratch
    size_t spare_tile
    size_t constants  # a one, then from the next cache line on a row of zeros

# A layer or a loss, in one thread's memory. BACKWARD finds the gradient of z in z's own tile, and
# leaves that of x in x's.
cdef struct Op:
    size_t kernel
    size_t plan
    int64_t inputs
    int64_t outputs
    size_t x
    int64_t x_row
    size_t z
    int64_t z_row
    size_t weights
    size_t biases
    size_t gradient
    int64_t gradient_row
    size_t scratch
    int64_t flags
    int64_t splits  # whether its kernel heeds `part`
    int64_t salt
    size_t settings  # float64s
    # An embedding looks up what it finds at `source` in its `tables` of height × width, and writes
    # the results in x from `column` on. Its gradient is of the rows `indices`.
    size_t source
    int64_t source_row
    int64_t tables, height, width, column
    size_t indices
    size_t knots
    int64_t knots_row
    size_t starts  # of each row's sparse entries

# Gradient rows of one parameter: padded in each shard, packed in the result.
cdef struct Strip:
    int64_t source
    int64_t stride
    int64_t rows
    int64_t width
    char* target
    int64_t total  # where its float64 sums lie

# The arrays of feed.Entries.
cdef struct Entries:
    int64_t* starts
    int64_t* columns
    int64_t* places
    double* values
    int64_t* count

# One pass of the threads over some rows.
cdef struct Pass:
    char* shards  # each starts with its Plan, then for each member its layers' ops and its loss's
    int64_t shard_bytes
    int64_t members, layers
    int64_t itemsize
    int64_t tile_rows
    int64_t shard_rows  # the fewest rows that are worth another thread
    int64_t piece_rows  # the most rows that a shard sums in the model's own precision
    int64_t split_rows, split_team  # up to so many rows, so many threads share each layer instead
    int64_t max_shards
    int64_t x, x_stride, y_stride
    const Strip* strips
    int64_t strip_count
    int64_t summed_values, work
    double* totals
    int64_t ids_tile, fields
    Entries entries
    int64_t* rows_in_batch

    const Reader* features
    const Reader* ids
    const Reader* targets
    const Reader* sample_weights
    const double* center
    const double* inverse_scale
    const double* target_center
    const double* target_inverse_scale
    const double* class_weights
    int64_t classes
    const Positions* order

    int64_t position, count, team, step, batch_row
    int64_t parts, shared_op
    double scale
    char* out
    bint alone  # the calling thread takes every shard in turn, which gives the same bits
    bint linked, first_piece, last_piece, finite

cdef class Engine:
    cdef Pass job
    cdef readonly object workspace
    cdef object bound

    cdef double add_piece(self, int64_t position, int64_t count, double scale, bint first, bint last) noexcept nogil
    cdef double run_shards(self, void (*task)(void*, int64_t) noexcept nogil, int64_t position, int64_t count, double scale) noexcept nogil
