"""Checks the arrays of one step and lists their addresses. Nothing is written until all pass."""

import sys
from importlib import import_module

import numpy as np

from fastopt.runtime._views import NAMES, words_of
from fastopt.kernels.update.formats import Codes, packed_bytes
from fastopt.kernels.update.matrices import transform as transform_matrix, workspaces
from fastopt.kernels.update.overlap import first_overlap
from fastopt.kernels.update.rows import Rows
from fastopt.support.locks import first_use

cimport numpy as cnp
from cpython.mem cimport PyMem_Free, PyMem_Realloc
from libc.stdlib cimport llabs
from libc.string cimport memcmp, memcpy, memset

from fastopt.kernels.update._picks cimport MAX_PARTS, deal
from fastopt.kernels.update._crossed cimport span_for
from fastopt.kernels.update._update cimport BLOCK
from fastopt.runtime._pool cimport run_beside_torch, run_tasks
from fastopt.runtime._views cimport (
    BFLOAT16, FLOAT16, FLOAT32, FLOAT64, HOST, INT64, MAX_DIMS, UINT8, UINT16, as_tuple, describe
)

cnp.import_array()

cdef enum:
    PARAM, GRAD

# An operand's `source` packs its group, its parameter's index and its place in the row.
cdef enum:
    INDEX_SHIFT = 3
    GROUP_SHIFT = 35

cdef Row blank_row
FIELDS = words_of(blank_row)
ROW_WORDS = sizeof(Row) // 8
BLOCK_ELEMENTS = BLOCK
MAX_SLOTS = MAX_OPERANDS - 2


cdef type RowsType = Rows, CodesType = Codes
cdef tuple KINDS = ("element", "row", "column", "tensor")
cdef int64_t[5] norm_kernels  # by format, once compiled


cdef void* resized(void* memory, size_t size) except NULL:
    memory = PyMem_Realloc(memory, size)
    if memory == NULL:
        raise MemoryError()
    return memory


cdef object cpu(str name="cpu"):
    with first_use:
        return import_module(f"fastopt.kernels.update.{name}")  # which imports this module


cdef int64_t compile_for(object variant, int format) except 0:
    variant.cpu_kernels[format] = cpu().update_kernel(variant.specs[format])
    return variant.cpu_kernels[format]


cdef int64_t compile_for_rows(object variant, int format) except 0:
    variant.cpu_row_kernels[format] = cpu("cpu_rows").row_kernel(variant.specs[format].for_rows)
    return variant.cpu_row_kernels[format]


cdef class Planned:
    def __cinit__(self, spec, bint with_kernels):
        cdef Phase* phase
        for each in spec.phases:
            phase = &self.plan.phases[self.plan.count]
            phase.kind, phase.terms = KINDS.index(each.kind), len(each.targets)
            phase.kernel = cpu().update_kernel(each) if with_kernels else 0
            for at, target in enumerate(each.targets):
                phase.targets[at] = target
            if phase.kind == PER_ELEMENT:
                self.plan.passing = phase.targets[0]
            self.plan.count += 1
        for kind in (PER_ROW, PER_COLUMN):
            for operand in spec.operands_per(KINDS[kind]):
                self.plan.per[operand], self.plan.has_lines = kind, True
        if with_kernels and spec.rule.carried:
            self.plan.carry_kernel = cpu().carry_kernel(spec)


cdef Plan* plan_for(object variant, int format, bint on_host) except NULL:
    if (format, on_host) not in variant.plans:
        variant.plans.setdefault((format, on_host), Planned(variant.specs[format], on_host))
    return &(<Planned>variant.plans[format, on_host]).plan


cdef str place(int device):
    return "the CPU" if device == HOST else f"cuda:{device}"


