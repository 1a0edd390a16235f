"""Copies rows out of arrays in any order, without the GIL."""

import math

import numpy as np

from fastopt.data.mapping import FileChangedError

cimport numpy as cnp
from cpython.mem cimport PyMem_Free, PyMem_Malloc
from libc.string cimport memcmp, memcpy

from fastopt.data._guard cimport survives
from fastopt.data._program cimport Program
from fastopt.data._order cimport Order, Positions, rows_at
from fastopt.runtime._bytes cimport copy_bytes, vectorised
from fastopt.runtime._pool cimport MAX_THREADS, run_beside_torch, run_tasks

cnp.import_array()

cdef enum:
    TASK_ROWS = 1024
    TASK_BYTES = 65536


cdef class Source:
    """One array of a dataset. Rows come out packed, in the machine's byte order.

    For a CSR `matrix`, which `sparse.own_csr` has made, `array` is where its rows start.
    With a `program`, rows are what it makes of the array's, as `dtype`.
    """

    def __cinit__(self, cnp.ndarray array not None, mapping=None, matrix=None, Program program=None, dtype="f"):
        self.array, self.dtype = array, array.dtype.newbyteorder("=")
        self.shape = (<object>array).shape[1:]
        parts = 2 if array.dtype.kind == "c" else 1
        self.rows.base = cnp.PyArray_BYTES(array)
        self.rows.stride = cnp.PyArray_STRIDE(array, 0)
        self.rows.width = math.prod(self.shape) * parts
        self.rows.itemsize = array.dtype.itemsize // parts
        self.rows.swapped = not array.dtype.isnative
        self.rows.kind = ord(array.dtype.kind)
        self.rows.offsets = NULL
        if not array[:1].flags.c_contiguous:
            offsets = np.zeros(1, np.int64)
            strides = (*(<object>array).strides[1:], self.rows.itemsize)
            for extent, stride in zip((*self.shape, parts), strides):
                offsets = np.add.outer(offsets, np.arange(extent) * stride).ravel()
            self.offsets = offsets
            self.rows.offsets = <int64_t*>cnp.PyArray_DATA(offsets)
        self.row_bytes = self.rows.width * self.rows.itemsize
        if matrix is not None:
            self.matrix, self.dtype, self.shape = matrix, matrix.dtype, matrix.shape[1:]
            self.row_bytes += (matrix.data.nbytes + matrix.indices.nbytes) // max(len(array), 1)
            self.longest_row = np.diff(matrix.indptr).max(initial=0)
            self.values = np.ascontiguousarray(matrix.data.real, "f" if self.dtype == "f" else "d")
            self.rows.width, self.rows.itemsize = self.shape[0], self.values.itemsize
            self.rows.columns = cnp.PyArray_BYTES(<cnp.ndarray?>matrix.indices)
            self.rows.values = cnp.PyArray_BYTES(<cnp.ndarray?>self.values)
        if mapping is not None:
            self.mapping, self.rows.torn = mapping, &self.torn
            self.header, self.header_address = mapping.header, <char*><size_t>mapping.file_start
        if program is not None:
            if self.rows.width != program.steps.cells or parts == 2:
                raise ValueError(f"rows of shape {self.shape} are not the {program.steps.cells} numbers expected")
            self.stored, self.program = self.rows, program
            self.rows.program, self.rows.stored, self.rows.width = &program.steps, &self.stored, program.steps.width
            self.dtype, self.shape = np.dtype(dtype), (self.rows.width,)
            self.row_bytes = max(self.row_bytes, self.rows.width * self.dtype.itemsize)

    cpdef check(self):
        """After reading: raise if the file no longer is what the rows were taken for."""
        if self.mapping is None:
            return
        cdef Comparison header = Comparison(self.header_address, self.header, len(self.header), False)
        if self.torn or not (survives(compare, &header) and header.equal):
            raise FileChangedError(f"{self.mapping.path} was truncated or rewritten after it was opened")


cdef struct Comparison:
    const char* found
    const char* expected
    size_t size
    bint equal


cdef void compare(void* argument) noexcept nogil:
    cdef Comparison* job = <Comparison*>argument
    job.equal = memcmp(job.found, job.expected, job.size) == 0


