"""Feeds rows to the compiled network: each thread gathers and computes its own tiles."""

cimport numpy as cnp
from cpython.exc cimport PyErr_CheckSignals
from libc.math cimport INFINITY
from libc.string cimport memcpy

from fastopt.data._convert cimport Output, convert_rows
from fastopt.data._gather cimport Source
from fastopt.data._order cimport Order, rows_at, vectorised
from fastopt.runtime._pool cimport run_tasks

cnp.import_array()

cdef enum:
    TILE_LIMIT = 384
    VALUES_PER_THREAD = 12288

TILE_ROWS = TILE_LIMIT

ctypedef fused Real:
    float
    double


cdef void* data_of(array) except? NULL:
    return NULL if array is None else cnp.PyArray_DATA(<cnp.ndarray?>array)


cdef inline void fill(char* values, int64_t count, int64_t itemsize, double value) noexcept nogil:
    cdef int64_t i
    if itemsize == 4:
        for i in range(count):
            (<float*>values)[i] = value
    else:
        for i in range(count):
            (<double*>values)[i] = value


cdef void load_tile(Job* job, Plan* plan, int64_t position) noexcept nogil:
    cdef int64_t[TILE_LIMIT] rows
    cdef int64_t count = plan.rows, size = job.itemsize
    rows_at(job.order, position, count, rows)
    convert_rows(job.features, rows, count, Output(<char*>plan + job.x, job.x_stride, size, job.center, job.inverse_scale))
    if job.targets != NULL:
        convert_rows(job.targets, rows, count, Output(plan.targets, job.y_stride, size, job.target_center, job.target_inverse_scale))
    if job.weights != NULL:
        convert_rows(job.weights, rows, count, Output(plan.weights, 1, size, NULL, NULL))


cdef inline void call(Job* job, Plan* plan, int64_t stages) noexcept nogil:
    plan.stages = stages
    job.kernel(<int64_t*>plan)


cdef Plan* begin_shard(Job* job, int64_t shard, int64_t* start, int64_t* stop) noexcept nogil:
    cdef Plan* plan = <Plan*>(job.shards + shard * job.shard_bytes)
    plan.loss_sum, plan.scale, plan.class_weights = 0, job.scale, job.class_weights
    start[0], stop[0] = job.count * shard // job.team, job.count * (shard + 1) // job.team
    if job.weights == NULL:
        fill(plan.weights, min(job.tile_rows, stop[0] - start[0]), job.itemsize, 1)
    return plan


cdef void gradient_task(void* argument, int64_t shard) noexcept nogil:
    cdef Job* job = <Job*>argument
    cdef int64_t start, stop, stages = FORWARD | SCORE | BACKWARD | FIRST_TILE
    cdef Plan* plan = begin_shard(job, shard, &start, &stop)
    while start < stop:
        plan.rows = min(job.tile_rows, stop - start)
        load_tile(job, plan, job.position + start)
        call(job, plan, stages)
        stages &= ~FIRST_TILE
        start += plan.rows


cdef void forward_task(void* argument, int64_t shard) noexcept nogil:
    cdef Job* job = <Job*>argument
    cdef int64_t i, start, stop, size = job.itemsize, row_bytes = job.outputs * size
    cdef Plan* plan = begin_shard(job, shard, &start, &stop)
    cdef char* z = <char*>plan + job.z
    cdef double screened
    while start < stop:
        plan.rows = min(job.tile_rows, stop - start)
        load_tile(job, plan, job.position + start)
        call(job, plan, SCREEN | FORWARD)
        if job.probabilities:
            # A loss's slope is the probability minus the target: ask for it with no target.
            screened = plan.loss_sum
            fill(plan.targets, plan.rows * job.y_stride, size, -1 if job.softmax else 0)
            call(job, plan, SCORE)
            plan.loss_sum = screened
        if job.z_stride == job.outputs:
            memcpy(job.out + start * row_bytes, z, plan.rows * row_bytes)
        else:
            for i in range(plan.rows):
                memcpy(job.out + (start + i) * row_bytes, z + i * job.z_stride * size, row_bytes)
        if job.targets != NULL:
            call(job, plan, SCORE)
        start += plan.rows


cdef vectorised sum_strip(Job* job, const Strip* strip, Real* gradient, bint* finite) noexcept nogil:
    """Shards are added in a fixed order. A batch of several pieces is summed in float64."""
    cdef int64_t row, shard, i, width = strip.width, count = strip.rows * width
    cdef Real* target
    cdef const Real* source
    cdef const Real* second
    cdef Real limit = INFINITY
    cdef int bad = 0
    gradient += strip.target
    for row in range(strip.rows):
        target = gradient + row * width
        source = <const Real*>(job.shards + strip.source + row * strip.stride)
        if job.team == 1:
            memcpy(target, source, width * sizeof(Real))
        for shard in range(1, job.team):
            second = <const Real*>(job.shards + shard * job.shard_bytes + strip.source + row * strip.stride)
            for i in range(width):
                target[i] = source[i] + second[i]
            source = target
    cdef double* totals = job.totals + strip.target
    if not (job.first_piece and job.last_piece):
        for i in range(count):
            totals[i] = gradient[i] + (0 if job.first_piece else totals[i])
            gradient[i] = <Real>totals[i]
    for i in range(count):
        bad |= not abs(gradient[i]) < limit
    if bad:
        finite[0] = False


