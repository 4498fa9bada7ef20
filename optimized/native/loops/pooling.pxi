# Pooling and small depthwise filters, forward and backward: one sweep over whole windows, or one per axis.

cdef Region outputs_over(const Job* job, Region region) noexcept nogil:
    """The outputs whose windows may cover a region of inputs."""
    cdef int axis
    cdef const Window* w
    cdef i64 last
    for axis in range(D, W + 1):
        w = &job.windows[axis - D]
        last = (w.kernel - 1) * w.dilation - w.before
        region.span[axis] = steps_inside(region.span[axis], -w.before, last, w.stride, Span(0, w.outputs))
    return region


cdef void reach_forward(const Window* w, Span outputs, Reach* table, SweepAxis* axis) noexcept nogil:
    cdef i64 output
    cdef Span taps
    axis.step, axis.tap_step, axis.period = w.dilation, 1, 1
    for output in range(outputs.start, outputs.stop):
        taps = taps_inside(w, output, Span(0, w.size))
        table[output] = Reach(
            output * w.stride - w.before + taps.start * w.dilation, length(taps), taps.start
        )


cdef void reach_backward(
    const Window* w, Span inputs, Span outputs, Reach* table, SweepAxis* axis
) noexcept nogil:
    """The outputs that cover an input are evenly spaced, and so are their taps."""
    cdef i64 common = w.stride, other = w.dilation, output, tap, position
    while other:
        common, other = other, common % other
    axis.step, axis.tap_step, axis.period = w.dilation // common, -(w.stride // common), w.stride
    memset(table + inputs.start, 0, length(inputs) * sizeof(Reach))
    cdef Span taps
    for output in range(outputs.start, outputs.stop):
        taps = taps_inside(w, output, overlap(inputs, Span(0, w.size)))
        for tap in range(taps.start, taps.stop):
            position = output * w.stride - w.before + tap * w.dilation
            if table[position].count == 0:
                table[position].first, table[position].tap = output, tap
            table[position].count += 1


cdef void plan_axes(
    const Job* job, const Region* region, const Region* held, SweepAxis* axes, Scratch* scratch
) noexcept nogil:
    cdef i64 weight = 1, size = length(region.span[D]) + length(region.span[H]) + length(region.span[W])
    cdef Reach* table = <Reach*>reserve(scratch, ROWS_BIN, size * sizeof(Reach))
    cdef Span span
    cdef int axis
    for axis in range(2, -1, -1):
        span = region.span[D + axis]
        axes[axis].reach, axes[axis].tap_weight = table - span.start, weight
        if job.pooling >= ROUTE:
            reach_backward(&job.windows[axis], span, held.span[D + axis], table - span.start, &axes[axis])
        else:
            reach_forward(&job.windows[axis], span, table - span.start, &axes[axis])
        table += length(span)
        weight *= job.windows[axis].kernel


cdef Layer new_layer(const Region* region, int bin, bint with_indices, Scratch* scratch) noexcept nogil:
    cdef Layer layer
    memset(&layer, 0, sizeof(layer))
    layer.values = new_patch(scratch, bin, region, F32, VECTOR)
    if with_indices:
        layer.indices = new_patch(scratch, OPERAND_BINS + bin, region, F32, VECTOR)
    return layer


cdef void sweep_into(Sweep* s, Region region, int bin, Scratch* scratch) noexcept nogil:
    """A sweep whose result is the next one's source."""
    s.region, s.target = region, new_layer(&region, bin, s.action == INDEXED_MAXIMUM, scratch)
    sweep(s, scratch)
    s.source = s.target