cdef Span* sort_spans(Span* spans, Span* spare, Py_ssize_t count) noexcept:
    """By address; returns the buffer that holds the result.

    Arrays tend to be allocated in order, so merging the runs that are there beats qsort widely.
    """
    cdef Py_ssize_t start, middle, stop, left, right, at, merges = 2
    while merges > 1:
        start = merges = 0
        while start < count:
            middle = end_of_run(spans, start, count)
            stop = end_of_run(spans, middle, count)
            left, right = start, middle
            for at in range(start, stop):
                if right == stop or (left < middle and spans[left].low <= spans[right].low):
                    spare[at] = spans[left]
                    left += 1
                else:
                    spare[at] = spans[right]
                    right += 1
            start = stop
            merges += 1
        spans, spare = spare, spans
    return spans


cdef inline Py_ssize_t end_of_run(const Span* spans, Py_ssize_t at, Py_ssize_t count) noexcept:
    at += 1
    while at < count and spans[at - 1].low <= spans[at].low:
        at += 1
    return min(at, count)


cdef int list_axes(const View* view, int* axes, bint by_stride) noexcept:
    """List the axes longer than 1, in C order or outermost in memory first."""
    cdef int axis, at, count = 0
    for axis in range(view.ndim):
        if view.shape[axis] > 1:
            at = count
            while by_stride and at > 0 and llabs(view.strides[axes[at - 1]]) < llabs(view.strides[axis]):
                axes[at] = axes[at - 1]
                at -= 1
            axes[at] = axis
            count += 1
    return count


cdef inline int64_t length_of(const View* view) noexcept:
    cdef int64_t length = 1
    cdef int axis
    for axis in range(view.ndim):
        length *= view.shape[axis]
    return length


cdef bint is_aligned(const View* view) noexcept:
    cdef int64_t bits = <int64_t>view.address
    cdef int axis
    for axis in range(view.ndim):
        bits |= view.strides[axis] if view.shape[axis] > 1 else 0
    return bits & (view.itemsize - 1) == 0


cdef bint repeats_elements(const View* view) noexcept:
    cdef int[MAX_DIMS] axes
    cdef int at
    cdef int64_t extent = view.itemsize
    for at in reversed(range(list_axes(view, axes, True))):
        if llabs(view.strides[axes[at]]) < extent:
            return True
        extent += llabs(view.strides[axes[at]]) * (view.shape[axes[at]] - 1)
    return False


cdef Span span_of(const View* view, int64_t source) noexcept:
    cdef Span span = Span(view.address, view.address + view.itemsize, source)
    cdef int axis
    for axis in range(view.ndim):
        span.low += min(view.strides[axis], 0) * (view.shape[axis] - 1)
        span.high += max(view.strides[axis], 0) * (view.shape[axis] - 1)
    return span


cdef inline bint same_elements(const View* a, const View* b) noexcept:
    return a.address == b.address and memcmp(a.strides, b.strides, 8 * a.ndim) == 0


cdef bint has_packed_rows(const View* view) noexcept:
    cdef int64_t stride = view.itemsize
    cdef int axis
    for axis in reversed(range(1, view.ndim)):
        if view.shape[axis] > 1 and view.strides[axis] != stride:
            return False
        stride *= view.shape[axis]
    return is_aligned(view)


cdef bint is_packed(const View* view) noexcept:
    return has_packed_rows(view) and (
        view.shape[0] == 1 or view.strides[0] * view.shape[0] == view.itemsize * length_of(view)
    )


cdef void deal_task(void* work, int64_t at) noexcept nogil:
    deal((<Work*>work).picks[at])


