"""Runs a kernel on one part of a gradient of rows.

The rows are packed side by side, so that narrow ones fill whole vectors, and are then put back.
"""

from libc.stdint cimport int32_t, uint16_t, uint32_t
from libc.string cimport memcpy

from fastopt.kernels.update._calls cimport GRAD, TILE, move_tile
from fastopt.kernels.update._picks cimport MAX_OPERANDS, Pick, Picks, group
from fastopt.runtime._bytes cimport copy_bytes, prefetch, prefetch_bytes, vectorised, widen
from fastopt.runtime._views cimport BFLOAT16, FLOAT64

cdef enum:
    TILE_BYTES = 8 * TILE + 320  # tiles a power of two apart would compete for cache sets
    LINES_AHEAD = 64

ctypedef fused Real:
    float
    double

# Some columns of some rows.
cdef struct Patch:
    const Row* tensor
    const int64_t* layout
    const Picks* all
    const Pick* picks  # the part's
    const int32_t* heads  # from this patch's first row on
    int64_t count, left  # rows: in this patch, and from it to the part's end
    int64_t column, columns
    int64_t ahead
    char* tiles
    int64_t* rows
    int operands  # to move; none if only the gradient is needed


cdef inline const Real* values_of(const Patch* p, const Pick* pick, Real* spare) noexcept nogil:
    """One pick's values, packed and in full precision."""
    cdef int64_t j, size = p.tensor.sizes[GRAD]
    cdef int64_t place = pick.position if p.all.places == NULL else p.all.places[pick.position]
    cdef const char* values = <char*>p.tensor.addresses[GRAD] + place * p.all.strides[GRAD] + p.column * size
    cdef uint32_t bits
    if not p.all.adjacent[GRAD]:
        values = <char*>(spare + TILE)
        move_tile(p.tensor, p.layout, GRAD, place * p.all.width + p.column, p.columns, <char*>values, False)
    if size == sizeof(Real):
        return <const Real*>values
    if p.tensor.format == BFLOAT16:
        for j in range(p.columns):
            bits = <uint32_t>(<const uint16_t*>values)[j] << 16
            memcpy(spare + j, &bits, 4)
    else:
        for j in range(p.columns):
            spare[j] = widen((<const uint16_t*>values)[j])
    return spare


cdef inline void sum_picks(const Patch* p, const Pick* pick, Real* out, Real* spare, double* sums) noexcept nogil:
    """In float64, because one row may be picked millions of times."""
    cdef int64_t j, columns = p.columns
    cdef const Real* values = values_of(p, pick, spare)
    cdef double scale = 1 if p.all.scales == NULL else p.all.scales[pick.position]
    if pick.next < 0 and scale == 1:
        copy_bytes(<char*>out, <const char*>values, columns * sizeof(Real))
        return
    for j in range(columns):
        sums[j] = scale * values[j]
    while pick.next >= 0:
        pick = p.picks + pick.next
        values = values_of(p, pick, spare)
        scale = 1 if p.all.scales == NULL else p.all.scales[pick.position]
        for j in range(columns):
            sums[j] += scale * values[j]
    for j in range(columns):
        out[j] = <Real>sums[j]


cdef inline void prefetch_row(const Patch* p, int64_t row) noexcept nogil:
    cdef int operand
    for operand in range(p.operands):
        if p.tensor.sizes[operand] == 0:
            prefetch_bytes(<char*>p.tensor.addresses[operand] + row * p.all.width, p.columns)
        elif operand != GRAD and p.all.adjacent[operand]:
            prefetch_bytes(
                <char*>p.tensor.addresses[operand] + row * p.all.strides[operand],
                p.columns * p.tensor.sizes[operand],
            )
    if p.operands and p.all.moved_at != NULL:
        prefetch(p.all.moved_at + row)


cdef inline void move_row(const Patch* p, int64_t at, bint store) noexcept nogil:
    """All but the gradient, and 8-bit state, which the kernel moves itself."""
    cdef int operand
    cdef int64_t size
    cdef char* tile
    cdef char* stored
    for operand in range(p.operands):
        size = p.tensor.sizes[operand]
        if operand == GRAD or size == 0:
            continue
        tile = p.tiles + operand * TILE_BYTES + at * p.columns * size
        stored = <char*>p.tensor.addresses[operand] + p.rows[at] * p.all.strides[operand] + p.column * size
        if not p.all.adjacent[operand]:
            move_tile(p.tensor, p.layout, operand, p.rows[at] * p.all.width + p.column, p.columns, tile, store)
        elif store:
            copy_bytes(stored, tile, p.columns * size)
        else:
            copy_bytes(tile, stored, p.columns * size)


cdef vectorised load(Patch patch, Real* gradient) noexcept nogil:
    cdef Patch* p = &patch
    cdef Real[2 * TILE] spare
    cdef double[TILE] sums
    cdef int64_t at
    for at in range(p.count):
        if at + p.ahead < p.left:
            prefetch_row(p, p.picks[p.heads[at + p.ahead]].row)
        p.rows[at] = p.picks[p.heads[at]].row
        sum_picks(p, p.picks + p.heads[at], gradient + at * p.columns, &spare[0], &sums[0])
        move_row(p, at, False)


cdef vectorised store(Patch patch) noexcept nogil:
    cdef int64_t at
    for at in range(patch.count):
        move_row(&patch, at, True)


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
    p.tiles, p.operands = <char*>(<size_t>&memory[63] & ~<size_t>63), 0 if gradient_only else tensor.operands
    p.columns = min(picks.width, <int64_t>TILE)
    p.ahead = max(LINES_AHEAD // ((tensor.operands - 1) * (1 + p.columns * tensor.sizes[0] // 64)), <int64_t>2)
    for at in range(tensor.operands):
        call.addresses[at] = <int64_t>(p.tiles + at * TILE_BYTES)
    call.rows, call.width, call.start = <size_t>p.rows, picks.width, start * picks.width
    call.slots, call.moved_at = <size_t>&tensor.addresses[0], <size_t>picks.moved_at
    for at in range(min(p.ahead, p.left)):
        prefetch_row(&p, p.picks[p.heads[at]].row)
    while p.left:
        p.count, p.column = min(max(TILE // picks.width, <int64_t>1), p.left), 0
        while p.column < picks.width:
            p.columns = min(picks.width - p.column, <int64_t>TILE)
            if tensor.format == FLOAT64:
                load(p, <double*>call.addresses[GRAD])
            else:
                load(p, <float*>call.addresses[GRAD])
            call.column, call.columns, call.length = p.column, p.columns, p.count * p.columns
            kernel(<int64_t*>call)
            store(p)
            call.start += call.length
            p.column += p.columns
        p.heads += p.count
        p.left -= p.count
