"""The gather that converts: rows of any real type become float32 or float64."""

import numpy as np

cimport numpy as cnp
from libc.math cimport NAN
from libc.stdlib cimport free, malloc
from libc.stdint cimport int8_t, int16_t, int32_t, uint8_t, uint16_t, uint32_t, uint64_t

from fastopt.data._gather cimport Read, Source, copy_values, index_at, prefetch_row, prefetch_rows
from fastopt.data._gather cimport read_safely, rows_ahead, value_at
from fastopt.data._order cimport Order, Positions, rows_at
from fastopt.data._program cimport Steps, run_steps
from fastopt.runtime._bytes cimport vectorised, widen
from fastopt.runtime._pool cimport MAX_THREADS, run_tasks

cnp.import_array()

cdef enum:
    REGISTER_VALUES = 8192  # of the rows that a program works on at a time, if it has few steps
    TASK_ROWS = 512
    SEGMENT = 256  # values of an irregular row that are packed at a time

cdef struct Half:
    uint16_t bits

ctypedef long double extended

ctypedef fused Stored:
    float
    double
    extended
    Half
    int8_t
    int16_t
    int32_t
    int64_t
    uint8_t
    uint16_t
    uint32_t
    uint64_t

ctypedef fused Real:
    float
    double


cdef inline void convert_values(const Stored* values, int64_t count, Real* out,
                                const double* center, const double* scale) noexcept nogil:
    cdef int64_t i
    if center == NULL:
        for i in range(count):
            if Stored is Half:
                out[i] = widen(values[i].bits)
            else:
                out[i] = <Real>values[i]
    else:
        for i in range(count):
            if Stored is Half:
                out[i] = <Real>((widen(values[i].bits) - center[i]) * scale[i])
            else:
                out[i] = <Real>((<double>values[i] - center[i]) * scale[i])


cdef vectorised convert_typed(const Stored* base, Real* out, const Reader* layout, const int64_t* rows,
                              int64_t count, const Output* output) noexcept nogil:
    cdef Reader source = layout[0]
    cdef const double* center = output.center
    cdef const double* scale = output.scale
    cdef Stored[SEGMENT] packed
    cdef int64_t i, first, length, stride = output.stride, ahead = rows_ahead(&source)
    cdef bint plain = source.offsets == NULL and not source.swapped
    plain = plain and (<size_t>base | <size_t>source.stride) % sizeof(Stored) == 0
    prefetch_rows(&source, rows, min(ahead, count))
    for i in range(count):
        if i + ahead < count:
            prefetch_row(&source, rows[i + ahead])
        if plain and source.width == 1:  # a label: skip the vector loop's set-up
            convert_values(<const Stored*>(<const char*>base + rows[i] * source.stride), 1, out, center, scale)
        elif plain:
            convert_values(<const Stored*>(<const char*>base + rows[i] * source.stride), source.width, out, center, scale)
        else:
            first = 0
            while first < source.width:
                length = min(source.width - first, <int64_t>SEGMENT)
                copy_values(&source, rows[i], first, length, <char*>&packed[0])
                convert_values(&packed[0], length, out + first, center + first if center else NULL, scale + first)
                first += length
        out += stride


cdef inline void convert_from(const Stored* base, const Reader* source, const int64_t* rows,
                              int64_t count, const Output* out) noexcept nogil:
    if out.itemsize == 4:
        convert_typed(base, <float*>out.address, source, rows, count, out)
    else:
        convert_typed(base, <double*>out.address, source, rows, count, out)


cdef void expand_rows(const Reader* source, const int64_t* rows, int64_t count, Real* out,
                      const Output* output) noexcept nogil:
    """A CSR matrix's rows with their zeros."""
    cdef int64_t i, at, column
    cdef double value
    for i in range(count):
        for column in range(source.width):
            out[column] = 0 if output.center == NULL else <Real>(-output.center[column] * output.scale[column])
        for at in range(index_at(source, source.base, rows[i]), index_at(source, source.base, rows[i] + 1)):
            column, value = index_at(source, source.columns, at), value_at(source, at)
            out[column] = <Real>(value if output.center == NULL else (value - output.center[column]) * output.scale[column])
        out += output.stride