cdef void deal_picks(Work* work) noexcept nogil:
    """Needed before each run, if the indices have changed."""
    cdef int64_t at, total = 0
    for at in range(work.picks_count):
        total += work.picks[at].count[0]
    if work.for_torch:
        run_beside_torch(deal_task, work, work.picks_count, total // 2048)
    else:
        run_tasks(deal_task, work, work.picks_count, total // 2048)


cdef class Worklist:
    """The rows of one step: `add` each group of parameters, `check`, then run it on its device."""

    def __cinit__(self):
        self.device = HOST
        self.groups, self.owners, self.sources, self.tensors, self.pickers = [], [], [], [], []

    def __dealloc__(self):
        PyMem_Free(self.work.rows)
        PyMem_Free(self.work.layouts)
        PyMem_Free(self.work.norms)
        PyMem_Free(self.work.sums)
        PyMem_Free(self.work.picks)
        PyMem_Free(self.spans)

    cpdef add(self, object variant, object settings, object names, list params, list grads,
              list states, object steps, object salts=None, object moved_at=None):
        """Add a row for each parameter that has a gradient.

        `states` holds a list of arrays for each of the variant's slots. `steps` is a tuple of this
        step's numbers, or else counts of the steps taken, which running the worklist advances: a list
        of int64 arrays of one element, or one array of them all. `salts` numbers the parameters,
        by default in the order added. With no variant, the worklist can only be checked.
        `moved_at(index)` gives an int64 for each row of a parameter, for averages under `Rows`.
        """
        if variant is None or variant.is_plain:
            self.add_rows(variant, settings, names, params, grads, states, steps, salts, moved_at, None)
        else:
            self.add_forms(variant, settings, names, params, grads, states, steps, salts, moved_at)
        self.columns += 1

    cdef int add_forms(self, object variant, object settings, object names, list params, list grads,
                       list states, object steps, object salts, object moved_at) except -1:
        cdef dict stored = dict(zip(variant.slots, states)), by_form = {}
        cdef View view
        for index, grad in enumerate(grads):
            if grad is not None:
                try:
                    describe(params[index], &view, [])
                except TypeError as error:
                    raise TypeError(f"parameter {names[index]} {error}") from None
                if (form := variant.form(view.ndim)) not in by_form:
                    by_form[form] = [None] * len(grads)
                by_form[form][index] = grad
        for form, own in by_form.items():
            if passing := form.rule.passing:
                stored[passing] = workspaces(params, own, names)
            operands = [stored[name] for name in form.operands]
            carried = stored[form.slots[0]] if form.rule.carried else None
            self.add_rows(form, settings, names, params, own, operands, steps, salts, moved_at, carried)
            if form.rule.phases:
                self.work.worklist = <void*>self
        return 0

    cdef int add_rows(self, object variant, object settings, object names, list params, list grads,
                      list states, object steps, object salts, object moved_at, list carried) except -1:
        cdef View[MAX_OPERANDS] views
        cdef Row* row
        cdef Py_ssize_t index, count = len(params)
        cdef int operand, operands = 2 + len(states), format = 0
        cdef int64_t source, kernel = 0, group = len(self.groups)
        cdef bytes wanted
        cdef bint opaque, denormals = variant is not None and variant.denormals
        cdef int64_t counters = 0
        cdef Picker picker
        cdef bint plain = variant is None or variant.is_plain
        cdef Plan* plan = NULL
        if type(steps) is not tuple and type(steps) is not list:
            describe(steps, views, self.owners)
            counters = <int64_t>views[0].address
        self.groups.append((variant, settings))
        self.sources.append((names, variant, [params, grads, *states]))
        self.checked = False
        self.work.rows = <Row*>resized(self.work.rows, (self.work.count + count) * sizeof(Row))
        self.spans = <Span*>resized(self.spans, (self.span_count + count * operands) * sizeof(Span))

        for index in range(count):
            if grads[index] is None:
                continue
            source = group << GROUP_SHIFT | index << INDEX_SHIFT
            self.read(views, source | PARAM, params[index], 0)
            if views[PARAM].format != format:
                format = views[PARAM].format
                wanted = bytes([format] * 2) if variant is None else variant.numbers[format]
                kernel, plan = 0, NULL if plain else plan_for(variant, format, self.device == HOST)
            picker = self.axes = None
            if isinstance(grads[index], RowsType):
                if plan != NULL and plan.count:
                    raise ValueError(
                        f"{self.label(source | GRAD)} is sparse, and {variant.rule.name} needs whole "
                        "tensors: give that parameter an element-wise rule, such as AdamW"
                    )
                picker = self.read_rows(views, source | GRAD, grads[index])
            else:
                self.read(views, source | GRAD, grads[index], format)
                if kernel == 0 and self.device == HOST and variant is not None:
                    kernel = variant.cpu_kernels.get(format) or compile_for(variant, format)
            for operand in range(2, operands):
                self.read(views, source | operand, (<list>states[operand - 2])[index], wanted[operand], -1,
                          plan.per[operand] if plan != NULL else PER_ELEMENT)

            row = &self.work.rows[self.work.count]
            memset(row, 0, sizeof(Row))
            row.length, row.format, row.kernel = length_of(&views[PARAM]), format, kernel
            row.operands, row.group, row.source, row.denormals = operands, group, source, denormals
            row.column, row.plan = self.columns, <int64_t>plan
            if carried is not None:
                row.carried = self.carried_by(source, carried[index], len(variant.rule.carried))
            row.salt = ((self.columns << 24) + index if salts is None else salts[index]) & 0xFFFFFFFF
            row.settings = <int64_t>cnp.PyArray_DATA(<cnp.ndarray?>settings)
            if type(steps) is tuple:
                row.step = steps[index]
            elif type(steps) is list:
                row.counter = self.counter_of(source, steps[index])
            else:
                row.counter = counters + 8 * index

            opaque = plan != NULL and (plan.passing or plan.has_lines)
            for operand in range(operands):
                row.addresses[operand] = <int64_t>views[operand].address
                row.sizes[operand] = views[operand].itemsize
                # A parameter may be its own gradient: each element is read before it is written.
                # Matrices take turns in one workspace.
                if length_of(&views[operand]) and not (operand and plan != NULL and operand == plan.passing) and (
                    operand != GRAD or picker is not None or not same_elements(&views[GRAD], &views[PARAM])
                ):
                    self.spans[self.span_count] = span_of(&views[operand], source | operand)
                    self.span_count += 1
                if views[operand].format == UINT8 or (plan != NULL and plan.per[operand]):
                    opaque, row.sizes[operand] = True, 0
                    memset(views[operand].strides, 0, 8 * views[PARAM].ndim)
            if plan != NULL and plan.has_lines:
                row.height, row.width = views[PARAM].shape[views[PARAM].ndim - 2], views[PARAM].shape[views[PARAM].ndim - 1]
            if picker is None:
                self.lay_out(row, views, opaque)
                if row.ndim and self.device == HOST:
                    row.span = span_for(row, self.work.layouts + row.layout)
                row.blocks = max((row.length + (row.span or BLOCK) - 1) // (row.span or BLOCK), <int64_t>1)
                self.work.elements += row.length
            else:
                if variant.averages and moved_at is None:
                    raise ValueError(
                        f"{self.label(source | GRAD)} is of rows, and with ema that needs an "
                        "Optimizer, which knows when each row last moved"
                    )
                self.pick(row, views, picker, moved_at(index) if variant.averages else None)
                if self.device == HOST:
                    row.kernel = variant.cpu_row_kernels.get(format) or compile_for_rows(variant, format)
            row.first_block = self.work.blocks
            self.work.blocks += row.blocks
            self.work.count += 1
        return 0

    cdef int64_t carried_by(self, int64_t source, object array, int64_t count) except -1:
        cdef View view
        try:
            describe(array, &view, self.owners)
        except TypeError:
            view.format = 0
        if not (
            view.format == FLOAT64 and view.ndim == 1 and view.shape[0] == count and view.writable
            and view.device == self.device and is_aligned(&view) and (count == 1 or view.strides[0] == 8)
        ):
            raise TypeError(f"state 'carried' of {self.label(source)} must be {count} float64s on its device")
        return <int64_t>view.address

    cpdef transform(self, int64_t source):
        """Run the matrix phase's function on a row's workspace."""
        _, variant, arrays = self.sources[source >> GROUP_SHIFT]
        own = arrays[2 + variant.operands.index(variant.rule.passing)]
        transform_matrix(variant.rule, own[(source >> INDEX_SHIFT) & 0xFFFFFFFF], self.groups[source >> GROUP_SHIFT][1])

    cdef Picker read_rows(self, View* views, int64_t source, object gradient):
        cdef View* param = &views[PARAM]
        cdef int64_t axis, width = 1
        cdef Picker picker
        if param.ndim == 0:
            raise ValueError(f"{self.label(source)} is of rows, but a single number has none")
        for axis in range(1, param.ndim):
            width *= param.shape[axis]
        try:
            picker = Picker(gradient, param.shape[0], width, MAX_PARTS if self.device == HOST else 1)
        except (TypeError, ValueError) as error:
            raise type(error)(f"the indices in {self.label(source)} {error}") from None
        rows = picker.count if picker.picks.places == NULL else len(gradient.values)
        self.read(views, source, gradient.values, param.format, rows)
        return picker

    cdef int pick(self, Row* row, View* views, Picker picker, object moved_at) except -1:
        """The layout is in C order and tall enough for both, so that it serves table and values."""
        cdef Picks* picks = &picker.picks
        cdef View stamps
        cdef int operand
        for operand in range(row.operands):
            picks.strides[operand] = views[operand].strides[0]
            picks.adjacent[operand] = has_packed_rows(&views[operand])
        views[PARAM].shape[0] = max(picks.height, views[GRAD].shape[0], <int64_t>2)
        self.lay_out(row, views, True)
        if moved_at is not None:
            describe(moved_at, &stamps, self.owners)
            picks.moved_at = <int64_t*>stamps.address
        row.picks, row.blocks = <int64_t>picks, picks.most_parts
        self.pickers.append(picker)
        self.work.picks = <Picks**>resized(self.work.picks, len(self.pickers) * sizeof(Picks*))
        self.work.picks[self.work.picks_count] = picks
        self.work.picks_count += 1
        self.work.elements += 2 * picker.count * picks.width  # scattered ones take longer
        return 0

    cdef int read(self, View* views, int64_t source, object array, int wanted, int64_t rows=-1,
                  int per=PER_ELEMENT) except -1:
        """With `rows`, the array must have that many, and otherwise the parameter's shape."""
        cdef int operand = source % MAX_OPERANDS
        cdef View* view = &views[operand]
        cdef View* param = &views[PARAM]
        if type(array) is CodesType and operand > GRAD:
            array, self.axes = array.array, array.axes
            if self.axes[:1] != (0,) or sorted(self.axes) != list(range(param.ndim)):
                raise ValueError(f"{self.label(source)} is for the axes {self.axes}, of another parameter")
        try:
            if describe(array, view, self.owners) and operand == PARAM:
                self.tensors.append(array)
                self.work.for_torch = True
        except TypeError as error:
            raise TypeError(f"{self.label(source)} {error}") from None
        if operand == PARAM and self.work.count == 0:
            self.device = view.device
        if view.device != self.device:
            raise ValueError(
                f"{self.label(source)} is on {place(view.device)} but the first parameter is on "
                f"{place(self.device)}: move it there, or use one optimizer for each device"
            )
        if operand > GRAD and view.format == UINT16:  # NumPy has no bfloat16 of its own
            view.format = BFLOAT16
        if not (FLOAT32 <= view.format <= FLOAT16 if operand == PARAM else view.format == wanted):
            expected = NAMES[wanted] or "float32, float64, bfloat16 or float16"
            raise TypeError(
                f"{self.label(source)} has dtype {getattr(array, 'dtype', None)}; expected {expected}"
            )
        if view.format == UINT8:
            size = packed_bytes(length_of(param))
            if view.ndim != 1 or view.shape[0] != size or (
                size and (view.strides[0] != 1 or <size_t>view.address % 16)
            ):
                raise ValueError(f"{self.label(source)} must be {size} adjacent bytes, 16-byte aligned")
        elif per != PER_ELEMENT:
            lines = list(as_tuple(param.shape, param.ndim))
            if len(lines) < 2:
                raise ValueError(f"{self.label(source)} is per {KINDS[per]}, which needs two axes")
            lines[-1 if per == PER_ROW else -2] = 1
            if as_tuple(view.shape, view.ndim) != tuple(lines) or (length_of(view) and not is_packed(view)):
                raise ValueError(f"{self.label(source)} must be contiguous, of shape {tuple(lines)}")
        elif rows >= 0:
            shape = (rows, *as_tuple(param.shape, param.ndim)[1:])
            if as_tuple(view.shape, view.ndim) != shape:
                raise ValueError(
                    f"{self.label(source)} has values of shape {as_tuple(view.shape, view.ndim)}; "
                    f"expected {shape}, a row for each index"
                )
        elif view.ndim != param.ndim or memcmp(view.shape, param.shape, 8 * view.ndim) != 0:
            raise ValueError(
                f"{self.label(source)} has shape {as_tuple(view.shape, view.ndim)}; "
                f"expected {as_tuple(param.shape, param.ndim)}"
            )
        if self.device != HOST and not is_aligned(view):
            raise ValueError(f"{self.label(source)} is not aligned to its element size")
        if operand != GRAD and not view.writable:
            raise ValueError(f"{self.label(source)} is read-only, and updates are made in place")
        if operand != GRAD and length_of(view) and repeats_elements(view):
            raise ValueError(
                f"{self.label(source)} overlaps itself, as a broadcast view does; pass a copy"
            )
        return 0

    cdef int64_t counter_of(self, int64_t source, object array) except -1:
        cdef View view
        describe(array, &view, self.owners)
        if view.format != INT64 or length_of(&view) != 1 or view.device != self.device or not view.writable:
            raise TypeError(f"the step count of {self.label(source)} must be one int64 on its device")
        if view.device == HOST and (<int64_t*>view.address)[0] < 0:
            raise ValueError(f"the step count of {self.label(source)} is negative")
        return <int64_t>view.address

    cdef int lay_out(self, Row* row, View* views, bint in_c_order) except -1:
        """Choose the walk through the elements, merging the axes that all operands let us merge."""
        cdef int[MAX_DIMS] axes
        cdef int64_t[MAX_DIMS * (1 + MAX_OPERANDS)] words
        cdef int64_t* last = NULL
        cdef int at, operand, ndim = 0, width = 1 + row.operands
        cdef int64_t extent
        cdef bint merges, packed
        if row.length == 0:
            return 0
        cdef int count = list_axes(&views[PARAM], axes, not in_c_order)
        if self.axes is not None:
            for at, axis in enumerate([axis for axis in self.axes if views[PARAM].shape[axis] > 1]):
                axes[at] = axis
        for at in range(count):
            extent = views[PARAM].shape[axes[at]]
            merges = ndim > 0
            for operand in range(row.operands):
                merges = merges and last[1 + operand] == extent * views[operand].strides[axes[at]]
            if not merges:
                last = &words[ndim * width]
                last[0] = 1
                ndim += 1
            last[0] *= extent
            for operand in range(row.operands):
                last[1 + operand] = views[operand].strides[axes[at]]
        if ndim == 0:
            ndim, words[0] = 1, 1
            memcpy(&words[1], row.sizes, 8 * row.operands)
        packed = ndim == 1 and not row.width
        for operand in range(row.operands):
            packed = packed and words[1 + operand] == row.sizes[operand]
            packed = packed and row.addresses[operand] & (views[operand].itemsize - 1) == 0
        if not packed:
            row.ndim, row.layout = ndim, self.layout_words
            self.layout_words += ndim * width
            self.work.layouts = <int64_t*>resized(self.work.layouts, 8 * self.layout_words)
            memcpy(self.work.layouts + row.layout, words, 8 * ndim * width)
        return 0

    def clip_with(self, owner, size_t control):
        """Once all rows are added: scale gradients by the control block at this address."""
        cdef int64_t at, format
        self.clip, self.work.control = owner, <double*>control
        if self.device != HOST:
            return
        self.work.norms = <double*>resized(self.work.norms, 8 * self.work.blocks)
        for at in range(self.work.count):
            format = self.work.rows[at].format
            if self.work.rows[at].picks and format != FLOAT64:  # their sums are not narrowed
                format = FLOAT32
            if not norm_kernels[format]:
                norm_kernels[format] = cpu().norm_kernel(format)
            self.work.norm_kernels[format] = norm_kernels[format]

    @property
    def control(self):
        return <size_t>self.work.control

    @property
    def first_address(self):
        return self.work.rows[0].addresses[PARAM] if self.work.count else 0

    def __len__(self):
        return self.work.count

    cpdef str label(self, int64_t source):
        names, variant, _ = self.sources[source >> GROUP_SHIFT]
        name = f"parameter {names[(source >> INDEX_SHIFT) & 0xFFFFFFFF]}"
        cdef int operand = source % MAX_OPERANDS
        if operand == PARAM:
            return name
        if operand == GRAD:
            return f"the gradient of {name}"
        return f"state {variant.operands[operand - 2]!r} of {name}"

    cpdef check(self):
        """Refuse an index out of range, and arrays that share elements unless both are only read."""
        cdef Py_ssize_t start = 0, stop
        cdef char* high
        cdef bint written
        if self.checked:
            return
        self.spans = <Span*>resized(self.spans, 2 * self.span_count * sizeof(Span))
        if sort_spans(self.spans, self.spans + self.span_count, self.span_count) != self.spans:
            memcpy(self.spans, self.spans + self.span_count, self.span_count * sizeof(Span))
        while start < self.span_count:
            stop, high, written = start, self.spans[start].high, False
            while stop < self.span_count and self.spans[stop].low < high:
                high = max(high, self.spans[stop].high)
                written |= self.spans[stop].source % MAX_OPERANDS != GRAD
                stop += 1
            if written and stop - start > 1:
                self.check_cluster(start, stop)
            start = stop
        if self.work.picks_count:
            self.check_indices()
        if self.work.worklist:
            self.work.sums = <double*>resized(self.work.sums, 8 * MAX_TERMS * self.work.blocks)
        self.checked = True

    cdef int check_indices(self) except -1:
        with nogil:
            deal_picks(&self.work)
        pickers = iter(self.pickers)
        for at in range(self.work.count):
            if self.work.rows[at].picks:
                indices, height = next(pickers).indices, (<Picks*>self.work.rows[at].picks).height
                if not (<Picks*>self.work.rows[at].picks).in_range:
                    position = np.argmax((indices < 0) | (indices >= height))
                    raise ValueError(
                        f"{self.label(self.work.rows[at].source | GRAD)} has the index "
                        f"{indices[position]} at position {position}, but there are {height} rows"
                    )
        return 0

    cdef int check_cluster(self, Py_ssize_t start, Py_ssize_t stop) except -1:
        """Address ranges meet, as those of a matrix's columns do: look at the elements."""
        cdef View view
        cdef int64_t source
        sources = sorted([self.spans[at].source for at in range(start, stop)])
        layouts = []
        for source in sources:
            arrays = self.sources[source >> GROUP_SHIFT][2][source % MAX_OPERANDS]
            array = arrays[(source >> INDEX_SHIFT) & 0xFFFFFFFF]
            array = array.values if isinstance(array, RowsType) else array
            describe(array.array if type(array) is CodesType else array, &view, [])
            layouts.append((
                view.address - self.spans[start].low,
                (*as_tuple(view.shape, view.ndim), view.itemsize),
                (*as_tuple(view.strides, view.ndim), 1),
                source % MAX_OPERANDS != GRAD,
            ))
        if pair := first_overlap(tuple(layouts)):
            raise ValueError(
                f"{self.label(sources[pair[1]])} shares memory with {self.label(sources[pair[0]])}: "
                "list each parameter once, and give gradients and state memory of their own"
            )
        return 0

    cpdef mark_written(self):
        """Let torch's autograd notice writes that it did not make."""
        if self.tensors:
            sys.modules["torch"].autograd.graph.increment_version(self.tensors)

    def export(self):
        """Copies of the rows, ROW_WORDS words each, and of the layouts."""
        rows = np.empty((self.work.count, ROW_WORDS), np.int64)
        layouts = np.empty(self.layout_words, np.int64)
        if self.work.count:
            memcpy(cnp.PyArray_DATA(rows), self.work.rows, rows.nbytes)
        if self.layout_words:
            memcpy(cnp.PyArray_DATA(layouts), self.work.layouts, layouts.nbytes)
        return rows, layouts
