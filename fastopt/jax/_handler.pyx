"""An XLA FFI handler that runs the update on XLA's own buffers.

The structs follow jaxlib's xla/ffi/api/c_api.h, version 0.3, so that building needs no jaxlib.
"""

from cpython.pycapsule cimport PyCapsule_New
from libc.math cimport INFINITY
from libc.stdint cimport int32_t, int64_t, uint32_t
from libc.stdlib cimport calloc, free, malloc
from libc.string cimport memcpy

from fastopt.kernels.update._picks cimport MAX_OPERANDS
from fastopt.kernels.update._worklist cimport Row, Work
from fastopt.kernels.update._update cimport BLOCK, run_update

cdef enum:
    API_MAJOR = 0
    API_MINOR = 3
    METADATA_EXTENSION = 1
    INVALID_ARGUMENT = 3
    F32 = 11
    MAX_SETTINGS = 32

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
    int64_t kernel
    int64_t operands
    int64_t sizes[MAX_OPERANDS]
    double settings[MAX_SETTINGS]
    Recipe* next

cdef Recipe* recipes = NULL


cdef Recipe* find(int64_t key) noexcept nogil:
    cdef Recipe* recipe = recipes
    while recipe != NULL and recipe.key != key:
        recipe = recipe.next
    return recipe


def register(int64_t key, int64_t kernel, sizes, settings):
    """Make a recipe known for the life of the process."""
    global recipes
    if len(sizes) > MAX_OPERANDS or len(settings) > MAX_SETTINGS:
        raise ValueError("the rule has too many slots or settings")
    if find(key) != NULL:
        return
    cdef Recipe* recipe = <Recipe*>calloc(1, sizeof(Recipe))
    if recipe == NULL:
        raise MemoryError()
    recipe.key, recipe.kernel, recipe.operands, recipe.next = key, kernel, len(sizes), recipes
    for at, size in enumerate(sizes):
        recipe.sizes[at] = size
    for at, value in enumerate(settings):
        recipe.settings[at] = value
    recipes = recipe


cdef const char* fill_rows(CallFrame* frame, Work* work, double* settings) noexcept nogil:
    """Arguments: each leaf's parameter, gradient and slots; perhaps the count; perhaps the rate.

    Results, aliased to the arguments: each leaf's parameter and slots; perhaps the new count.
    """
    cdef int64_t leaf, operand, axis, argument = 0, result = 0
    cdef int32_t count = 1
    cdef Buffer* source
    cdef void* target
    cdef Recipe* recipe
    cdef Row* row
    cdef double rate
    for leaf in range(work.count):
        recipe, row = find(frame.attributes.items[0].data[leaf]), &work.rows[leaf]
        if recipe == NULL:
            return "fastopt: this program was not traced in this process"
        source, row.length = frame.args.items[argument], 1
        for axis in range(source.rank):
            row.length *= source.dims[axis]
        for operand in range(recipe.operands):
            source, target = frame.args.items[argument], frame.args.items[argument].data
            argument += 1
            if operand != 1:
                target = frame.results.items[result].data
                result += 1
                if target != source.data:
                    memcpy(target, source.data, row.length * recipe.sizes[operand])
            row.addresses[operand], row.sizes[operand] = <int64_t>target, recipe.sizes[operand]
        memcpy(settings + leaf * MAX_SETTINGS, recipe.settings, sizeof(recipe.settings))
        row.kernel, row.operands, row.salt = recipe.kernel, recipe.operands, leaf
        row.settings, row.first_block = <int64_t>(settings + leaf * MAX_SETTINGS), work.blocks
        work.blocks += max((row.length + BLOCK - 1) // BLOCK, <int64_t>1)
        work.elements += row.length
    if result < frame.results.size:
        count = (<int32_t*>frame.args.items[argument].data)[0]
        if count < 0:
            return "fastopt: the state's count is negative"
        count += count < 0x7FFFFFFF  # it saturates, as Optax's does
        (<int32_t*>frame.results.items[result].data)[0] = count
        argument += 1
    for leaf in range(work.count):
        work.rows[leaf].step = count
    if argument < frame.args.size:
        source = frame.args.items[argument]
        rate = (<float*>source.data)[0] if source.dtype == F32 else (<double*>source.data)[0]
        if not -INFINITY < rate < INFINITY:  # a schedule that ends at 0 may round to just below
            return "fastopt: the learning rate must be finite"
        for leaf in range(work.count):
            settings[leaf * MAX_SETTINGS] = rate
    return NULL


cdef void* handle(CallFrame* frame) noexcept nogil:
    cdef Metadata* metadata
    if frame.extension != NULL and frame.extension.type == METADATA_EXTENSION:
        metadata = (<MetadataExtension*>frame.extension).metadata
        metadata.version = Version(sizeof(Version), NULL, API_MAJOR, API_MINOR)
        metadata.traits = 0
        return NULL
    cdef Work work
    cdef ErrorArgs error = ErrorArgs(sizeof(ErrorArgs), NULL, "fastopt: out of memory", INVALID_ARGUMENT)
    work.count = frame.attributes.items[0].size
    work.rows = <Row*>calloc(work.count, sizeof(Row))
    work.elements = work.blocks = work.for_torch = work.picks_count = 0
    work.layouts, work.control = NULL, NULL
    cdef double* settings = <double*>malloc(work.count * MAX_SETTINGS * sizeof(double))
    if work.rows != NULL and settings != NULL:
        error.message = fill_rows(frame, &work, settings)
    if error.message == NULL:
        run_update(&work)
    free(work.rows)
    free(settings)
    return NULL if error.message == NULL else frame.api.create_error(&error)


def capsule():
    return PyCapsule_New(<void*>handle, NULL, NULL)
