"""Runs the phases that come before some rules' updates, on the CPU.

A kernel writes a tile of terms, which are summed here in an order that no thread count changes.
"""

from libc.stdint cimport int64_t
from libc.stdlib cimport free
from libc.string cimport memset

from fastopt.kernels.update._calls cimport GRAD, TILE, Call
from fastopt.kernels.update._crossed cimport uncrossed
from fastopt.kernels.update._staging cimport (
    READS_ALL, SCRATCH_BYTES, STREAMED_ELEMENTS, begin_call, call_on, run_from, run_on
)
from fastopt.kernels.update._update cimport BLOCK
from fastopt.kernels.update._worklist cimport (
    MAX_PHASES, MAX_TERMS, PER_COLUMN, PER_ELEMENT, PER_ROW, PER_TENSOR, Phase, Plan, Row, Worklist
)
from fastopt.runtime._bytes cimport vectorised
from fastopt.runtime._pool cimport Kernel, flush_denormals
from fastopt.runtime._views cimport FLOAT64

cdef enum:
    STRIP = 512  # the most columns that a task sums
    LANES = 32

ctypedef fused Real:
    float
    double

cdef struct Job:
    Work* work
    int64_t phase

# One task's progress.
cdef struct Pass:
    const Row* row
    const Phase* phase
    int64_t left, columns  # the columns that it covers
    int64_t line, column  # of the next element; the column counts from `left`
    double sums[MAX_TERMS][STRIP]


cdef inline const Phase* phase_of(const Row* row, int64_t at) noexcept nogil:
    cdef Plan* plan = <Plan*>row.plan
    return &plan.phases[at] if plan != NULL and at < plan.count and row.length else NULL


cdef inline int64_t parts_of(int64_t count, int64_t size) noexcept nogil:
    return (count + size - 1) // size