cdef void pool(const Job* job, const Task* task, Scratch* scratch) noexcept nogil:
    """Kernel."""
    cdef int mode = job.pooling, axis, bin = WORK_BIN
    cdef Region region = region_of(task)
    cdef Region held = outputs_over(job, region) if mode >= ROUTE else inputs_of(job, region, False)
    cdef SweepAxis axes[3]
    cdef SweepAxis unchanged = SweepAxis(NULL, 0, 0, 0, 1)
    cdef Sweep s
    plan_axes(job, &region, &held, axes, scratch)
    memset(&s, 0, sizeof(s))
    s.axes[0] = s.axes[1] = s.axes[2] = unchanged
    s.action = HASTY_MAXIMUM if mode == MAXIMUM else INDEXED_MAXIMUM if mode == ARGMAX else ADDING
    s.source.values = fetch(scratch, SOURCE_BIN, &job.source, held, Form(F32, VECTOR, job.shift, 0))
    if mode == ROUTE:
        s.action = ROUTING
        s.source.indices = fetch(scratch, SECOND_BIN, &job.indices, held, float_vectors())
    elif mode == SPREAD:
        s.divisors = job.windows
        sweep_into(&s, held, SECOND_BIN, scratch)
    elif mode == FILTER or mode == FILTER_BACK:
        s.action, s.weight_step = WEIGHING, 4 * job.panels.width
        s.weights = panel_at(
            job, scratch, 0, 0, region.span[C].start
        ) + 4 * (region.span[C].start % job.panels.width)

    # Innermost axis first: the first of equal maxima is then the first in row-major order.
    cdef int outermost = 0 if job.windows[0].kernel > 1 else 1
    s.divisors, s.least_index = NULL, -INFINITY
    for axis in range(2, outermost if job.separable else 2, -1):
        held.span[D + axis], s.axes[axis] = region.span[D + axis], axes[axis]
        sweep_into(&s, held, bin, scratch)
        s.axes[axis], axes[axis], bin = unchanged, unchanged, SPARE_BIN

    memcpy(s.axes, axes, sizeof(axes))
    s.region, s.least_index, s.divisors = region, 0, &job.windows[0] if mode == AVERAGE else NULL
    s.target.values = open_target(scratch, &job.target, &region)
    if mode == ARGMAX:
        s.target.indices = new_patch(scratch, SECOND_BIN, &region, F32, VECTOR)
    sweep(&s, scratch)
    if mode == ARGMAX:
        store_region(scratch, &job.indices, &s.target.indices, region)
    if job.target.slot != ABSENT:
        finish(job, &s.target.values, region, scratch)


cdef void scatter(const Job* job, const Task* task, Scratch* scratch) noexcept nogil:
    """Kernel: a maximum's gradient at one addition per output, however large the window."""
    cdef Region region = region_of(task), held = outputs_over(job, region)
    cdef Region padded = inputs_of(job, held, True) if pixel_count(&held) else region
    cdef Span taps[3]
    cdef int axis
    for axis in range(3):
        taps[axis] = Span(0, job.windows[axis].kernel)
        padded.span[D + axis].start = min(padded.span[D + axis].start, region.span[D + axis].start)
        padded.span[D + axis].stop = max(padded.span[D + axis].stop, region.span[D + axis].stop)
    cdef Patch dy = fetch(scratch, SOURCE_BIN, &job.source, held, float_vectors())
    cdef Patch indices = fetch(scratch, SECOND_BIN, &job.indices, held, float_vectors())
    cdef Patch dx = new_patch(scratch, SUMS_BIN, &padded, F32, VECTOR), starts = window_starts(job, dx)
    fill_patch(&dx, &padded, 0)
    cdef Entry* offsets = <Entry*>reserve(scratch, BATCH_BIN, job.panels.taps * sizeof(Entry))
    cdef size_t last = list_taps(job, &dx, taps, 0, offsets) - 1
    cdef i64 pixel, c, pixels = pixel_count(&held), channels = length(held.span[C])
    cdef address* table = <address*>reserve(scratch, ROWS_BIN, 3 * pixels * sizeof(address))
    list_pixels(&starts, &held, list_pixels(&indices, &held, list_pixels(&dy, &held, table)))
    cdef float share
    cdef address shares, window
    cdef const float* chosen
    for pixel in range(pixels):
        shares, chosen, window = table[pixel], <const float*>table[pixels + pixel], table[2 * pixels + pixel]
        for c in range(channels):
            memcpy(&share, <void*>(shares + 4 * c), 4)
            (<float*>(window + offsets[min(<size_t><i64>chosen[c], last)].a))[c] += share
    store_region(scratch, &job.target, &dx, region)
