# Convolution as a batch-reduce over filter taps: rows are output pixels, lanes are output channels.

cdef struct Direct:
    const Job* job
    Patch source
    Region held  # the inputs that `source` holds
    Patch sums
    Product product
    Columns columns
    i64 words


cdef i64 list_taps(
    const Job* job, const Patch* source, const Span* taps, i64 tap_size, Entry* batch
) noexcept nogil:
    """One entry per tap: its offset in the source, and in weights that take `tap_size` bytes a tap."""
    cdef const Window* w = job.windows
    cdef i64 t, r, s, count = 0
    for t in range(taps[0].start, taps[0].stop):
        for r in range(taps[1].start, taps[1].stop):
            for s in range(taps[2].start, taps[2].stop):
                batch[count].a = at(
                    source, 0, 0, t * w[0].dilation, r * w[1].dilation, s * w[2].dilation
                ) - source.origin
                batch[count].b = ((t * w[1].kernel + r) * w[2].kernel + s) * tap_size
                count += 1
    return count


cdef Patch window_starts(const Job* job, Patch source) noexcept nogil:
    """The source, indexed by output position."""
    cdef int axis
    for axis in range(D, W + 1):
        source.origin -= job.windows[axis - D].before * source.stride[axis]
        source.stride[axis] *= job.windows[axis - D].stride
    return source


cdef void gather_rows(Product* p, Scratch* scratch) noexcept nogil:
    """im2col: copies each row's runs end to end, which leaves a plain matrix product."""
    cdef i64 row, entry, i, run = 4 * p.length, pitch = run * p.entries
    cdef address target = reserve(scratch, WORK_BIN, p.row_count * pitch + VECTOR), source
    cdef address* rows = <address*>p.rows
    for row in range(p.row_count):
        for entry in range(p.entries):
            source = rows[row] + p.batch[entry].a
            for i from 0 <= i < run by VECTOR:
                vstore(target + entry * run + i, vload(source + i))
        rows[row] = target
        target += pitch
    p.length *= p.entries
    p.entries = min(p.entries, 1)


cdef void multiply_box(Direct* x, Region box, Span* taps, Scratch* scratch) noexcept nogil:
    """A box of outputs that all use the same taps."""
    cdef const Job* job = x.job
    cdef Product* p = &x.product
    cdef Span row_taps = taps[2]
    cdef i64 entry
    list_pixels(&x.sums, &box, <address*>p.sums)
    cdef Patch starts = window_starts(job, x.source)
    box.span[C] = x.held.span[C]
    p.row_count = list_pixels(&starts, &box, <address*>p.rows) - p.rows
    p.length = x.words
    if job.joins_taps:
        p.length, taps[2].stop = job.panels.words, 1
    elif x.words == job.panels.words and x.source.stride[W] * job.windows[2].dilation == 4 * x.words:
        # A filter row's taps lie end to end in both operands: one run covers them.
        p.length *= length(row_taps)
        taps[2].stop = min(row_taps.stop, row_taps.start + 1)
    p.entries = list_taps(job, &x.source, taps, job.panels.words * p.b_step, <Entry*>p.batch)
    for entry in range(p.entries if job.joins_taps else 0):
        (<Entry*>p.batch)[entry].b //= job.windows[2].kernel
    if job.im2col:
        gather_rows(p, scratch)
    multiply(p, &x.columns)


cdef void multiply_boxes(Direct* x, Region box, Span* taps, int axis, Scratch* scratch) noexcept nogil:
    """Splits the outputs wherever another set of taps lies in the padding, so that none of those is run."""
    if axis > W:
        multiply_box(x, box, taps, scratch)
        return
    cdef const Window* window = &x.job.windows[axis - D]
    cdef Span whole = box.span[axis], inside, following
    cdef i64 output = whole.start
    while output < whole.stop:
        inside = taps_inside(window, output, x.held.span[axis])
        box.span[axis].start = output
        output += 1
        while output < whole.stop:
            following = taps_inside(window, output, x.held.span[axis])
            if (length(inside) or length(following)) and (
                following.start != inside.start or following.stop != inside.stop
            ):
                break
            output += 1
        box.span[axis].stop = output
        taps[axis - D] = inside
        multiply_boxes(x, box, taps, axis + 1, scratch)


cdef void multiply_group(
    Direct* x, const Task* task, i64 group, Span channels, Region region, Scratch* scratch
) noexcept nogil:
    """Adds what these of the group's input channels give."""
    cdef const Job* job = x.job
    cdef Span taps[3]
    cdef Columns columns = packed_columns(job, scratch, group, task.span[C])
    cdef i64 panels
    region.span[C] = shifted(task.span[C], group * job.group_out)
    x.held.span[C] = shifted(channels, group * job.group_in)
    x.words, x.product.accumulate = ceil_div(length(channels), job.per_word), channels.start > 0
    columns.b = panel_row(&job.panels, columns.b, 0, channels.start // job.per_word)
    for panels in range(ceil_div(columns.vectors, columns.width * job.panel_block)):
        x.columns = some_panels(columns, panels * job.panel_block, job.panel_block)
        multiply_boxes(x, region, taps, D, scratch)


cdef inline Span across_groups(Span within, Span groups, i64 group_size) noexcept nogil:
    return Span(groups.start * group_size + within.start, (groups.stop - 1) * group_size + within.stop)


cdef void direct(const Job* job, const Task* task, Scratch* scratch) noexcept nogil:
    """Kernel. Narrow groups share their staging: each overwrites the unused lanes of the one before."""
    cdef Region written, region = region_of(task)
    cdef Direct x
    cdef Span groups, channels
    cdef i64 run, group, block, pixels = pixel_count(&region), step = job.reduction_block
    cdef Form form = source_words(job, 4 // job.per_word if job.joins_taps else 4)
    x.job, x.held = job, inputs_of(job, region, job.padded)
    x.product.word, x.product.a_step, x.product.b_step = job.word, 4, 4 * job.panels.width
    x.product.rows = <address*>reserve(scratch, ROWS_BIN, 2 * pixels * sizeof(address))
    x.product.sums = x.product.rows + pixels
    x.product.batch = <Entry*>reserve(scratch, BATCH_BIN, job.panels.taps * sizeof(Entry))
    for run in range(ceil_div(length(task.span[GROUP]), job.group_block)):
        groups = block_of(task.span[GROUP], run, job.group_block)
        region.span[C] = across_groups(task.span[C], groups, job.group_out)
        written = region
        written.span[C].stop += -length(task.span[C]) & (LANES - 1)
        x.sums = open_target(scratch, &job.target, &written)
        for block in range(max(ceil_div(job.group_in, step), 1)):
            channels = Span(block * step, min((block + 1) * step, job.group_in))
            x.held.span[C] = across_groups(channels, groups, job.group_in)
            x.source = fetch(scratch, SOURCE_BIN, &job.source, x.held, form)
            for group in range(groups.start, groups.stop):
                multiply_group(&x, task, group, channels, region, scratch)
        finish(job, &x.sums, region, scratch)
