"""Runs a table's rows on the CPU, block by block."""

from libc.stdint cimport int64_t
from libc.string cimport memcpy

from fastopt.kernels._pool cimport Kernel, run_tasks
from fastopt.kernels._table cimport MAX_OPERANDS, Row, Table

cdef enum:
    ELEMENTS_PER_THREAD = 12288  # fewer are done before a second thread has joined in
    TILE = 1024  # elements of a strided tensor that are packed at a time
    GRAD = 1

# The words that cpu.py's kernel reads.
cdef struct Call:
    int64_t length
    int64_t step
    int64_t settings
    int64_t addresses[MAX_OPERANDS]


cdef inline void copy_run(char* to, int64_t to_stride, const char* source, int64_t stride,
                          int64_t count, int64_t itemsize) noexcept nogil:
    cdef int64_t i
    if stride == itemsize and to_stride == itemsize:
        memcpy(to, source, count * itemsize)
    elif itemsize == 4:
        for i in range(count):
            memcpy(to + i * to_stride, source + i * stride, 4)
    else:
        for i in range(count):
            memcpy(to + i * to_stride, source + i * stride, 8)


cdef void move_tile(const Row* row, const int64_t* layout, int operand, int64_t start,
                    int64_t count, char* tile, bint store) noexcept nogil:
    """Copy `count` elements between a strided operand and a packed tile."""
    cdef int64_t width = 1 + row.operands
    cdef const int64_t* inner = layout + (row.ndim - 1) * width
    cdef int64_t axis, rest, run, stride = inner[1 + operand]
    cdef char* address
    while count > 0:
        address, rest = <char*>row.addresses[operand], start
        for axis in reversed(range(row.ndim)):
            address += rest % layout[axis * width] * layout[axis * width + 1 + operand]
            rest //= layout[axis * width]
        run = min(count, inner[0] - start % inner[0])
        if store:
            copy_run(address, stride, tile, row.itemsize, run, row.itemsize)
        else:
            copy_run(tile, row.itemsize, address, stride, run, row.itemsize)
        tile += run * row.itemsize
        start += run
        count -= run


cdef bint is_packed(const Row* row, const int64_t* layout, int operand) noexcept nogil:
    cdef int64_t axis, stride = row.itemsize
    for axis in reversed(range(row.ndim)):
        if layout[axis * (1 + row.operands) + 1 + operand] != stride:
            return False
        stride *= layout[axis * (1 + row.operands)]
    return row.addresses[operand] % row.itemsize == 0


cdef void update_strided(const Row* row, const int64_t* layout, Call* call, int64_t start,
                         int64_t stop) noexcept nogil:
    cdef double[MAX_OPERANDS][TILE] tiles
    cdef bint[MAX_OPERANDS] packed
    cdef int operand
    for operand in range(row.operands):
        packed[operand] = is_packed(row, layout, operand)
    while start < stop:
        call.length = min(<int64_t>TILE, stop - start)
        for operand in range(row.operands):
            if packed[operand]:
                call.addresses[operand] = row.addresses[operand] + start * row.itemsize
            else:
                call.addresses[operand] = <int64_t>&tiles[operand][0]
                move_tile(row, layout, operand, start, call.length, <char*>tiles[operand], False)
        (<Kernel>row.kernel)(<int64_t*>call)
        for operand in range(row.operands):
            if operand != GRAD and not packed[operand]:
                move_tile(row, layout, operand, start, call.length, <char*>tiles[operand], True)
        start += call.length


cdef void update_block(void* job, int64_t block) noexcept nogil:
    cdef Work* work = <Work*>job
    cdef int64_t middle, low = 0, high = work.count
    while high - low > 1:
        middle = (low + high) // 2
        if work.rows[middle].first_block <= block:
            low = middle
        else:
            high = middle
    cdef Row* row = &work.rows[low]
    cdef int64_t operand, start = (block - row.first_block) * BLOCK
    cdef Call call
    call.length = min(<int64_t>BLOCK, row.length - start)
    call.step = (<int64_t*>row.counter)[0] + 1 if row.counter else row.step
    call.settings = row.settings
    if row.ndim:
        update_strided(row, work.layouts + row.layout, &call, start, start + call.length)
        return
    for operand in range(row.operands):
        call.addresses[operand] = row.addresses[operand] + start * row.itemsize
    (<Kernel>row.kernel)(<int64_t*>&call)


cdef void run_update(Work* work) noexcept nogil:
    """One step of every row: the update's C entry point."""
    cdef int64_t at
    run_tasks(update_block, work, work.blocks, work.elements // ELEMENTS_PER_THREAD)
    for at in range(work.count):
        if work.rows[at].counter:
            (<int64_t*>work.rows[at].counter)[0] += 1


def run(Table table not None):
    table.check()
    table.mark_written()
    with nogil:
        run_update(&table.work)
