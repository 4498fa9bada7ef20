# A maximum's gradient at one addition per output, however large the window.

cdef inline void scatter_pixel(
    int type, address window, const Entry* taps, size_t last, address shares, address indices, i64 channels
) noexcept nogil:
    cdef i64 c
    cdef float share
    cdef unsigned int tap
    for c in range(channels):
        memcpy(&share, <void*>(shares + 4 * c), 4)
        if type == U8:
            tap = (<const unsigned char*>indices)[c]
        else:
            memcpy(&tap, <void*>(indices + 4 * c), 4)
        (<float*>(window + taps[min(tap, last)].a))[c] += share


cdef void scatter(const Job* job, const Task* task, Scratch* scratch) noexcept nogil:
    """Kernel. What falls outside the task's region lands in a margin that is never read."""
    cdef Region region = region_of(task), held = outputs_over(job, region)
    cdef Region padded = inputs_of(job, held, True) if pixel_count(&held) else region
    cdef Span taps[3]
    cdef int axis, type = job.indices.type
    for axis in range(3):
        taps[axis] = Span(0, job.windows[axis].kernel)
        padded.span[D + axis].start = min(padded.span[D + axis].start, region.span[D + axis].start)
        padded.span[D + axis].stop = max(padded.span[D + axis].stop, region.span[D + axis].stop)
    cdef Patch dy = fetch(scratch, SOURCE_BIN, &job.source, held, float_vectors())
    cdef Patch indices = fetch(scratch, SECOND_BIN, &job.indices, held, Form(type, 1, 0, 0))
    cdef Patch dx = new_patch(scratch, SUMS_BIN, &padded, F32, VECTOR), starts = window_starts(job, dx)
    fill_rows(&dx, &region, 0)
    cdef Entry* offsets = <Entry*>reserve(scratch, BATCH_BIN, job.panels.taps * sizeof(Entry))
    cdef size_t last = list_taps(job, &dx, taps, 0, offsets) - 1
    cdef i64 pixel, pixels = pixel_count(&held), channels = length(held.span[C])
    cdef address* table = <address*>reserve(scratch, ROWS_BIN, 3 * pixels * sizeof(address))
    list_pixels(&starts, &held, list_pixels(&indices, &held, list_pixels(&dy, &held, table)))
    cdef address shares, chosen, window
    for pixel in range(pixels):
        shares, chosen, window = table[pixel], table[pixels + pixel], table[2 * pixels + pixel]
        if type == U8:
            scatter_pixel(U8, window, offsets, last, shares, chosen, channels)
        else:
            scatter_pixel(S32, window, offsets, last, shares, chosen, channels)
    store_region(scratch, &job.target, &dx, region)