cdef vectorised work_out(const Reader* source, const int64_t* rows, int64_t count, Real* out,
                         const Output* output) noexcept nogil:
    """Short of memory, it gives NaN."""
    cdef const Steps* program = source.program
    cdef int64_t cells = program.cells, registers = cells + program.count, row = output.stride
    cdef int64_t i, j, size, done = 0, stride = min(max(REGISTER_VALUES // registers, <int64_t>8) | 8, count)
    cdef int64_t loaded = 0, most = max(min(count, 4 * REGISTER_VALUES // cells) // max(stride, <int64_t>1), <int64_t>1) * stride
    cdef double* columns = <double*>malloc(8 * (registers * stride + cells * most) + 8)
    cdef double* stored = columns + registers * stride
    cdef const double* values
    cdef double center, scale
    while done < count and columns != NULL:
        if done == loaded:
            loaded = min(done + most, count)
            convert_rows(<const Reader*>source.stored, rows + done, loaded - done, Output(<char*>stored, cells, 8, NULL, NULL))
        size, values = min(stride, count - done), stored + done % most * cells
        for j in range(cells):
            for i in range(size):
                columns[j * stride + i] = values[i * cells + j]
        run_steps(program, columns, stride, rows + done, size)
        for j in range(program.width):
            values = columns + program.outputs[j] * stride
            center, scale = output.center[j] if output.center else 0, output.scale[j] if output.center else 1
            for i in range(size):
                out[(done + i) * row + j] = <Real>((values[i] - center) * scale)
        done += size
    for i in range(done, count):
        for j in range(program.width):
            out[i * row + j] = NAN
    free(columns)


cdef void convert_rows(const Reader* source, const int64_t* rows, int64_t count, Output out) noexcept nogil:
    """The gather's C entry point. Complex sources are not supported."""
    if source.program != NULL and out.itemsize == 4:
        work_out(source, rows, count, <float*>out.address, &out)
    elif source.program != NULL:
        work_out(source, rows, count, <double*>out.address, &out)
    elif source.columns == NULL:
        read_safely(convert_loop, Read(source, rows, count, &out))
    elif out.itemsize == 4:
        expand_rows(source, rows, count, <float*>out.address, &out)
    else:
        expand_rows(source, rows, count, <double*>out.address, &out)


cdef void convert_loop(void* argument) noexcept nogil:
    cdef Read* read = <Read*>argument
    cdef const Reader* source = read.source
    cdef const int64_t* rows = read.rows
    cdef int64_t count = read.count
    cdef Output out = (<Output*>read.out)[0]
    cdef const char* base = source.base
    cdef int64_t size = source.itemsize
    if source.kind == b"f":
        if size == 4:
            convert_from(<const float*>base, source, rows, count, &out)
        elif size == 8:
            convert_from(<const double*>base, source, rows, count, &out)
        elif size == 2:
            convert_from(<const Half*>base, source, rows, count, &out)
        else:
            convert_from(<const extended*>base, source, rows, count, &out)
    elif source.kind == b"i":
        if size == 8:
            convert_from(<const int64_t*>base, source, rows, count, &out)
        elif size == 4:
            convert_from(<const int32_t*>base, source, rows, count, &out)
        elif size == 2:
            convert_from(<const int16_t*>base, source, rows, count, &out)
        else:
            convert_from(<const int8_t*>base, source, rows, count, &out)
    elif size == 8:
        convert_from(<const uint64_t*>base, source, rows, count, &out)
    elif size == 4:
        convert_from(<const uint32_t*>base, source, rows, count, &out)
    elif size == 2:
        convert_from(<const uint16_t*>base, source, rows, count, &out)
    else:
        convert_from(<const uint8_t*>base, source, rows, count, &out)


cdef struct Converting:
    const Reader* source
    const Positions* order
    int64_t position, count
    Output out


cdef void converting_task(void* argument, int64_t task) noexcept nogil:
    cdef Converting* job = <Converting*>argument
    cdef int64_t[TASK_ROWS] rows
    cdef int64_t start = task * TASK_ROWS, count = min(job.count - start, <int64_t>TASK_ROWS)
    cdef Output out = job.out
    out.address += start * out.stride * out.itemsize
    rows_at(job.order, job.position + start, count, rows)
    convert_rows(job.source, rows, count, out)


def converted(Source source not None, Order order not None, int64_t position, int64_t count, cnp.ndarray out=None):
    """As `gather`, for one source that has a program."""
    if out is None:
        out = np.empty((count, *source.shape), source.dtype)
    if source.program is None or cnp.PyArray_NBYTES(out) < count * source.rows.width * source.dtype.itemsize:
        raise ValueError("the source has no program, or the output is too small")
    order.cover(position, count)
    cdef Output output = Output(cnp.PyArray_BYTES(out), source.rows.width, source.dtype.itemsize, NULL, NULL)
    cdef Converting job = Converting(&source.rows, &order.positions, position, count, output)
    with nogil:
        run_tasks(converting_task, &job, (count + TASK_ROWS - 1) // TASK_ROWS, MAX_THREADS)
    source.check()
    return out


cdef enum:
    SHARES = 16  # fixed, so that the thread count cannot change the sums
    TILE_ROWS = 128

cdef struct Moments:
    const Reader* source
    const Positions* order
    int64_t position
    int64_t count
    int64_t tile_rows
    const double* center
    const double* ones
    double* scratch  # for each share: sums, sums of squares, then a tile


cdef vectorised add_moments(const double* values, int64_t width, double* sums, double* squares) noexcept nogil:
    cdef int64_t i
    for i in range(width):
        sums[i] += values[i]
        squares[i] += values[i] * values[i]


cdef void moments_task(void* argument, int64_t share) noexcept nogil:
    cdef Moments* job = <Moments*>argument
    cdef int64_t[TILE_ROWS] rows
    cdef int64_t i, count, width = job.source.width
    cdef int64_t start = job.count * share // SHARES, stop = job.count * (share + 1) // SHARES
    cdef double* sums = job.scratch + share * (2 + job.tile_rows) * width
    cdef double* tile = sums + 2 * width
    while start < stop:
        count = min(stop - start, job.tile_rows)
        rows_at(job.order, job.position + start, count, rows)
        convert_rows(job.source, rows, count, Output(<char*>tile, width, 8, job.center, job.ones))
        for i in range(count):
            add_moments(tile + i * width, width, sums, sums + width)
        start += count


def moments(Source source not None, Order order not None, int64_t position, int64_t count,
            const double[::1] center):
    """Each column's sum of (x − center) and of its square, over `count` positions."""
    cdef int64_t width = source.rows.width, tile_rows = min(4096 // width + 1, <int64_t>TILE_ROWS)
    if center.shape[0] != width:
        raise ValueError(f"center has {center.shape[0]} values for {width} columns")
    order.cover(position, count)
    cdef const double[::1] ones = np.ones(width)
    scratch = np.zeros((SHARES, 2 + tile_rows, width))
    cdef double[:, :, ::1] memory = scratch
    cdef Moments job = Moments(
        &source.rows, &order.positions, position, count, tile_rows, &center[0], &ones[0], &memory[0, 0, 0]
    )
    with nogil:
        run_tasks(moments_task, &job, SHARES, MAX_THREADS)
    source.check()
    return scratch[:, :2].sum(axis=0)