cdef void read_safely(Reading loop, Read read) noexcept nogil:
    if read.source.torn == NULL:
        loop(&read)
    elif not survives(loop, &read):
        read.source.torn[0] = True


cdef void prefetch_rows(const Reader* source, const int64_t* rows, int64_t count) noexcept nogil:
    cdef int64_t i
    for i in range(count):
        prefetch_row(source, rows[i])


cdef void copy_values(const Reader* source, int64_t row, int64_t first, int64_t count, char* out) noexcept nogil:
    """Part of one row, whatever its layout and byte order."""
    cdef const char* start = source.base + row * source.stride
    cdef int64_t i, j, size = source.itemsize
    cdef char* value
    if source.offsets == NULL:
        memcpy(out, start + first * size, count * size)
    else:
        for i in range(count):
            copy_bytes(out + i * size, start + source.offsets[first + i], size)
    if source.swapped:
        for i in range(count):
            value = out + i * size
            for j in range(size // 2):
                value[j], value[size - 1 - j] = value[size - 1 - j], value[j]


cdef vectorised copy_rows(Reader source, const int64_t* rows, int64_t count, char* out) noexcept nogil:
    cdef int64_t i, size = source.width * source.itemsize, ahead = rows_ahead(&source)
    cdef bint plain = source.offsets == NULL and not source.swapped
    prefetch_rows(&source, rows, min(ahead, count))
    for i in range(count):
        if i + ahead < count:
            prefetch_row(&source, rows[i + ahead])
        if plain:
            copy_bytes(out + i * size, source.base + rows[i] * source.stride, size)
        else:
            copy_values(&source, rows[i], 0, source.width, out + i * size)


cdef void copy_loop(void* argument) noexcept nogil:
    cdef Read* read = <Read*>argument
    copy_rows(read.source[0], read.rows, read.count, <char*>read.out)


cdef struct Target:
    const Reader* source
    char* out

cdef struct Gathering:
    const Positions* order
    int64_t position
    int64_t count
    int64_t task_rows
    Py_ssize_t arrays
    Target* targets


cdef void gather_task(void* argument, int64_t task) noexcept nogil:
    cdef Gathering* job = <Gathering*>argument
    cdef int64_t[TASK_ROWS] rows
    cdef int64_t start = task * job.task_rows, count = min(job.task_rows, job.count - start)
    cdef const Reader* source
    cdef Py_ssize_t at
    rows_at(job.order, job.position + start, count, rows)
    for at in range(job.arrays):
        source = job.targets[at].source
        read_safely(copy_loop, Read(source, &rows[0], count, job.targets[at].out + start * source.width * source.itemsize))


def gather(tuple sources, Order order not None, int64_t position, int64_t count, outputs=None, bint for_torch=False):
    """The rows at `count` positions of `order`, as one array for each source.

    `outputs` may supply the arrays: packed, and of at least `count` rows.
    """
    cdef Source source
    cdef int64_t tasks, row_bytes = 1
    cdef Gathering job = Gathering(&order.positions, position, count, 0, len(sources), NULL)
    order.cover(position, count)
    if outputs is None:
        outputs = [np.empty((count, *source.shape), source.dtype) for source in sources]
    job.targets = <Target*>PyMem_Malloc(job.arrays * sizeof(Target))
    if job.targets == NULL:
        raise MemoryError()
    try:
        for at, source in enumerate(sources):
            if source.matrix is not None or source.program is not None:
                raise TypeError("only the rows of a plain array can be copied")
            if cnp.PyArray_NBYTES(<cnp.ndarray?>outputs[at]) < count * source.rows.width * source.rows.itemsize:
                raise ValueError(f"output {at} is too small for {count} rows")
            job.targets[at] = Target(&source.rows, cnp.PyArray_BYTES(<cnp.ndarray?>outputs[at]))
            row_bytes += source.rows.width * source.rows.itemsize
        job.task_rows = min(TASK_BYTES // row_bytes + 1, <int64_t>TASK_ROWS)
        tasks = (count + job.task_rows - 1) // job.task_rows
        with nogil:
            if for_torch:
                run_beside_torch(gather_task, &job, tasks, MAX_THREADS)
            else:
                run_tasks(gather_task, &job, tasks, MAX_THREADS)
    finally:
        PyMem_Free(job.targets)
    for source in sources:
        source.check()
    return outputs
