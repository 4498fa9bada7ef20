# Convolution into few channels, at stride 1: rows are output channels, lanes are neighbouring pixels.
# Outputs keep the padded input's pitch, so that a tap is one offset; those in the margin are dropped.

cdef Patch new_planes(Scratch* scratch, int bin, const Region* shape, const Region* region) noexcept nogil:
    cdef i64 pitch = skewed(round_up(4 * pixel_count(shape) + VECTOR, CACHE_LINE))
    cdef Patch patch = dense_patch(shape, F32, pitch, 4)
    anchor(&patch, region, reserve(scratch, bin, length(region.span[C]) * pitch))
    return patch


cdef void planar(const Job* job, const Task* task, Scratch* scratch) noexcept nogil:
    """Kernel."""
    cdef Region region = region_of(task), held = inputs_of(job, region, True)
    cdef i64 group, entry, rows = length(task.span[C]), width = ACCUMULATORS // min(rows, MR)
    cdef Span taps[3]
    cdef Patch source, sums, pixels
    cdef Product p
    cdef Columns c
    cdef Entry* batch = <Entry*>reserve(scratch, BATCH_BIN, job.panels.taps * sizeof(Entry))
    cdef address* table = <address*>reserve(scratch, ROWS_BIN, 2 * rows * sizeof(address))
    cdef int axis
    for axis in range(3):
        taps[axis] = Span(0, job.windows[axis].kernel)
    p.word, p.batch, p.row_count, p.length, p.accumulate = FLOAT_WORD, batch, rows, job.group_in, False
    p.a_step = 4 * job.panels.width
    c.width, c.sums_offset = min(width, NV), 0
    c.b_panel_step = c.sums_panel_step = c.width * VECTOR
    for group in range(task.span[GROUP].start, task.span[GROUP].stop):
        held.span[C] = Span(group * job.group_in, (group + 1) * job.group_in)
        source = new_planes(scratch, SOURCE_BIN, &held, &held)
        c.b, p.b_step = corner(&source, &held), source.stride[C]
        memset(<void*>c.b, 0, job.group_in * p.b_step)
        load_region(scratch, &job.source, &source, inside_view(&job.source, held), 0)

        region.span[C] = shifted(task.span[C], group * job.group_out)
        sums = new_planes(scratch, WORK_BIN, &held, &region)
        p.rows = list_evenly(table, panel_at(job, scratch, 0, group, 0), 4, rows)
        p.sums = list_evenly(table + rows, corner(&sums, &region), sums.stride[C], rows)
        p.entries = list_taps(job, &source, taps, job.group_in * p.a_step, batch)
        for entry in range(p.entries):
            batch[entry] = Entry(batch[entry].b, batch[entry].a)
        c.vectors = ceil_div(4 * pixel_count(&held) - batch[p.entries - 1].b, VECTOR)
        multiply(&p, &c)

        if has_post_ops(&job.epilogue):
            pixels = open_target(scratch, &job.target, &region)
            move(&pixels, &sums, &region, 0, True)
            finish(job, &pixels, region, scratch)
        else:
            store_region(scratch, &job.target, &sums, region)
