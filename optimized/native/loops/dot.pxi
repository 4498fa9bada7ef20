# Fully connected at a small batch, where reading the weights is the whole cost: they are read once,
# in their storage type and layout, with lanes along the reduction.

cdef enum:
    DOT_ROWS = 4  # weight rows read side by side
    DOT_BATCH = 2


cdef inline void dot_tile(
    int type, int batch, const address* weights, i64 count, address x, i64 x_step, address y, i64 y_step
) noexcept nogil:
    cdef vf totals[DOT_BATCH][DOT_ROWS]
    cdef vf w
    cdef i64 c, size = item_size(type), whole = count // LANES * LANES
    cdef int n, k, lane
    cdef float total
    for n in range(DOT_BATCH):
        for k in range(DOT_ROWS):
            totals[n][k] = vsplat(0)
    # One sample alone would wait on its sums, so it takes turns between two sets of them.
    cdef i64 paired = whole // (2 * LANES) * 2 * LANES if batch == 1 else 0
    for c from 0 <= c < paired by 2 * LANES:
        for k in range(DOT_ROWS):
            vprefetch(weights[k] + c * size + 512)
            for n in range(2):
                w = load(type, weights[k] + (c + n * LANES) * size)
                totals[n][k] = vfma(w, vload(x + 4 * c + n * VECTOR), totals[n][k])
    for c from paired <= c < whole by LANES:
        for k in range(DOT_ROWS):
            w = load(type, weights[k] + c * size)
            for n in range(batch):
                totals[n][k] = vfma(w, vload(x + n * x_step + 4 * c), totals[n][k])
    for n in range(batch):
        for k in range(DOT_ROWS):
            w = totals[0][k] + totals[1][k] if batch == 1 else totals[n][k]
            if whole < count:
                w = vfma(
                    load_some(type, weights[k] + whole * size, size, count - whole),
                    vload(x + n * x_step + 4 * whole),
                    w,
                )
            total = 0
            for lane in range(LANES):
                total += vlane(w, lane)
            memcpy(<void*>(y + n * y_step + 4 * k), &total, 4)


cdef inline void dot_rows(
    int type, const address* weights, i64 count, const Patch* x, const Patch* y, Span batch, i64 k
) noexcept nogil:
    cdef i64 n
    for n from batch.start <= n < batch.stop by DOT_BATCH:
        if batch.stop - n >= DOT_BATCH:
            dot_tile(
                type,
                DOT_BATCH,
                weights,
                count,
                at(x, 0, 0, 0, 0, n),
                x.stride[W],
                at(y, 0, k, 0, 0, n),
                y.stride[W],
            )
        else:
            dot_tile(type, 1, weights, count, at(x, 0, 0, 0, 0, n), 0, at(y, 0, k, 0, 0, n), 0)


cdef void dot(const Job* job, const Task* task, Scratch* scratch) noexcept nogil:
    """Kernel. The batch lies along W."""
    cdef Region region = region_of(task), inputs = region, filters
    inputs.span[C] = Span(0, job.group_in)
    cdef Patch x = fetch(scratch, SOURCE_BIN, &job.source, inputs, float_vectors())
    cdef Patch y = open_target(scratch, &job.target, &region), w
    cdef address rows[DOT_ROWS]
    cdef i64 k, i
    for k from region.span[C].start <= k < region.span[C].stop by DOT_ROWS:
        filters = filter_region(
            &job.weights, 0, overlap(region.span[C], Span(k, k + DOT_ROWS)), inputs.span[C]
        )
        w = fetch(scratch, SECOND_BIN, &job.weights, filters, float_vectors())
        for i in range(DOT_ROWS):
            rows[i] = at(&w, min(k + i, region.span[C].stop - 1), 0, 0, 0, 0)
        if w.type == F32:
            dot_rows(F32, rows, job.group_in, &x, &y, region.span[W], k)
        elif w.type == BF16:
            dot_rows(BF16, rows, job.group_in, &x, &y, region.span[W], k)
        else:
            dot_rows(F16, rows, job.group_in, &x, &y, region.span[W], k)
    finish(job, &y, region, scratch)
