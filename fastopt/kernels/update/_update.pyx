"""Runs a worklist's rows on the CPU, block by block."""

from fastopt.runtime._views import words_of

from libc.math cimport isfinite, sqrt
from libc.stdint cimport int64_t
from libc.stdlib cimport free

from fastopt.runtime._pool cimport Kernel, flush_denormals
from fastopt.runtime._views cimport FLOAT32, FLOAT64
from fastopt.kernels.update._calls cimport Call
from fastopt.kernels.update._crossed cimport uncrossed
from fastopt.kernels.update._parts cimport call_on_part
from fastopt.kernels.update._phases cimport run_phases
from fastopt.kernels.update._staging cimport (
    READS_GRADIENT, SCRATCH_BYTES, STREAMED_ELEMENTS, UPDATES, begin_call, call_on, run_on
)
from fastopt.kernels.update._worklist cimport Plan, Row, Worklist

cdef enum:
    CACHED_ELEMENTS = 1 << 19  # so many stay in the last cache from one phase to the next

CONTROL = {
    "norm": NORM, "skipped": SKIPPED, "max_norm": MAX_NORM, "in_a_row": IN_A_ROW, "culprit": CULPRIT,
    "alarm": ALARM,
}

cdef Call blank_call
CALL_FIELDS = words_of(blank_call)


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
    cdef Row* row = row_of(work, block)
    cdef const int64_t* layout = work.layouts + row.layout
    cdef int64_t operand, span = row.span or BLOCK
    cdef int64_t format = FLOAT32 if row.picks and row.format != FLOAT64 else row.format
    cdef Kernel kernel = <Kernel>(work.norm_kernels[format] if measuring else row.kernel)
    cdef char[SCRATCH_BYTES] scratch
    cdef double norm = 0
    cdef void* memory = NULL
    cdef char* gradient
    cdef Call call
    begin_call(&call, row, &norm if measuring else work.control, scratch)
    call.start = (block - row.first_block) * span
    call.length = min(span, row.length - call.start)
    if row.denormals:
        flush_denormals(False)
    if row.picks:
        call_on_part(kernel, row, layout, &call, block - row.first_block, measuring)
    elif row.ndim:
        gradient = uncrossed(row, layout, call.start, call.length, &memory) if row.span else NULL
        call_on(kernel, row, layout, &call, READS_GRADIENT if measuring else UPDATES, gradient)
        free(memory)
    else:
        for operand in range(row.operands):
            call.addresses[operand] = row.addresses[operand] + call.start * row.sizes[operand]
        call.streams = work.elements >= STREAMED_ELEMENTS
        kernel(<int64_t*>&call)
    if row.denormals:
        flush_denormals(True)
    if measuring:
        work.norms[block] = norm


cdef void norm_task(void* work, int64_t block) noexcept nogil:
    do_block(<Work*>work, block, True)


cdef void update_task(void* work, int64_t block) noexcept nogil:
    do_block(<Work*>work, (<Work*>work).rows[0].first_block + block, False)


cdef void run_norm(Work* work) noexcept nogil:
    cdef int64_t block
    cdef double total = 0, unit = 1
    run_on(work, norm_task, work, work.blocks, work.elements)
    for block in reversed(range(work.blocks)):
        if not isfinite(work.norms[block]):
            work.control[CULPRIT] = row_of(work, block).source
        elif work.norms[block] > 1e100:  # its square might overflow
            unit = max(unit, work.norms[block])
    for block in range(work.blocks):
        total += (work.norms[block] / unit) * (work.norms[block] / unit)
    work.control[NORM] = unit * sqrt(total)


cdef void update_rows(Work* work) noexcept nogil:
    cdef int64_t at
    cdef Row* row
    cdef Call call
    run_on(work, update_task, work, work.blocks, work.elements)
    for at in range(work.count):
        row = &work.rows[at]
        if row.plan and (<Plan*>row.plan).carry_kernel:
            begin_call(&call, row, NULL, NULL)
            (<Kernel>(<Plan*>row.plan).carry_kernel)(<int64_t*>&call)
        if row.counter:
            (<int64_t*>row.counter)[0] += 1


cdef inline bint needs_workspace(const Row* row) noexcept nogil:
    return row.plan and (<Plan*>row.plan).passing


cdef int update_in_phases(const Work* work) except -1 nogil:
    """A few rows at a time, so that later phases find them in the cache."""
    cdef Work part = work[0]
    cdef Row* end = work.rows + work.count
    cdef Row* row
    while part.rows < end:
        part.count = part.elements = part.blocks = 0
        row = part.rows
        while row < end and (row == part.rows or not (
            part.elements >= CACHED_ELEMENTS or needs_workspace(row) or needs_workspace(part.rows)
        )):
            part.count, part.elements, part.blocks = part.count + 1, part.elements + row.length, part.blocks + row.blocks
            row += 1
        run_phases(&part)
        update_rows(&part)
        part.rows = row
    return 0


cdef int run_update(Work* work) except -1 nogil:
    """One step of every row: the update's C entry point. Only a matrix phase can raise."""
    if work.control and not isfinite(work.control[NORM]):
        work.control[SKIPPED] += 1
        work.control[IN_A_ROW] += 1
        return 0
    if work.control:
        work.control[IN_A_ROW], work.control[CULPRIT] = 0, -1
    if work.worklist:
        return update_in_phases(work)
    update_rows(work)
    return 0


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
