"""An XLA FFI handler that runs the update on XLA's own buffers.

The structs follow jaxlib's xla/ffi/api/c_api.h, version 0.3, so that building needs no jaxlib.
"""

from fastopt.runtime._views import words_of

from cpython.pycapsule cimport PyCapsule_New
from libc.math cimport isfinite
from libc.stdint cimport int32_t, int64_t, uint32_t
from libc.stdlib cimport calloc, free, malloc
from libc.string cimport memcpy, memset

from fastopt.kernels.update._picks cimport MAX_OPERANDS
from fastopt.kernels.update._worklist cimport Plan, Row, Work
from fastopt.kernels.update._update cimport (
    ALARM, BLOCK, IN_A_ROW, MAX_NORM, NORM, SKIPPED, run_norm, run_update
)

cdef enum:
    API_MAJOR = 0
    API_MINOR = 3
    METADATA_EXTENSION = 1
    INVALID_ARGUMENT = 3
    F32 = 11
    MAX_SETTINGS = 32
    LIMIT = MAX_SETTINGS - 1  # the setting that is clip_norm

MOST_SETTINGS = MAX_SETTINGS

# A call's attribute is these words, the places of its traced settings, then a key for each leaf.
cdef struct Header:
    int64_t gives_change, counted, clipped, carries, traced, most_skips

cdef Header blank_header
HEADER = words_of(blank_header)

cdef struct Extension:
    size_t struct_size
    int type
    Extension* next

cdef struct Version:
    size_t struct_size
    void* extension
    int major
    int minor

cdef struct Metadata:
    size_t struct_size
    Version version
    uint32_t traits

cdef struct MetadataExtension:
    Extension base
    Metadata* metadata

cdef struct ErrorArgs:
    size_t struct_size
    void* extension
    const char* message
    int code

cdef struct Api:
    size_t struct_size
    void* extension
    Version version
    void* internal
    void* (*create_error)(ErrorArgs*) noexcept nogil

cdef struct Buffer:
    size_t struct_size
    void* extension
    int dtype
    void* data
    int64_t rank
    int64_t* dims

cdef struct Buffers:
    size_t struct_size
    void* extension
    int64_t size
    int* types
    Buffer** items

cdef struct Array:
    int dtype
    size_t size
    int64_t* data

cdef struct Attributes:
    size_t struct_size
    void* extension
    int64_t size
    int* types
    void** names
    Array** items

cdef struct CallFrame:
    size_t struct_size
    Extension* extension
    const Api* api
    void* context
    int stage
    Buffers args
    Buffers results
    Attributes attributes

# A kernel with its settings. Programs name one by a digest and not by address, because JAX may
# keep a compiled program on disk for another process.
cdef struct Recipe:
    int64_t key
    int64_t kernel, norm_kernel, carry_kernel
    int64_t format, operands
    int64_t has_weights  # whether the parameter is among the arguments
    int64_t masked  # the place of a setting that is not traced for this leaf, or -1
    int64_t sizes[MAX_OPERANDS]
    double settings[MAX_SETTINGS]
    Recipe* next

cdef Recipe* recipes = NULL


cdef Recipe* find(int64_t key) noexcept nogil:
    cdef Recipe* recipe = recipes
    while recipe != NULL and recipe.key != key:
        recipe = recipe.next
    return recipe


def register(int64_t key, kernels, int64_t format, sizes, settings, bint has_weights, int64_t masked):
    """Make a recipe known for the life of the process. 8-bit state has the size 0."""
    global recipes
    if len(sizes) > MAX_OPERANDS or len(settings) > MAX_SETTINGS:
        raise ValueError("the rule has too many slots or settings")
    if find(key) != NULL:
        return
    cdef Recipe* recipe = <Recipe*>calloc(1, sizeof(Recipe))
    if recipe == NULL:
        raise MemoryError()
    recipe.key, recipe.format, recipe.operands, recipe.next = key, format, len(sizes), recipes
    recipe.kernel, recipe.norm_kernel, recipe.carry_kernel = kernels
    recipe.has_weights, recipe.masked = has_weights, masked
    for at, size in enumerate(sizes):
        recipe.sizes[at] = size
    for at, value in enumerate(settings):
        recipe.settings[at] = value
    recipes = recipe


# Walks through a call's arguments, and through the results that are aliased to some of them.
cdef struct Cursor:
    CallFrame* frame
    int64_t argument, result


cdef inline int64_t length_of(const Buffer* buffer) noexcept nogil:
    cdef int64_t axis, length = 1
    for axis in range(buffer.rank):
        length *= buffer.dims[axis]
    return length


cdef void* take(Cursor* at, int64_t size, bint written) noexcept nogil:
    """The next argument, of elements of `size` bytes; or, if it is written, its result."""
    cdef Buffer* source = at.frame.args.items[at.argument]
    at.argument += 1
    if not written:
        return source.data
    cdef void* target = at.frame.results.items[at.result].data
    at.result += 1
    if target != source.data:
        memcpy(target, source.data, length_of(source) * size)
    return target


