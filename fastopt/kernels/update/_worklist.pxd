from libc.stdint cimport int64_t

from fastopt.kernels.update._picks cimport MAX_OPERANDS, Picker, Picks
from fastopt.runtime._views cimport View

cdef enum:
    MAX_PHASES = 4  # these three are the limits in rules/parts.py
    MAX_TERMS = 2
    MAX_MEANS = 4

# What a phase's terms are kept for.
cdef enum:
    PER_ELEMENT, PER_ROW, PER_COLUMN, PER_TENSOR

cdef struct Phase:
    int64_t kernel, kind, terms
    int64_t targets[MAX_TERMS]  # as Spec.targets

# What a rule does beside its update.
cdef struct Plan:
    int64_t count
    Phase phases[MAX_PHASES]
    int64_t carry_kernel
    int64_t passing  # the operand of the matrix phase, or 0
    int64_t per[MAX_OPERANDS]
    bint has_lines

# One tensor's work. Every field is one word, so that a GPU can read the same rows.
cdef struct Row:
    int64_t length
    int64_t kernel
    int64_t format  # the parameter's
    int64_t operands
    int64_t group  # its place in Worklist.groups
    int64_t column  # which of the caller's groups it is in
    int64_t settings  # address of the group's float64 settings
    int64_t counter  # address of the count of steps taken, or 0 to use `step`
    int64_t step
    int64_t salt  # tells this tensor's rounding noise from the others'
    int64_t ndim  # 0 when all operands are packed alike
    int64_t layout  # where in `layouts` ndim × (extent, a stride per operand) start, outermost first
    int64_t first_block
    int64_t blocks
    int64_t picks  # address of its `Picks` if the gradient is of rows, or 0
    int64_t arrivals  # on a GPU, the blocks that have read the counter
    int64_t source  # for `Worklist.label`
    int64_t denormals  # whether the CPU must keep them
    int64_t span  # on the CPU, the elements of a block, if they are not BLOCK
    int64_t plan  # address of its `Plan`, or 0
    int64_t height, width  # of the last two axes, if a slot is per row or column
    int64_t first_task  # of the phase that the CPU is running
    int64_t carried  # address of the carried float64s. The means must follow it.
    double means[MAX_MEANS]
    int64_t addresses[MAX_OPERANDS]
    int64_t sizes[MAX_OPERANDS]  # of an element; 0 for 8-bit state and slots of lines, which have no strides

cdef struct Work:
    Row* rows
    int64_t count
    int64_t elements
    int64_t blocks
    int64_t* layouts
    Picks** picks  # of the rows that have them
    int64_t picks_count
    bint for_torch
    double* control  # of the clip, as in _update.pxd, or NULL
    double* norms  # a norm for each block
    int64_t norm_kernels[5]  # by format
    double* sums  # MAX_TERMS for each block
    void* worklist  # NULL unless a row has phases

cdef struct Span:
    char* low
    char* high
    int64_t source

cdef class Planned:
    cdef Plan plan

cdef class Worklist:
    cdef Work work
    cdef Span* spans
    cdef Py_ssize_t span_count, layout_words
    cdef readonly int device
    cdef readonly list groups, owners, pickers
    cdef list sources, tensors
    cdef bint checked
    cdef object clip, axes
    cdef readonly int64_t columns

    cpdef add(self, object variant, object settings, object names, list params, list grads,
              list states, object steps, object salts=*, object moved_at=*)
    cdef int add_forms(self, object variant, object settings, object names, list params, list grads,
                       list states, object steps, object salts, object moved_at) except -1
    cdef int add_rows(self, object variant, object settings, object names, list params, list grads,
                      list states, object steps, object salts, object moved_at, list carried) except -1
    cdef int read(self, View* views, int64_t source, object array, int wanted, int64_t rows=*,
                  int per=*) except -1
    cdef int64_t carried_by(self, int64_t source, object array, int64_t count) except -1
    cpdef transform(self, int64_t source)
    cdef Picker read_rows(self, View* views, int64_t source, object gradient)
    cdef int pick(self, Row* row, View* views, Picker picker, object moved_at) except -1
    cdef int64_t counter_of(self, int64_t source, object array) except -1
    cdef int lay_out(self, Row* row, View* views, bint in_c_order) except -1
    cpdef str label(self, int64_t source)
    cpdef check(self)
    cdef int check_indices(self) except -1
    cdef int check_cluster(self, Py_ssize_t start, Py_ssize_t stop) except -1
    cpdef mark_written(self)

cdef void deal_picks(Work* work) noexcept nogil
