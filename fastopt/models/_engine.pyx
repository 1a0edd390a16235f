"""Feeds rows to the compiled network: each thread gathers and computes its own tiles."""

from fastopt.runtime._views import words_of

cimport numpy as cnp
from cpython.exc cimport PyErr_CheckSignals
from libc.float cimport DBL_MAX, FLT_MAX
from libc.math cimport INFINITY, NAN, fabs
from libc.string cimport memcpy

from fastopt.data._convert cimport Output, convert_rows
from fastopt.data._gather cimport Source, index_at, value_at
from fastopt.data._order cimport Order, rows_at
from fastopt.runtime._bytes cimport prefetch, vectorised
from fastopt.runtime._pool cimport run_tasks

cnp.import_array()

cdef enum:
    TILE_LIMIT = 384
    VALUES_PER_THREAD = 12288

TILE_ROWS = TILE_LIMIT
STAGES = PREDICT, FORWARD, BACKWARD, SCORE, LINK

cdef Plan blank_plan
cdef Op blank_op
PLAN_FIELDS, OP_FIELDS = words_of(blank_plan), words_of(blank_op)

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


cdef vectorised screen(const Real* values, int64_t count, double* loss_sum) noexcept nogil:
    cdef Real limit = INFINITY
    cdef int bad = 0
    cdef int64_t i
    for i in range(count):
        bad |= not abs(values[i]) < limit
    if bad:
        loss_sum[0] = NAN


cdef inline void spoil_unless_finite(Pass* job, Plan* plan, const char* values, int64_t count) noexcept nogil:
    if job.itemsize == 4:
        screen(<const float*>values, count, &plan.loss_sum)
    else:
        screen(<const double*>values, count, &plan.loss_sum)


cdef bint list_entries(Pass* job) noexcept nogil:
    """Of the sparse features of these rows, after the batch's earlier ones. Are all finite?"""
    cdef int64_t[TILE_LIMIT] rows, firsts, stops
    cdef Reader source = job.features[0]
    cdef Entries out = job.entries
    cdef int64_t i, at, count, done = 0, end = out.starts[job.batch_row], place = out.starts[0] + job.batch_row
    cdef double limit = FLT_MAX if job.itemsize == 4 else DBL_MAX
    cdef bint bad = False
    while done < job.count:
        count = min(job.count - done, <int64_t>TILE_LIMIT)
        rows_at(job.order, job.position + done, count, rows)
        for i in range(count):
            firsts[i], stops[i] = index_at(&source, source.base, rows[i]), index_at(&source, source.base, rows[i] + 1)
            prefetch(source.columns + firsts[i] * source.stride)
            prefetch(source.values + firsts[i] * source.itemsize)
        for i in range(count):
            for at in range(firsts[i], stops[i]):
                out.columns[end], out.values[end] = index_at(&source, source.columns, at), value_at(&source, at)
                out.places[end] = place + done + i
                bad |= not fabs(out.values[end]) <= limit
                end += 1
            out.starts[job.batch_row + done + i + 1] = end
        done += count
    out.count[0] = end
    return not bad


cdef void load_tile(Pass* job, Plan* plan, int64_t start) noexcept nogil:
    cdef int64_t* rows = <int64_t*>plan.row_numbers
    cdef int64_t count = plan.rows, size = job.itemsize
    plan.batch_row = job.batch_row + start
    rows_at(job.order, job.position + start, count, rows)
    if job.entries.starts == NULL and job.features.width:
        convert_rows(job.features, rows, count, Output(<char*>plan + job.x, job.x_stride, size, job.center, job.inverse_scale))
    if job.fields:
        convert_rows(job.ids, rows, count, Output(<char*>plan + job.ids_tile, job.fields, 8, NULL, NULL))
    if job.targets != NULL:
        convert_rows(job.targets, rows, count, Output(<char*>plan.targets, job.y_stride, size, job.target_center, job.target_inverse_scale))
    if job.sample_weights != NULL:
        convert_rows(job.sample_weights, rows, count, Output(<char*>plan.sample_weights, 1, size, NULL, NULL))