cdef void sum_task(void* argument, int64_t index) noexcept nogil:
    cdef Job* job = <Job*>argument
    if job.itemsize == 4:
        sum_strip(job, &job.strips[index], <float*>job.gradient, &job.finite)
    else:
        sum_strip(job, &job.strips[index], <double*>job.gradient, &job.finite)


cdef class Engine:
    """Runs a `Workspace` over the rows last given to `bind`. One thread may use it at a time."""

    def __cinit__(self, workspace):
        cdef Job* job = &self.job
        self.workspace = workspace
        job.kernel = <Kernel><size_t>workspace.kernel
        job.shards = <char*>data_of(workspace.shards)
        job.max_shards, job.shard_bytes = workspace.shards.shape
        job.itemsize, job.softmax = workspace.itemsize, workspace.softmax
        job.tile_rows, job.shard_rows = workspace.tile_rows, workspace.shard_rows
        job.piece_rows, job.y_stride = workspace.piece_rows, workspace.target_stride
        bottom, top = workspace.layers[0], workspace.layers[-1]
        job.x, job.x_stride = bottom.x, bottom.x_row // job.itemsize
        job.z, job.z_stride, job.outputs = top.z, top.z_row // job.itemsize, top.outputs
        job.strips, job.strip_count = <Strip*>data_of(workspace.strips), len(workspace.strips)
        job.gradient, job.values = <char*>data_of(workspace.gradient), len(workspace.gradient)
        job.totals = <double*>data_of(workspace.totals)

    def bind(self, tuple sources, Order order, tuple scaling, tuple target_scaling, class_weights, list idle):
        """Sources are features, then optionally targets, then optionally row weights.

        A scaling is a center and an inverse scale, or two Nones. After a `with` block, the engine
        lets go of the data and joins `idle`.
        """
        cdef Job* job = &self.job
        self.bound = sources, order, scaling, target_scaling, class_weights, idle
        job.features = &(<Source?>sources[0]).rows
        job.targets = &(<Source?>sources[1]).rows if len(sources) > 1 else NULL
        job.weights = &(<Source?>sources[2]).rows if len(sources) > 2 else NULL
        job.order = &order.positions
        job.center, job.inverse_scale = <double*>data_of(scaling[0]), <double*>data_of(scaling[1])
        job.target_center = <double*>data_of(target_scaling[0])
        job.target_inverse_scale = <double*>data_of(target_scaling[1])
        job.class_weights = <double*>data_of(class_weights)

    def cover(self, position, count):
        return self.bound[1].cover(position, count)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        idle, self.bound = self.bound[-1], None
        idle.append(self)

    @property
    def piece_rows(self):
        """Rows that take milliseconds at most."""
        return self.job.piece_rows * self.job.max_shards

    cdef double run_shards(self, void (*task)(void*, int64_t) noexcept nogil, int64_t position, int64_t count, double scale) noexcept nogil:
        cdef Job* job = &self.job
        cdef double loss_sum = 0
        cdef int64_t shard
        job.position, job.count, job.scale = position, count, scale
        job.team = max(<int64_t>1, min(job.max_shards, count // job.shard_rows))
        run_tasks(task, job, job.team, job.team)
        for shard in range(job.team):
            loss_sum += (<Plan*>(job.shards + shard * job.shard_bytes)).loss_sum
        return loss_sum

    cdef double add_piece(self, int64_t position, int64_t count, double scale, bint first, bint last) noexcept nogil:
        """Add these rows to a batch's gradient and return their loss; see `job.finite` too."""
        cdef Job* job = &self.job
        cdef double loss_sum = self.run_shards(gradient_task, position, count, scale)
        job.first_piece, job.last_piece, job.finite = first, last, True
        run_tasks(sum_task, job, job.strip_count, job.values // VALUES_PER_THREAD)
        return loss_sum

    def gradient(self, int64_t position, int64_t count, double scale):
        """Put scale × the summed gradient of `count` rows in the workspace.

        Returns the summed loss and whether the gradient is finite.
        """
        cdef double loss_sum = 0
        cdef int64_t start, rows, piece = self.piece_rows
        for start in range(0, count, piece):
            rows = min(piece, count - start)
            self.cover(position + start, rows)
            with nogil:
                loss_sum += self.add_piece(position + start, rows, scale, start == 0, start + rows == count)
            PyErr_CheckSignals()
        return loss_sum, self.job.finite

    def forward(self, int64_t position, cnp.ndarray out not None, bint probabilities):
        """Fill `out` with the scores or probabilities of len(out) rows.

        Returns their summed loss, 0 with no targets, and NaN if an input is not finite.
        """
        cdef double loss_sum = 0
        cdef int64_t start, count = len(out), piece = 4 * self.piece_rows
        self.job.probabilities = probabilities
        for start in range(0, count, piece):
            self.cover(position + start, min(piece, count - start))
            self.job.out = cnp.PyArray_BYTES(out) + start * self.job.outputs * self.job.itemsize
            with nogil:
                loss_sum += self.run_shards(forward_task, position + start, min(piece, count - start), 1)
            PyErr_CheckSignals()
        return loss_sum
