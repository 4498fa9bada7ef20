# One sweep of pooling, with lanes across channels: each target pixel reduces a box of source pixels.
# Backward passes gather as well, from the outputs whose windows cover each input. Indices are held as f32.

cdef struct Reach:  # what one target position reduces along one axis
    i64 first
    i64 count
    i64 tap  # that links it to `first`

cdef struct SweepAxis:
    const Reach* reach  # by target position; NULL leaves the axis as it is
    i64 step
    i64 tap_step
    i64 tap_weight  # what one tap adds to an index

cdef struct Layer:  # values, and their indices where the origin is not zero
    Patch values
    Patch indices

cdef struct Term:
    i64 value
    i64 index
    float tap

cdef struct Pixel:
    address source
    address source_index
    address target
    address target_index
    const Term* terms
    i64 count
    float divisor
    float least_index

cdef enum:
    POOL_VECTORS = 4


cdef inline void reduce_vectors(int mode, int count, const Pixel* p, i64 channel) noexcept nogil:
    cdef vf best[POOL_VECTORS]
    cdef vf where[POOL_VECTORS]
    cdef vi marked[POOL_VECTORS]
    cdef vf x, tap
    cdef vi take
    cdef i64 term
    cdef address source, index
    cdef int v
    for v in range(count):
        best[v] = vsplat(-INFINITY if mode == MAXIMUM or mode == ARGMAX else 0)
        where[v], marked[v] = vsplat(-INFINITY), visplat(0)
    for term in range(p.count):
        source, index = p.source + p.terms[term].value + channel, p.source_index + p.terms[term].index + channel
        tap = vsplat(p.terms[term].tap)
        for v in range(count):
            x = vpin(vload(source + v * VECTOR))
            if mode == MAXIMUM:
                best[v] = vmax(x, best[v])
                marked[v] |= vis_nan(x)
            elif mode == ARGMAX:
                take = vgreater(x, best[v]) | vis_nan(x) | visplat(-(term == 0))
                best[v] = vselect(take, x, best[v])
                where[v] = vselect(take, tap + vload(index + v * VECTOR) if p.source_index else tap, where[v])
            elif mode == ROUTE:
                best[v] = best[v] + vfrom_bits(vbits(x) & vequal(vload(index + v * VECTOR), tap))
            else:
                best[v] = best[v] + x
    for v in range(count):
        if mode == AVERAGE and p.divisor != 1:
            best[v] = best[v] / vsplat(p.divisor)
        vstore(p.target + channel + v * VECTOR, vfrom_bits(vbits(best[v]) | marked[v]))
        if mode == ARGMAX:
            vstore(p.target_index + channel + v * VECTOR, vmax(where[v], vsplat(p.least_index)))


cdef inline void reduce_channels(int mode, const Pixel* given, i64 size) noexcept nogil:
    cdef Pixel p = given[0]
    cdef i64 channel = 0
    while size - channel >= POOL_VECTORS * VECTOR:
        reduce_vectors(mode, POOL_VECTORS, &p, channel)
        channel += POOL_VECTORS * VECTOR
    while channel < size:
        reduce_vectors(mode, 1, &p, channel)
        channel += VECTOR


cdef inline Reach reach_at(const SweepAxis* axis, i64 position) noexcept nogil:
    return axis.reach[position] if axis.reach != NULL else Reach(position, 1, 0)


cdef i64 list_terms(
    const Layer* source, const SweepAxis* axes, const Reach* reach, Term* terms
) noexcept nogil:
    cdef i64 t, r, s, count = 0
    for t in range(reach[0].count):
        for r in range(reach[1].count):
            for s in range(reach[2].count):
                terms[count] = Term(
                    at(
                        &source.values, 0, 0, t * axes[0].step, r * axes[1].step, s * axes[2].step
                    ) - source.values.origin,
                    at(
                        &source.indices, 0, 0, t * axes[0].step, r * axes[1].step, s * axes[2].step
                    ) - source.indices.origin,
                    (reach[0].tap + t * axes[0].tap_step) * axes[0].tap_weight
                    + (reach[1].tap + r * axes[1].tap_step) * axes[1].tap_weight
                    + (reach[2].tap + s * axes[2].tap_step) * axes[2].tap_weight,
                )
                count += 1
    return count


cdef inline i64 counted_taps(const Window* window, i64 output) noexcept nogil:
    cdef i64 first = output * window.stride - window.before
    return length(
        overlap(Span(first, first + window.kernel), Span(window.counted_start, window.counted_stop))
    )


cdef inline void sweep_as(
    int mode, const Job* job, const Layer* target, const Layer* source, const Region* region, const SweepAxis* axes,
    bint last, Term* terms,
) noexcept nogil:
    cdef i64 n, d, h, w, area, c = region.span[C].start, size = 4 * length(region.span[C])
    cdef Reach reach[3]
    cdef Reach listed
    cdef Pixel p
    cdef Pixel row
    # An empty window's index stays -inf through the sweeps, and ends as 0.
    p.terms, p.least_index, p.divisor = terms, 0 if last else -INFINITY, 1
    for n in range(region.span[N].start, region.span[N].stop):
        for d in range(region.span[D].start, region.span[D].stop):
            for h in range(region.span[H].start, region.span[H].stop):
                reach[0], reach[1], listed.count = reach_at(&axes[0], d), reach_at(&axes[1], h), -1
                area = counted_taps(&job.windows[0], d) * counted_taps(&job.windows[1], h)
                row.source = at(&source.values, n, c, reach[0].first, reach[1].first, 0)
                row.source_index = at(&source.indices, n, c, reach[0].first, reach[1].first, 0)
                row.target, row.target_index = at(&target.values, n, c, d, h, 0), at(&target.indices, n, c, d, h, 0)
                for w in range(region.span[W].start, region.span[W].stop):
                    reach[2] = reach_at(&axes[2], w)
                    if reach[2].count != listed.count or (mode == ARGMAX or mode == ROUTE) and reach[2].tap != listed.tap:
                        listed, p.count = reach[2], list_terms(source, axes, reach, terms)
                    p.source = row.source + reach[2].first * source.values.stride[W]
                    p.source_index = row.source_index + reach[2].first * source.indices.stride[W]
                    p.target = row.target + w * target.values.stride[W]
                    p.target_index = row.target_index + w * target.indices.stride[W]
                    if mode == AVERAGE and last:
                        p.divisor = max(area * counted_taps(&job.windows[2], w), 1)
                    reduce_channels(mode, &p, size)


cdef void sweep(
    int mode, const Job* job, const Layer* target, const Layer* source, const Region* region, const SweepAxis* axes,
    bint last, Scratch* scratch,
) noexcept nogil:
    """The `last` sweep of an average divides by the size of each target position's window."""
    cdef i64 position, longest, most = 1
    cdef int axis
    for axis in range(3):
        longest = 0
        for position in range(region.span[D + axis].start, region.span[D + axis].stop):
            longest = max(longest, reach_at(&axes[axis], position).count)
        most *= longest
    cdef Term* terms = <Term*>reserve(scratch, BATCH_BIN, most * sizeof(Term))
    if mode == MAXIMUM:
        sweep_as(MAXIMUM, job, target, source, region, axes, last, terms)
    elif mode == ARGMAX:
        sweep_as(ARGMAX, job, target, source, region, axes, last, terms)
    elif mode == ROUTE:
        sweep_as(ROUTE, job, target, source, region, axes, last, terms)
    else:
        sweep_as(AVERAGE, job, target, source, region, axes, last and mode == AVERAGE, terms)
