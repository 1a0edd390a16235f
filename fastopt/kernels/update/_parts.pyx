"""Runs a kernel on one part of a gradient of rows.

The rows are packed side by side, so that narrow ones fill whole vectors, and are then put back.
"""

from libc.stdint cimport int32_t, uint16_t, uint32_t
from libc.string cimport memcpy

from fastopt.kernels.update._calls cimport GRAD, TILE, move_tile
from fastopt.kernels.update._picks cimport MAX_OPERANDS, Pick, Picks, group
from fastopt.runtime._bytes cimport copy_bytes, prefetch_bytes, vectorised, widen
from fastopt.runtime._views cimport BFLOAT16, FLOAT64

cdef enum:
    TILE_BYTES = 8 * TILE + 320  # tiles a power of two apart would compete for cache sets

ctypedef fused Real:
    float
    double

# An array whose rows are worth fetching ahead.
cdef struct Stream:
    const char* start
    int64_t stride, size

# Some columns of some rows.
cdef struct Patch:
    const Row* tensor
    const int64_t* layout
    const Picks* all
    const Pick* picks  # the part's
    const int32_t* heads  # from this patch's first row on
    int64_t count, left  # rows: in this patch, and from it to the part's end
    int64_t column, columns
    int64_t ahead  # the rows of a full patch
    int64_t* rows
    Stream streams[MAX_OPERANDS]
    int stream_count


cdef inline char* start_of(const Patch* p, int operand) noexcept nogil:
    return <char*>p.tensor.addresses[operand] + p.column * p.tensor.sizes[operand]


cdef const Real* unpacked(const Patch* p, int64_t place, Real* spare) noexcept nogil:
    """Values that are strided or 16-bit, made plain."""
    cdef int64_t j
    cdef uint16_t* halves = <uint16_t*>(spare + TILE)
    cdef uint32_t bits
    cdef bint widens = p.tensor.sizes[GRAD] == 2
    cdef char* target = <char*>halves if widens else <char*>spare
    if p.all.adjacent[GRAD]:
        memcpy(target, start_of(p, GRAD) + place * p.all.strides[GRAD], p.columns * p.tensor.sizes[GRAD])
    else:
        move_tile(p.tensor, p.layout, GRAD, place * p.all.width + p.column, p.columns, target, False)
    if p.tensor.format == BFLOAT16:
        for j in range(p.columns):
            bits = <uint32_t>halves[j] << 16
            memcpy(spare + j, &bits, 4)
    elif widens:
        for j in range(p.columns):
            spare[j] = widen(halves[j])
    return spare


cdef inline void prefetch_row(const Patch* p, int64_t row) noexcept nogil:
    cdef int at
    for at in range(p.stream_count):
        prefetch_bytes(p.streams[at].start + row * p.streams[at].stride, p.streams[at].size)


cdef vectorised sum_picks(const Patch* patch, Real* out) noexcept nogil:
    """In float64, because one row may be picked millions of times. Later rows are fetched meanwhile."""
    cdef Patch p = patch[0]
    cdef Real[2 * TILE] spare
    cdef double[TILE] sums
    cdef const Pick* pick
    cdef const Real* values
    cdef const char* start = start_of(patch, GRAD)
    cdef const int64_t* places = p.all.places
    cdef const double* scales = p.all.scales
    cdef int64_t at, j, place, columns = p.columns, stride = p.all.strides[GRAD]
    cdef bint first, plain = p.all.adjacent[GRAD] and p.tensor.sizes[GRAD] == sizeof(Real)
    cdef double scale
    for at in range(p.count):
        if at + p.ahead < p.left:
            prefetch_row(patch, p.picks[p.heads[at + p.ahead]].row)
        pick, first = p.picks + p.heads[at], True
        p.rows[at] = pick.row
        while True:
            place = pick.position if places == NULL else places[pick.position]
            values = <const Real*>(start + place * stride) if plain else unpacked(patch, place, &spare[0])
            if first and pick.next < 0 and scales == NULL:
                copy_bytes(<char*>out, <const char*>values, columns * sizeof(Real))
                break
            scale = 1 if scales == NULL else scales[pick.position]
            if first:
                for j in range(columns):
                    sums[j] = scale * values[j]
            else:
                for j in range(columns):
                    sums[j] += scale * values[j]
            if pick.next < 0:
                for j in range(columns):
                    out[j] = <Real>sums[j]
                break
            pick, first = p.picks + pick.next, False
        out += columns