cdef inline void call(Plan* plan, Op* op, int64_t stage) noexcept nogil:
    plan.stage = stage
    (<Kernel>op.kernel)(<int64_t*>op)


cdef inline Op* ops_of(Pass* job, Plan* plan, int64_t member) noexcept nogil:
    return <Op*>(plan + 1) + member * (job.layers + 1)


cdef Plan* begin_shard(Pass* job, int64_t shard, int64_t* start, int64_t* stop) noexcept nogil:
    cdef Plan* plan = <Plan*>(job.shards + shard * job.shard_bytes)
    plan.loss_sum, plan.scale, plan.first_tile, plan.step = 0, job.scale, True, job.step
    plan.part, plan.parts = 0, 1
    plan.class_weights, plan.classes = <size_t>job.class_weights, job.classes
    start[0], stop[0] = job.count * shard // job.team, job.count * (shard + 1) // job.team
    if job.sample_weights == NULL:
        fill(<char*>plan.sample_weights, min(job.tile_rows, stop[0] - start[0]), job.itemsize, 1)
    return plan


cdef void part_task(void* argument, int64_t part) noexcept nogil:
    """Some columns of the first shard's op, with this shard's scratch memory."""
    cdef Pass* job = <Pass*>argument
    cdef Plan* first = <Plan*>job.shards
    cdef Plan* plan = <Plan*>(job.shards + part * job.shard_bytes)
    cdef Op op = ops_of(job, first, 0)[job.shared_op]
    op.plan, op.scratch = <size_t>plan, ops_of(job, plan, 0)[job.shared_op].scratch
    plan.part, plan.parts = part, job.parts
    if part:
        plan.stage, plan.rows, plan.first_tile = first.stage, first.rows, first.first_tile
    (<Kernel>op.kernel)(<int64_t*>&op)


cdef inline void share(Pass* job, Plan* plan, Op* op, int64_t stage) noexcept nogil:
    if job.parts > 1 and op.splits:
        plan.stage, job.shared_op = stage, op - ops_of(job, plan, 0)
        run_tasks(part_task, job, job.parts, job.parts)
        plan.parts = 1
    else:
        call(plan, op, stage)


cdef void gradient_task(void* argument, int64_t shard) noexcept nogil:
    cdef Pass* job = <Pass*>argument
    cdef int64_t start, stop, member, at
    cdef Plan* plan = begin_shard(job, shard, &start, &stop)
    cdef Op* ops
    while start < stop:
        plan.rows = min(job.tile_rows, stop - start)
        load_tile(job, plan, start)
        for member in range(job.members):
            ops = ops_of(job, plan, member)
            for at in range(job.layers):
                share(job, plan, ops + at, FORWARD)
            call(plan, ops + job.layers, SCORE)
            for at in reversed(range(job.layers)):
                share(job, plan, ops + at, BACKWARD)
        plan.first_tile = False
        start += plan.rows


cdef inline void move_scores(Pass* job, Plan* plan, Op* loss, char* packed, bint back) noexcept nogil:
    """From the loss's tile to packed rows, or `back`."""
    cdef int64_t i, runs = plan.rows, size = loss.inputs * job.itemsize
    cdef char* tile = <char*>loss.x
    if loss.x_row == size:
        runs, size = 1, size * plan.rows
    for i in range(runs):
        if back:
            memcpy(tile + i * loss.x_row, packed + i * size, size)
        else:
            memcpy(packed + i * size, tile + i * loss.x_row, size)


cdef vectorised blend(Real* total, const Real* more, int64_t count, double factor) noexcept nogil:
    cdef int64_t i
    for i in range(count):
        total[i] = (total[i] + more[i]) * <Real>factor


