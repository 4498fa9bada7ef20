# A maximum's gradient at one addition per output, however large the window.

cdef inline void scatter_some(
    int type, int count, address window, const i64* offsets, size_t last, address shares, address indices
) noexcept nogil:
    cdef int c
    cdef float share
    cdef unsigned int tap
    cdef i64 chosen[8]
    for c in range(count):
        if type == U8:
            tap = (<const unsigned char*>indices)[c]
        else:
            memcpy(&tap, <void*>(indices + 4 * c), 4)
            tap = min(tap, last)
        chosen[c] = offsets[tap]
    for c in range(count):  # apart, so that no address waits for an earlier store
        memcpy(&share, <void*>(shares + 4 * c), 4)
        (<float*>(window + chosen[c]))[c] += share


cdef inline void scatter_pixel(
    int type, address window, const i64* offsets, size_t last, address shares, address indices, i64 channels
) noexcept nogil:
    cdef i64 c, whole = channels & -8
    for c from 0 <= c < whole by 8:
        scatter_some(
            type, 8, pinned(window + 4 * c), offsets, last, shares + 4 * c, indices + c * item_size(type)
        )
    for c in range(whole, channels):
        scatter_some(type, 1, window + 4 * c, offsets, last, shares + 4 * c, indices + c * item_size(type))


cdef const i64* list_offsets(const Job* job, const Patch* dx, Scratch* scratch) noexcept nogil:
    """By tap. Indices were checked, but another thread could change them: any byte finds an entry."""
    cdef i64 tap, count = max(job.panels.taps, 256)
    cdef Entry* taps = <Entry*>reserve(scratch, BATCH_BIN, count * sizeof(Entry))
    cdef i64* offsets = <i64*>taps
    cdef Span spans[3]
    for tap in range(3):
        spans[tap] = Span(0, job.windows[tap].kernel)
    list_taps(job, dx, spans, 0, taps)
    for tap in range(count):
        offsets[tap] = taps[tap].a if tap < job.panels.taps else 0
    return offsets


cdef void scatter(const Job* job, const Task* task, Scratch* scratch) noexcept nogil:
    """Kernel. What falls outside the task's region lands in a margin that is never read."""
    cdef Region region = region_of(task), held = outputs_over(job, region)
    cdef Region padded = inputs_of(job, held, True) if pixel_count(&held) else region
    cdef int axis, type = job.indices.type
    for axis in range(3):
        padded.span[D + axis].start = min(padded.span[D + axis].start, region.span[D + axis].start)
        padded.span[D + axis].stop = max(padded.span[D + axis].stop, region.span[D + axis].stop)
    cdef Patch dy = fetch(scratch, SOURCE_BIN, &job.source, held, float_vectors())
    cdef Patch indices = fetch(scratch, SECOND_BIN, &job.indices, held, Form(type, 1, 0, 0))
    cdef Patch dx = new_patch(scratch, SUMS_BIN, &padded, F32, VECTOR), starts = window_starts(job, dx)
    fill_rows(&dx, &region, 0)
    cdef const i64* offsets = list_offsets(job, &dx, scratch)
    cdef size_t last = job.panels.taps - 1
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
