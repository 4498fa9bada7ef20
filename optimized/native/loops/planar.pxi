# Convolution into few channels: rows are target channels, lanes are neighbouring pixels. It is written as
# backward data, so that one planar copy of the source serves every phase of the stride:
#
#     target[j * stride + phase] = sum over t of w[t] * source[j + (phase + before - t * dilation) / stride]
#
# for the taps that make the division exact. Sums keep the source's pitch; those in the margin are dropped.

cdef struct Planar:
    const Job* job
    Region steps  # the values of j
    Region held
    Patch source
    Patch sums
    Product product
    Columns columns


cdef Patch new_planes(Scratch* scratch, int bin, const Region* shape, const Region* region) noexcept nogil:
    cdef i64 pitch = skewed(round_up(4 * pixel_count(shape) + VECTOR, CACHE_LINE))
    cdef Patch patch = dense_patch(shape, F32, pitch, 4)
    anchor(&patch, region, reserve(scratch, bin, length(region.span[C]) * pitch))
    return patch


cdef void list_phase_taps(Planar* x, const i64* phase, int axis, i64 tap, address source) noexcept nogil:
    cdef Product* p = &x.product
    if axis == 3:
        (<Entry*>p.batch)[p.entries] = Entry(tap * p.length * p.a_step, source)
        p.entries += 1
        return
    cdef const Window* w = &x.job.windows[axis]
    cdef i64 t, reach
    for t in range(w.kernel):
        reach = phase[axis] + w.before - t * w.dilation
        if reach % w.stride == 0:
            list_phase_taps(
                x, phase, axis + 1, tap * w.kernel + t, source + reach // w.stride * x.source.stride[D + axis]
            )


cdef void run_phase(Planar* x, const Task* task, const i64* phase, Scratch* scratch) noexcept nogil:
    cdef const Job* job = x.job
    cdef Region region = x.steps, first = x.steps
    cdef View target = job.target
    cdef int axis
    for axis in range(D, W + 1):
        region.span[axis].stop = ceil_div(
            task.span[axis].stop - phase[axis - D], job.windows[axis - D].stride
        )
        target.offset += phase[axis - D] * target.stride[axis]
        target.stride[axis] *= job.windows[axis - D].stride
    first.span[C], x.product.entries = x.held.span[C], 0
    list_phase_taps(x, phase, 0, 0, corner(&x.source, &first))
    multiply(&x.product, &x.columns)
    cdef Patch pixels
    if has_post_ops(&job.epilogue):  # only forward, which has one phase
        pixels = open_target(scratch, &target, &region)
        move(&pixels, &x.sums, &region, 0, True)
        finish(job, &pixels, region, scratch)
    else:
        store_region(scratch, &target, &x.sums, region)


cdef void planar(const Job* job, const Task* task, Scratch* scratch) noexcept nogil:
    """Kernel. Tasks start at multiples of the stride."""
    cdef const Window* w = job.windows
    cdef Planar x
    cdef Product* p = &x.product
    cdef i64 group, d, h, column, nearest, farthest, rows = length(task.span[C])
    cdef i64 phase[3]
    cdef int axis
    x.job, x.steps, x.held = job, region_of(task), region_of(task)
    for axis in range(3):
        x.steps.span[D + axis].start //= w[axis].stride
        x.steps.span[D + axis].stop = ceil_div(x.steps.span[D + axis].stop, w[axis].stride)
        nearest = ceil_div(w[axis].before - (w[axis].kernel - 1) * w[axis].dilation, w[axis].stride)
        farthest = max(ceil_div(w[axis].before, w[axis].stride), nearest)
        x.held.span[D + axis] = Span(
            x.steps.span[D + axis].start + nearest, x.steps.span[D + axis].stop + farthest
        )
    cdef address* table = <address*>reserve(scratch, ROWS_BIN, 2 * rows * sizeof(address))
    p.batch = <Entry*>reserve(scratch, BATCH_BIN, job.panels.taps * sizeof(Entry))
    p.word, p.row_count, p.length, p.a_step, p.accumulate = FLOAT_WORD, rows, job.group_in, 4 * rows, False
    cdef i64 width = min(ACCUMULATORS // min(rows, MR), NV), last
    for group in range(task.span[GROUP].start, task.span[GROUP].stop):
        x.held.span[C] = Span(group * job.group_in, (group + 1) * job.group_in)
        x.source = new_planes(scratch, SOURCE_BIN, &x.held, &x.held)
        p.b_step = x.source.stride[C]
        memset(<void*>corner(&x.source, &x.held), 0, job.group_in * p.b_step)
        load_region(scratch, &job.source, &x.source, inside_view(&job.source, x.held), 0)

        x.steps.span[C] = shifted(task.span[C], group * job.group_out)
        x.sums = new_planes(scratch, WORK_BIN, &x.held, &x.steps)
        p.rows = list_evenly(table, panel_at(job, scratch, 0, group, 0), 4, rows)
        p.sums = list_evenly(table + rows, corner(&x.sums, &x.steps), x.sums.stride[C], rows)
        last = 0
        for axis in range(5):
            last += 0 if axis == C else (length(x.steps.span[axis]) - 1) * x.sums.stride[axis]
        x.columns = Columns(0, last // VECTOR + 1, width, width * VECTOR, 0, width * VECTOR)
        for d in range(w[0].stride):
            for h in range(w[1].stride):
                for column in range(w[2].stride):
                    phase[:] = [d, h, column]
                    run_phase(&x, task, phase, scratch)