cdef vectorised move_rows(const Patch* p, int operand, char* tile, bint store) noexcept nogil:
    cdef int64_t at, count = p.count, size = p.columns * p.tensor.sizes[operand], stride = p.all.strides[operand]
    cdef const int64_t* rows = p.rows
    cdef char* start = start_of(p, operand)
    if not p.all.adjacent[operand]:
        for at in range(count):
            move_tile(p.tensor, p.layout, operand, rows[at] * p.all.width + p.column, p.columns, tile + at * size, store)
    elif store:
        for at in range(count):
            copy_bytes(start + rows[at] * stride, tile + at * size, size)
    else:
        for at in range(count):
            copy_bytes(tile + at * size, start + rows[at] * stride, size)


cdef inline void move_operands(const Patch* p, Call* call, bint store) noexcept nogil:
    """All but the gradient, and 8-bit state, which the kernel moves itself."""
    cdef int operand
    for operand in range(p.tensor.operands):
        if operand != GRAD and p.tensor.sizes[operand]:
            move_rows(p, operand, <char*>call.addresses[operand], store)


cdef void list_streams(Patch* p) noexcept nogil:
    cdef int operand
    cdef int64_t size
    for operand in range(p.tensor.operands):
        size = p.tensor.sizes[operand]
        if operand != GRAD and (size == 0 or p.all.adjacent[operand]):
            p.streams[p.stream_count] = Stream(
                start_of(p, operand), p.all.strides[operand] if size else p.all.width, p.columns * (size or 1)
            )
            p.stream_count += 1
    if p.all.moved_at != NULL:
        p.streams[p.stream_count] = Stream(<char*>p.all.moved_at, 8, 8)
        p.stream_count += 1


cdef void call_on_part(Kernel kernel, const Row* tensor, const int64_t* layout, Call* call, int64_t part,
                       bint gradient_only) noexcept nogil:
    cdef Picks* picks = <Picks*>tensor.picks
    if part >= picks.parts or picks.width == 0:
        return
    cdef char[MAX_OPERANDS * TILE_BYTES + 64] memory
    cdef int64_t[TILE] rows
    cdef int64_t at, start = picks.starts[part]
    cdef Patch p
    p.tensor, p.layout, p.all, p.rows = tensor, layout, picks, &rows[0]
    p.picks, p.heads, p.left = picks.picks + start, picks.heads + start, group(picks, part)
    p.column, p.columns, p.stream_count = 0, min(picks.width, <int64_t>TILE), 0
    p.ahead = max(TILE // picks.width, <int64_t>1)
    if not gradient_only:
        list_streams(&p)
    for at in range(tensor.operands):
        call.addresses[at] = (<size_t>&memory[63] & ~<size_t>63) + at * TILE_BYTES
    call.rows, call.width, call.start = <size_t>p.rows, picks.width, start * picks.width
    call.slots, call.moved_at = <size_t>&tensor.addresses[0], <size_t>picks.moved_at
    for at in range(min(p.ahead, p.left)):
        prefetch_row(&p, p.picks[p.heads[at]].row)
    while p.left:
        p.count, p.column = min(p.ahead, p.left), 0
        while p.column < picks.width:
            p.columns = min(picks.width - p.column, <int64_t>TILE)
            if tensor.format == FLOAT64:
                sum_picks(&p, <double*>call.addresses[GRAD])
            else:
                sum_picks(&p, <float*>call.addresses[GRAD])
            call.column, call.columns, call.length = p.column, p.columns, p.count * p.columns
            if not gradient_only:
                move_operands(&p, call, False)
            kernel(<int64_t*>call)
            if not gradient_only:
                move_operands(&p, call, True)
            call.start += call.length
            p.column += p.columns
        p.heads += p.count
        p.left -= p.count