cdef void predict_tile(Pass* job, Plan* plan) noexcept nogil:
    """Leave the mean of the members' scores in the place of the first member's."""
    cdef Op* first = ops_of(job, plan, 0) + job.layers
    cdef int64_t member, at, count = plan.rows * first.x_row // job.itemsize
    cdef double factor
    cdef Op* ops
    for member in range(job.members):
        ops, factor = ops_of(job, plan, member), 1.0 / job.members if member == job.members - 1 else 1.0
        for at in range(job.layers):
            share(job, plan, ops + at, PREDICT)
        if member and job.itemsize == 4:
            blend(<float*>first.x, <const float*>ops[job.layers].x, count, factor)
        elif member:
            blend(<double*>first.x, <const double*>ops[job.layers].x, count, factor)


cdef void forward_task(void* argument, int64_t shard) noexcept nogil:
    cdef Pass* job = <Pass*>argument
    cdef int64_t start, stop
    cdef Plan* plan = begin_shard(job, shard, &start, &stop)
    cdef Op* loss = ops_of(job, plan, 0) + job.layers
    cdef char* out
    while start < stop:
        plan.rows, out = min(job.tile_rows, stop - start), job.out + start * loss.inputs * job.itemsize
        load_tile(job, plan, start)
        # A saturated or dead unit would hide an infinite input.
        spoil_unless_finite(job, plan, <char*>plan + job.x, plan.rows * job.x_stride)
        predict_tile(job, plan)
        if job.targets != NULL:  # scoring replaces the scores with their slopes
            move_scores(job, plan, loss, out, False)
            call(plan, loss, SCORE)
            move_scores(job, plan, loss, out, True)
        if job.linked:
            call(plan, loss, LINK)
        move_scores(job, plan, loss, out, False)
        spoil_unless_finite(job, plan, out, plan.rows * loss.inputs)
        start += plan.rows


cdef vectorised sum_strip(Pass* job, const Strip* strip, Real* gradient, bint* finite) noexcept nogil:
    """Shards are added in a fixed order. A batch of several pieces is summed in float64."""
    cdef int64_t row, shard, i, width = strip.width, count = strip.rows * width
    cdef Real* target
    cdef const Real* source
    cdef const Real* second
    cdef Real limit = INFINITY
    cdef int bad = 0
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
    cdef double* totals = job.totals + strip.total
    if not (job.first_piece and job.last_piece):
        for i in range(count):
            totals[i] = gradient[i] + (0 if job.first_piece else totals[i])
            gradient[i] = <Real>totals[i]
    for i in range(count):
        bad |= not abs(gradient[i]) < limit
    if bad:
        finite[0] = False


cdef void sum_task(void* argument, int64_t index) noexcept nogil:
    cdef Pass* job = <Pass*>argument
    if job.itemsize == 4:
        sum_strip(job, &job.strips[index], <float*>job.strips[index].target, &job.finite)
    else:
        sum_strip(job, &job.strips[index], <double*>job.strips[index].target, &job.finite)