cdef inline int64_t band_of(const Row* row, const Phase* phase) noexcept nogil:
    """The elements of one task: whole rows, or for columns, whole matrices."""
    cdef int64_t unit = row.width if phase.kind == PER_ROW else row.width * row.height
    if phase.kind == PER_TENSOR or phase.kind == PER_ELEMENT:
        return row.span or BLOCK
    return max(BLOCK // unit, <int64_t>1) * unit


cdef inline int64_t strips_of(const Row* row, const Phase* phase) noexcept nogil:
    return parts_of(row.width, STRIP) if phase.kind == PER_COLUMN else 1


cdef vectorised add_up(const Real* terms, int64_t count, double* total) noexcept nogil:
    """A sum for each lane vectorises without leaving the order of additions to the compiler."""
    cdef Real[LANES] sums
    cdef int64_t lane, done = 0
    if count >= LANES:
        memset(sums, 0, sizeof(sums))
        while done + LANES <= count:
            for lane in range(LANES):
                sums[lane] += terms[done + lane]
            done += LANES
        for lane in range(LANES // 2):
            sums[lane] += sums[lane + LANES // 2]
        for lane in range(LANES // 4):
            sums[lane] += sums[lane + LANES // 4]
        total[0] += ((sums[0] + sums[4]) + (sums[2] + sums[6])) + ((sums[1] + sums[5]) + (sums[3] + sums[7]))
    for lane in range(done, count):
        total[0] += terms[lane]


cdef vectorised fold(Pass* p, int64_t term, const Real* terms, int64_t count) noexcept nogil:
    """Add terms to the sums of their lines, and store the mean of each line that they complete."""
    cdef int64_t i, run, line = p.line, column = p.column, height = p.row.height, width = p.row.width
    cdef int64_t columns = p.columns, left = height - line % height
    cdef Real* means = <Real*>p.row.addresses[p.phase.targets[term]]
    cdef double* sums = p.sums[term]
    cdef bint per_row = p.phase.kind == PER_ROW
    cdef double share = 1.0 / (width if per_row else height)
    means += line if per_row else line // height * width + p.left
    if (width if per_row else height) == 1:
        for i in range(count):
            means[column + i] = terms[i]
        return
    while count:
        run = min(count, columns - column)
        if not per_row:
            for i in range(run):
                sums[column + i] += terms[i]
        elif run < LANES:
            for i in range(run):
                sums[0] += terms[i]
        else:
            add_up(terms, run, sums)
        terms, count, column = terms + run, count - run, column + run
        if column < columns:
            break
        column, left = 0, left - 1
        if per_row:
            means[0], sums[0], means = <Real>(sums[0] * share), 0, means + 1
        elif left == 0:
            for i in range(columns):
                means[i], sums[i] = <Real>(sums[i] * share), 0
            means, left = means + width, height


cdef void cover(Pass* p, const int64_t* layout, Call* call, int64_t start, int64_t stop, Real* tiles,
                const char* gradient) noexcept nogil:
    cdef const Row* row = p.row
    cdef int64_t term, count, kind = p.phase.kind
    while start < stop:
        count = min(<int64_t>TILE, stop - start)
        if row.width:
            count = run_from(row, start % row.width, count)
        call.start, call.length = start, count
        for term in range(p.phase.terms):
            call.addresses[row.operands + term] = <int64_t>(
                <Real*>row.addresses[p.phase.targets[term]] + start if kind == PER_ELEMENT else tiles + term * TILE
            )
        call_on(<Kernel>p.phase.kernel, row, layout, call, READS_ALL, gradient)
        if kind == PER_TENSOR:
            for term in range(p.phase.terms):
                add_up(tiles + term * TILE, count, p.sums[term])
        elif kind != PER_ELEMENT:
            p.line, p.column = start // row.width, start % row.width - p.left
            for term in range(p.phase.terms):
                fold(p, term, tiles + term * TILE, count)
        start += count
        gradient += count * row.sizes[GRAD] if gradient != NULL else 0


cdef void phase_task(void* argument, int64_t task) noexcept nogil:
    cdef Work* work = (<Job*>argument).work
    cdef int64_t middle, low = 0, high = work.count
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (middle, high) if work.rows[middle].first_task <= task else (low, middle)
    cdef const Row* row = &work.rows[low]
    cdef const int64_t* layout = work.layouts + row.layout
    cdef double[MAX_TERMS * TILE] tiles
    cdef char[SCRATCH_BYTES] scratch
    cdef Call call
    cdef Pass p
    p.row, p.phase = row, phase_of(row, (<Job*>argument).phase)
    task -= row.first_task
    cdef int64_t term, band = band_of(row, p.phase), strips = strips_of(row, p.phase), strip = task % strips
    cdef int64_t start = task // strips * band, stop = min(start + band, row.length)
    p.left = row.width * strip // strips
    p.columns = row.width * (strip + 1) // strips - p.left
    for term in range(MAX_TERMS):
        memset(p.sums[term], 0, 8 * (p.columns if p.phase.kind == PER_COLUMN else 1))
    cdef void* memory = NULL
    cdef bint by_block = p.phase.kind == PER_TENSOR or p.phase.kind == PER_ELEMENT
    cdef char* gradient = uncrossed(row, layout, start, stop - start, &memory) if row.span and by_block else NULL
    begin_call(&call, row, work.control, scratch)
    call.streams = (<Job*>argument).phase == 0 and work.elements >= STREAMED_ELEMENTS
    if row.denormals:
        flush_denormals(False)
    while start < stop:
        low, high = (start + p.left, start + p.left + p.columns) if strips > 1 else (start, stop)
        if row.format == FLOAT64:
            cover(&p, layout, &call, low, high, <double*>tiles, gradient)
        else:
            cover(&p, layout, &call, low, high, <float*>tiles, gradient)
        start += row.width if strips > 1 else band
    if row.denormals:
        flush_denormals(True)
    free(memory)
    for term in range(p.phase.terms if p.phase.kind == PER_TENSOR else 0):
        work.sums[MAX_TERMS * (row.first_block + task) + term] = p.sums[term][0]


cdef int run_phases(Work* work) except -1 nogil:
    """A row with a matrix phase must be alone in `work`."""
    cdef Job job = Job(work, 0)
    cdef int64_t at, term, block, tasks
    cdef const Phase* phase
    cdef Row* row
    cdef double total
    for job.phase in range(MAX_PHASES):
        tasks = 0
        for at in range(work.count):
            row, phase = &work.rows[at], phase_of(&work.rows[at], job.phase)
            row.first_task = tasks
            tasks += parts_of(row.length, band_of(row, phase)) * strips_of(row, phase) if phase != NULL else 0
        if tasks == 0:
            break
        run_on(work, phase_task, &job, tasks, work.elements)
        for at in range(work.count):
            row, phase = &work.rows[at], phase_of(&work.rows[at], job.phase)
            if phase != NULL and phase.kind == PER_ELEMENT:
                with gil:
                    (<Worklist>work.worklist).transform(row.source)
            for term in range(phase.terms if phase != NULL and phase.kind == PER_TENSOR else 0):
                total = 0
                for block in range(row.first_block, row.first_block + row.blocks):
                    total += work.sums[MAX_TERMS * block + term]
                row.means[phase.targets[term]] = total / row.length
    return 0
