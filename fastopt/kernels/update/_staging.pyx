"""Calls a kernel on a run of elements. What is not packed passes through a small tile."""

from fastopt.kernels.update._calls cimport GRAD, TILE, move_tile
from fastopt.kernels.update._picks cimport MAX_OPERANDS
from fastopt.kernels.update._worklist cimport PER_COLUMN, PER_ROW, Plan
from fastopt.runtime._bytes cimport vectorised
from fastopt.runtime._pool cimport run_beside_torch, run_tasks
from fastopt.runtime._views cimport FLOAT64

ctypedef fused Real:
    float
    double


cdef void run_on(Work* work, Task task, void* job, int64_t count, int64_t elements) noexcept nogil:
    if work.for_torch:
        run_beside_torch(task, job, count, elements // ELEMENTS_PER_THREAD)
    else:
        run_tasks(task, job, count, elements // ELEMENTS_PER_THREAD)


cdef void begin_call(Call* call, const Row* row, double* control, char* scratch) noexcept nogil:
    call.step = (<int64_t*>row.counter)[0] + 1 if row.counter else row.step
    call.total, call.salt, call.settings = row.length, row.salt, row.settings
    call.control, call.numbers = <size_t>control, <size_t>&row.carried
    call.streams = False
    call.scratch = (<size_t>scratch + 63) & ~<size_t>63


cdef bint is_packed(const Row* row, const int64_t* layout, int operand) noexcept nogil:
    cdef int64_t axis, stride = row.sizes[operand]
    for axis in reversed(range(row.ndim)):
        if layout[axis * (1 + row.operands) + 1 + operand] != stride:
            return False
        stride *= layout[axis * (1 + row.operands)]
    return row.sizes[operand] == 0 or row.addresses[operand] % row.sizes[operand] == 0


cdef vectorised spread(const Row* row, const Real* lines, bint per_row, int64_t start, int64_t count,
                       Real* tile) noexcept nogil:
    """Give each element the value of its row or column."""
    cdef int64_t i, run, width = row.width, line = start // width, column = start % width
    cdef int64_t left = row.height - line % row.height
    cdef Real value
    lines += line if per_row else line // row.height * width
    if (width if per_row else row.height) == 1:
        for i in range(count):
            tile[i] = lines[column + i]
        return
    while count:
        run = min(count, width - column)
        if per_row:
            value = lines[0]
            for i in range(run):
                tile[i] = value
            lines += 1
        else:
            for i in range(run):
                tile[i] = lines[column + i]
            left -= 1
            if left == 0:
                lines, left = lines + width, row.height
        tile, count, column = tile + run, count - run, 0


cdef void call_on(Kernel kernel, const Row* row, const int64_t* layout, Call* call, int use,
                  const char* gradient) noexcept nogil:
    """`gradient` is NULL, or a packed copy from `call.start` on. Terms need a single run."""
    cdef double[MAX_OPERANDS][TILE] tiles
    cdef bint[MAX_OPERANDS] staged
    cdef const int64_t* per = (<Plan*>row.plan).per if row.width else NULL
    cdef int64_t operand, first = call.start, stop = call.start + call.length, most = call.length
    cdef int64_t line = 0, column = 0, size = 8 if row.format == FLOAT64 else 4
    for operand in range(row.operands):
        staged[operand] = row.ndim and (
            gradient == NULL if operand == GRAD else use != READS_GRADIENT
        ) and ((per != NULL and per[operand]) or not is_packed(row, layout, operand))
        most = TILE if staged[operand] else most
    while call.start < stop:
        call.length = min(most, stop - call.start)
        if per != NULL:
            line, column = call.start // row.width, call.start % row.width
            call.length = run_from(row, column, call.length)
        for operand in range(row.operands):
            call.addresses[operand] = row.addresses[operand] + call.start * row.sizes[operand]
            if not staged[operand]:
                continue
            if per != NULL and per[operand] == PER_COLUMN and column + call.length <= row.width:
                call.addresses[operand] = row.addresses[operand] + size * (line // row.height * row.width + column)
                continue
            call.addresses[operand] = <int64_t>&tiles[operand][0]
            if not (per != NULL and per[operand]):
                move_tile(row, layout, operand, call.start, call.length, <char*>tiles[operand], False)
            elif row.format == FLOAT64:
                spread(row, <double*>row.addresses[operand], per[operand] == PER_ROW, call.start,
                       call.length, <double*>tiles[operand])
            else:
                spread(row, <float*>row.addresses[operand], per[operand] == PER_ROW, call.start,
                       call.length, <float*>tiles[operand])
        if gradient:
            call.addresses[GRAD] = <int64_t>gradient + (call.start - first) * row.sizes[GRAD]
        kernel(<int64_t*>call)
        for operand in range(row.operands if use == UPDATES else 0):
            if staged[operand] and operand != GRAD and row.sizes[operand]:
                move_tile(row, layout, operand, call.start, call.length, <char*>tiles[operand], True)
        call.start += call.length