cdef class Engine:
    """Runs a `Workspace` over the rows last given to `bind`. One thread may use it at a time."""

    def __cinit__(self, workspace):
        cdef Pass* job = &self.job
        self.workspace = workspace
        job.shards = <char*>data_of(workspace.shards)
        job.max_shards, job.shard_bytes = workspace.shards.shape
        job.itemsize, job.members, job.layers = workspace.itemsize, workspace.members, workspace.layers
        job.tile_rows, job.shard_rows = workspace.tile_rows, workspace.shard_rows
        job.split_rows, job.split_team = workspace.split_rows, workspace.split_team
        job.piece_rows, job.y_stride = workspace.piece_rows, workspace.target_stride
        job.x, job.x_stride = workspace.inputs.start, workspace.inputs.stride // job.itemsize
        job.strips, job.strip_count = <Strip*>data_of(workspace.strips), len(workspace.strips)
        job.summed_values, job.work = workspace.summed_values, workspace.work
        job.ids_tile, job.fields = workspace.ids.start, workspace.ids.width
        job.rows_in_batch = <int64_t*>data_of(workspace.rows_in_batch)
        if listed := workspace.entries:
            job.entries = Entries(
                <int64_t*>data_of(listed.starts), <int64_t*>data_of(listed.columns),
                <int64_t*>data_of(listed.places), <double*>data_of(listed.values), <int64_t*>data_of(listed.count),
            )
        job.totals = <double*>data_of(workspace.totals)

    def bind(self, tuple sources, Order order, tuple scaling, tuple target_scaling, class_weights, list idle):
        """Sources are features, optionally targets, optionally row weights, and any embeddings' ids.

        A scaling is a center and an inverse scale, or two Nones. After a `with` block, the engine
        lets go of the data and joins `idle`.
        """
        cdef Pass* job = &self.job
        self.bound = sources, order, scaling, target_scaling, class_weights, idle
        if job.fields:
            job.ids, sources = &(<Source?>sources[-1]).rows, sources[:-1]
        job.features = &(<Source?>sources[0]).rows
        job.targets = &(<Source?>sources[1]).rows if len(sources) > 1 else NULL
        job.sample_weights = &(<Source?>sources[2]).rows if len(sources) > 2 else NULL
        job.order, job.alone = &order.positions, False
        job.center, job.inverse_scale = <double*>data_of(scaling[0]), <double*>data_of(scaling[1])
        job.target_center = <double*>data_of(target_scaling[0])
        job.target_inverse_scale = <double*>data_of(target_scaling[1])
        job.class_weights = <double*>data_of(class_weights)
        job.classes = 0 if class_weights is None else len(class_weights)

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
        cdef Pass* job = &self.job
        cdef double loss_sum = 0
        cdef int64_t shard
        job.position, job.count, job.scale = position, count, scale
        job.team, job.parts = max(<int64_t>1, min(job.max_shards, count // job.shard_rows)), 1
        if count <= job.split_rows:
            job.team, job.parts = 1, job.split_team
        if job.entries.starts != NULL and not list_entries(job):
            loss_sum = NAN
        run_tasks(task, job, job.team, 1 if job.alone else job.team)
        for shard in range(job.team):
            loss_sum += (<Plan*>(job.shards + shard * job.shard_bytes)).loss_sum
        return loss_sum

    cdef double add_piece(self, int64_t position, int64_t count, double scale, bint first, bint last) noexcept nogil:
        """Add these rows to a batch's gradient and return their loss; see `job.finite` too."""
        cdef Pass* job = &self.job
        job.batch_row = 0 if first else job.rows_in_batch[0]
        job.rows_in_batch[0] = job.batch_row + count
        cdef double loss_sum = self.run_shards(gradient_task, position, count, scale)
        job.first_piece, job.last_piece, job.finite = first, last, True
        run_tasks(sum_task, job, job.strip_count, job.summed_values // VALUES_PER_THREAD)
        return loss_sum

    def gradient(self, int64_t position, int64_t count, double scale, int64_t step=-1):
        """Put scale × the summed gradient of `count` rows in the workspace.

        Returns the summed loss and whether the gradient is finite.
        """
        cdef double loss_sum = 0
        cdef int64_t start, rows, piece = self.piece_rows
        self.job.step = step
        for start in range(0, count, piece):
            rows = min(piece, count - start)
            self.cover(position + start, rows)
            with nogil:
                loss_sum += self.add_piece(position + start, rows, scale, start == 0, start + rows == count)
            PyErr_CheckSignals()
        return loss_sum, self.job.finite

    def forward(self, int64_t position, cnp.ndarray out not None, bint linked):
        """Fill `out` with the scores of len(out) rows, or with what the loss's link makes of them.

        Returns their summed loss, 0 with no targets, and NaN if an input or output is not finite.
        """
        cdef double loss_sum = 0
        cdef int64_t start, count = len(out), piece = 4 * self.piece_rows
        self.job.linked, self.job.batch_row = linked, 0
        for start in range(0, count, piece):
            self.cover(position + start, min(piece, count - start))
            self.job.out = cnp.PyArray_BYTES(out) + start * cnp.PyArray_STRIDE(out, 0)
            with nogil:
                loss_sum += self.run_shards(forward_task, position + start, min(piece, count - start), 1)
            PyErr_CheckSignals()
        return loss_sum
