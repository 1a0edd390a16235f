"""Runs a worklist's rows on the CPU, block by block."""

from fastopt.runtime._views import words_of

from libc.math cimport isfinite, sqrt
from libc.stdint cimport int64_t

from fastopt.runtime._pool cimport Kernel, Task, flush_denormals, run_beside_torch, run_tasks
from fastopt.runtime._views cimport FLOAT32, FLOAT64
from fastopt.kernels.update._calls cimport GRAD, TILE, Call, move_tile
from fastopt.kernels.update._parts cimport call_on_part
from fastopt.kernels.update._picks cimport MAX_OPERANDS
from fastopt.kernels.update._worklist cimport Row, Worklist

cdef enum:
    ELEMENTS_PER_THREAD = 16384  # fewer are done before a second thread has joined in
    SCRATCH_BYTES = 8192

CONTROL = {
    "norm": NORM, "skipped": SKIPPED, "max_norm": MAX_NORM, "in_a_row": IN_A_ROW, "culprit": CULPRIT,
    "alarm": ALARM,
}

cdef Call blank_call
CALL_FIELDS = words_of(blank_call)


cdef bint is_packed(const Row* row, const int64_t* layout, int operand) noexcept nogil:
    cdef int64_t axis, stride = row.sizes[operand]
    for axis in reversed(range(row.ndim)):
        if layout[axis * (1 + row.operands) + 1 + operand] != stride:
            return False
        stride *= layout[axis * (1 + row.operands)]
    return row.sizes[operand] == 0 or row.addresses[operand] % row.sizes[operand] == 0


cdef void call_strided(Kernel kernel, const Row* row, const int64_t* layout, Call* call,
                       bint gradient_only) noexcept nogil:
    cdef double[MAX_OPERANDS][TILE] tiles
    cdef bint[MAX_OPERANDS] staged
    cdef int operand
    cdef int64_t stop = call.start + call.length
    for operand in range(row.operands):
        staged[operand] = (operand == GRAD or not gradient_only) and not is_packed(row, layout, operand)
    while call.start < stop:
        call.length = min(<int64_t>TILE, stop - call.start)
        for operand in range(row.operands):
            call.addresses[operand] = row.addresses[operand] + call.start * row.sizes[operand]
            if staged[operand]:
                call.addresses[operand] = <int64_t>&tiles[operand][0]
                move_tile(row, layout, operand, call.start, call.length, <char*>tiles[operand], False)
        kernel(<int64_t*>call)
        for operand in range(row.operands):
            if staged[operand] and operand != GRAD:
                move_tile(row, layout, operand, call.start, call.length, <char*>tiles[operand], True)
        call.start += call.length


cdef inline Row* row_of(Work* work, int64_t block) noexcept nogil:
    cdef int64_t middle, low = 0, high = work.count
    while high - low > 1:
        middle = (low + high) // 2
        if work.rows[middle].first_block <= block:
            low = middle
        else:
            high = middle
    return &work.rows[low]


cdef void do_block(Work* work, int64_t block, bint measuring) noexcept nogil:
    cdef int64_t operand
    cdef Row* row = row_of(work, block)
    cdef int64_t format = FLOAT32 if row.picks and row.format != FLOAT64 else row.format
    cdef Kernel kernel = <Kernel>(work.norm_kernels[format] if measuring else row.kernel)
    cdef char[SCRATCH_BYTES + 64] scratch
    cdef double norm = 0
    cdef Call call
    call.start, call.total = (block - row.first_block) * BLOCK, row.length
    call.length = min(<int64_t>BLOCK, row.length - call.start)
    call.step = (<int64_t*>row.counter)[0] + 1 if row.counter else row.step
    call.salt, call.settings = row.salt, row.settings
    call.control = <size_t>(&norm if measuring else work.control)
    call.scratch = (<size_t>&scratch[63]) & ~<size_t>63
    if row.denormals:
        flush_denormals(False)
    if row.picks:
        call_on_part(kernel, row, work.layouts + row.layout, &call, block - row.first_block, measuring)
    elif row.ndim:
        call_strided(kernel, row, work.layouts + row.layout, &call, measuring)
    else:
        for operand in range(row.operands):
            call.addresses[operand] = row.addresses[operand] + call.start * row.sizes[operand]
        kernel(<int64_t*>&call)
    if row.denormals:
        flush_denormals(True)
    if measuring:
        work.norms[block] = norm


cdef void norm_task(void* work, int64_t block) noexcept nogil:
    do_block(<Work*>work, block, True)


cdef void update_task(void* work, int64_t block) noexcept nogil:
    do_block(<Work*>work, block, False)


cdef void run_blocks(Task task, Work* work) noexcept nogil:
    if work.for_torch:
        run_beside_torch(task, work, work.blocks, work.elements // ELEMENTS_PER_THREAD)
    else:
        run_tasks(task, work, work.blocks, work.elements // ELEMENTS_PER_THREAD)


cdef void run_norm(Work* work) noexcept nogil:
    cdef int64_t block
    cdef double total = 0, unit = 1
    run_blocks(norm_task, work)
    for block in reversed(range(work.blocks)):
        if not isfinite(work.norms[block]):
            work.control[CULPRIT] = row_of(work, block).source
        elif work.norms[block] > 1e100:  # its square might overflow
            unit = max(unit, work.norms[block])
    for block in range(work.blocks):
        total += (work.norms[block] / unit) * (work.norms[block] / unit)
    work.control[NORM] = unit * sqrt(total)


cdef void run_update(Work* work) noexcept nogil:
    """One step of every row: the update's C entry point."""
    cdef int64_t at
    if work.control and not isfinite(work.control[NORM]):
        work.control[SKIPPED] += 1
        work.control[IN_A_ROW] += 1
        return
    if work.control:
        work.control[IN_A_ROW], work.control[CULPRIT] = 0, -1
    run_blocks(update_task, work)
    for at in range(work.count):
        if work.rows[at].counter:
            (<int64_t*>work.rows[at].counter)[0] += 1


def find_norm(Worklist worklist not None, stream=None):
    """Put the gradients' norm in the worklist's control block."""
    worklist.check()
    if worklist.work.control == NULL:
        raise ValueError("the worklist has no control block")
    with nogil:
        run_norm(&worklist.work)


def run(Worklist worklist not None, stream=None):
    worklist.check()
    worklist.mark_written()
    with nogil:
        run_update(&worklist.work)