cdef const char* fill_rows(Cursor* at, const Header* header, Work* work, Plan* plan, double* settings) noexcept nogil:
    """The arguments are each leaf's parameter, gradient and slots, then the traced settings."""
    cdef const int64_t* places = <const int64_t*>(header + 1)
    cdef int64_t leaf, operand, traced, first_traced = at.frame.args.size - header.traced
    cdef Buffer* source
    cdef Recipe* recipe
    cdef Row* row
    cdef double value
    for leaf in range(work.count):
        recipe, row = find(places[header.traced + leaf]), &work.rows[leaf]
        if recipe == NULL:
            return "fastopt: this program was not traced in this process"
        row.length = length_of(at.frame.args.items[at.argument])
        for operand in range(recipe.operands):
            row.sizes[operand] = recipe.sizes[operand]
        for operand in range(not recipe.has_weights, recipe.operands):
            row.addresses[operand] = <int64_t>take(
                at, row.sizes[operand] or 1, operand > 1 or operand == header.gives_change
            )
        if not recipe.has_weights:
            row.addresses[0] = row.addresses[1]
        memcpy(settings, recipe.settings, sizeof(recipe.settings))
        for traced in range(header.traced):
            source = at.frame.args.items[first_traced + traced]
            value = (<float*>source.data)[0] if source.dtype == F32 else (<double*>source.data)[0]
            # No range is checked: a schedule that ends at 0 may round to just below.
            if not (value > 0 if places[traced] == LIMIT else isfinite(value)):
                return "fastopt: the learning rate must be finite, as must every setting, and clip_norm above 0"
            if places[traced] != recipe.masked:
                settings[places[traced]] = value
        row.kernel, row.operands, row.salt, row.format = recipe.kernel, recipe.operands, leaf, recipe.format
        row.settings, row.first_block = <int64_t>settings, work.blocks
        plan.carry_kernel, work.norm_kernels[row.format] = recipe.carry_kernel, recipe.norm_kernel
        work.blocks += max((row.length + BLOCK - 1) // BLOCK, <int64_t>1)
        work.elements += row.length
        settings += MAX_SETTINGS
    return NULL


cdef const char* step(Cursor* at, const Header* header, Work* work, Plan* plan) noexcept nogil:
    """After the leaves come the count, the carried numbers, and the clip's three numbers."""
    cdef int32_t no_count = 0
    cdef int32_t* count = <int32_t*>take(at, 4, True) if header.counted else &no_count
    cdef void* carried = take(at, 4, True) if header.carries else NULL
    cdef double[ALARM + 1] control
    cdef int64_t leaf
    if count[0] < 0:
        return "fastopt: the state's count is negative"
    cdef int32_t following = count[0] + (count[0] < 0x7FFFFFFF)  # it saturates, as Optax's does
    for leaf in range(work.count):
        work.rows[leaf].step, work.rows[leaf].carried = following, <int64_t>carried
    work.rows[0].plan = <int64_t>plan  # leaves step together, so one carries for all
    if not header.clipped:
        count[0] = following
        run_update(work)
        return NULL
    cdef float* norm = <float*>take(at, 4, True)
    cdef int32_t* skipped = <int32_t*>take(at, 4, True)
    cdef int32_t* in_a_row = <int32_t*>take(at, 4, True)
    control[SKIPPED], control[IN_A_ROW] = skipped[0], in_a_row[0]
    control[MAX_NORM] = (<double*>work.rows[0].settings)[LIMIT]
    work.control, work.norms = control, <double*>malloc(8 * work.blocks)
    if work.norms == NULL:
        return "fastopt: out of memory"
    run_norm(work)
    run_update(work)
    free(work.norms)
    norm[0], skipped[0], in_a_row[0] = <float>control[NORM], <int32_t>control[SKIPPED], <int32_t>control[IN_A_ROW]
    if in_a_row[0] == 0:
        count[0] = following
    for leaf in range(work.count if in_a_row[0] and header.gives_change else 0):
        memset(<void*>work.rows[leaf].addresses[1], 0, work.rows[leaf].length * work.rows[leaf].sizes[1])
    if in_a_row[0] >= header.most_skips:
        return "fastopt: clip_norm has skipped too many steps in a row, because a gradient is not finite"
    return NULL


cdef void* handle(CallFrame* frame) noexcept nogil:
    cdef Metadata* metadata
    if frame.extension != NULL and frame.extension.type == METADATA_EXTENSION:
        metadata = (<MetadataExtension*>frame.extension).metadata
        metadata.version = Version(sizeof(Version), NULL, API_MAJOR, API_MINOR)
        metadata.traits = 0
        return NULL
    cdef const Header* header = <const Header*>frame.attributes.items[0].data
    cdef Cursor at = Cursor(frame, 0, 0)
    cdef Work work
    cdef Plan plan
    cdef ErrorArgs error = ErrorArgs(sizeof(ErrorArgs), NULL, "fastopt: out of memory", INVALID_ARGUMENT)
    memset(&work, 0, sizeof(Work))
    memset(&plan, 0, sizeof(Plan))
    work.count = frame.attributes.items[0].size - sizeof(Header) // 8 - header.traced
    work.rows = <Row*>calloc(work.count, sizeof(Row))
    cdef double* settings = <double*>malloc(work.count * MAX_SETTINGS * sizeof(double))
    if work.rows != NULL and settings != NULL:
        error.message = fill_rows(&at, header, &work, &plan, settings)
    if error.message == NULL:
        error.message = step(&at, header, &work, &plan)
    free(work.rows)
    free(settings)
    return NULL if error.message == NULL else frame.api.create_error(&error)


def capsule():
    return PyCapsule_New(<void*>handle, NULL, NULL)
