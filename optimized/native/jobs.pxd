# What the planner tells a kernel. planning/views.py and planning/jobs.py document the fields.

from libc.setjmp cimport jmp_buf, longjmp
from libc.stdint cimport int64_t as i64, intptr_t as address
from libc.stdlib cimport free
from libc.string cimport memset
from posix.stdlib cimport posix_memalign

cpdef enum:  # axes of a tensor (weights are K, C, D, H, W), then the further axes of a task
    N, C, D, H, W, GROUP, INPUT, FILTER_ROW, TASK_AXES

cpdef enum Type:
    F32, BF16, F16, U8, S8, S32, S16

cpdef enum Word:  # what the micro-kernel multiplies in each 32 bits: an f32, two s16, or four bytes
    FLOAT_WORD, PAIR_WORD, QUAD_WORD

cpdef enum Activation:
    IDENTITY, RELU, SIGMOID, PADE_SIGMOID

# FILTER is a depthwise convolution. The last three are the gradients of a maximum, an average and a filter.
cpdef enum Pooling:
    MAXIMUM, ARGMAX, AVERAGE, FILTER, ROUTE, SPREAD, FILTER_BACK

cpdef enum:
    ABSENT = -1

cdef enum:
    SLOTS = 12
    BINS = 16
    CACHE_LINE = 64

cdef struct Span:
    i64 start
    i64 stop

cdef struct View:
    int slot
    int type
    bint in_place
    i64 offset
    i64 size[5]
    i64 stride[5]
    i64 block[5]
    i64 outer[5]

cdef struct Window:
    i64 size
    i64 outputs
    i64 kernel
    i64 stride
    i64 before
    i64 dilation
    i64 counted_start
    i64 counted_stop

cdef struct Epilogue:
    View compensation
    View bias
    View multiply
    View add
    View mask
    int activation
    bint integer
    float zero_point

cdef struct Panels:
    i64 width
    i64 count
    i64 taps
    i64 words
    i64 groups
    i64 copies
    int slot
    i64 offset

cdef struct Job:
    View source
    View weights
    View target
    View indices
    Window windows[3]
    Epilogue epilogue
    Panels panels
    i64 group_in
    i64 group_out
    int word
    int per_word
    float shift
    int fill
    bint padded
    bint im2col
    bint joins_taps
    bint separable
    bint turning
    bint prefetches
    bint steps_back
    bint unpacks
    int pooling
    int tile
    i64 reduction_block
    i64 panel_block
    i64 group_block

cdef struct Task:
    Span span[TASK_AXES]
    i64 copy
    i64 first

cdef struct Bin:
    void* data
    i64 size

cdef struct Scratch:
    address buffers[SLOTS]
    Bin bins[BINS]
    bint poison
    bint alarm
    bint out_of_memory
    jmp_buf escape

ctypedef void (*Kernel)(const Job*, const Task*, Scratch*) noexcept nogil


cdef inline bint grow(Bin* bin, i64 size, bint poison) noexcept nogil:
    """Makes room for `size` bytes of undefined content. Poison is NaN in every float type."""
    # A poisoned bin is never larger than asked, so that AddressSanitizer sees any overrun.
    if size > bin.size or bin.data == NULL or (poison and size != bin.size):
        free(bin.data)
        bin.size = size
        if posix_memalign(&bin.data, CACHE_LINE, max(size, 1)):
            bin.data = NULL
            bin.size = 0
            return False
    if poison:
        memset(bin.data, 0xFF, size)
    return True


cdef inline address reserve(Scratch* scratch, int bin, i64 size) noexcept nogil:
    # Kernels own nothing but their scratch, so a failure can leave them by one jump.
    if not grow(&scratch.bins[bin], size, scratch.poison):
        longjmp(scratch.escape, 1)
    return <address>scratch.bins[bin].data
