# A sweep, with lanes across channels: each target pixel reduces a box of source pixels. It serves pooling
# and small depthwise filters. Backward passes gather too, from the outputs whose windows cover each input.

cdef enum:  # what a sweep does with each term
    ADDING, WEIGHING, ROUTING, HASTY_MAXIMUM, CAREFUL_MAXIMUM, INDEXED_MAXIMUM

cdef struct Reach:  # what one target position reduces along one axis
    i64 first
    i64 count
    i64 tap  # that links it to `first`

cdef struct SweepAxis:
    const Reach* reach  # by target position; NULL leaves the axis as it is
    i64 step
    i64 tap_step
    i64 tap_weight  # what one tap adds to an index
    i64 period  # positions this far apart have the same taps, away from the edges

cdef struct Layer:  # values, and their indices as f32 where the origin is not zero
    Patch values
    Patch indices

cdef struct Sweep:
    int action
    Layer source
    Layer target
    Region region
    SweepAxis axes[3]
    const Window* divisors  # if given, each sum is divided by the size of its position's window
    float least_index  # an empty window's index is -inf until the last sweep makes it 0
    address weights  # [tap][channel], at the region's first channel
    i64 weight_step

cdef struct Term:
    i64 value
    i64 other  # the offset of its index or its weight
    float tap

cdef struct Run:  # evenly spaced pixels of a row that have the same terms
    i64 start
    i64 count
    i64 source_step
    Reach reach

cdef struct Pixel:
    address source
    address other
    address target
    address target_index
    const Term* terms
    i64 count
    float divisor
    float least_index

cdef enum:
    SWEEP_VECTORS = 8


cdef inline vi reduce_vectors(int action, int count, const Pixel* p, i64 channel) noexcept nogil:
    """A hasty maximum may drop a NaN, but also sums what it sees, and returns where that gave NaN."""
    cdef vf best[SWEEP_VECTORS]
    cdef vf extra[SWEEP_VECTORS]
    cdef vf x, tap
    cdef vi take, suspect = visplat(0)
    cdef i64 term
    cdef address source, other
    cdef int v
    for v in range(count):
        best[v] = vsplat(-INFINITY if action >= HASTY_MAXIMUM else 0)
        extra[v] = vsplat(-INFINITY if action == INDEXED_MAXIMUM else 0)
    for term in range(p.count):
        source, other = p.source + p.terms[term].value + channel, p.other + p.terms[term].other + channel
        tap = vsplat(p.terms[term].tap)
        for v in range(count):
            x = vload(source + v * VECTOR)
            if action == ADDING:
                best[v] = best[v] + x
            elif action == WEIGHING:
                best[v] = vfma(x, vload(other + v * VECTOR), best[v])
            elif action == ROUTING:
                best[v] = best[v] + vfrom_bits(vbits(x) & vequal(vload(other + v * VECTOR), tap))
            elif action == HASTY_MAXIMUM:
                x = vpin(x)
                best[v], extra[v % 4] = vmax(x, best[v]), extra[v % 4] + x
            else:
                take = vgreater(x, best[v]) | vis_nan(x) | visplat(-(term == 0))
                best[v] = vselect(take, x, best[v])
                if action == INDEXED_MAXIMUM:
                    extra[v] = vselect(take, tap + vload(other + v * VECTOR) if p.other else tap, extra[v])
    for v in range(count):
        if action == ADDING and p.divisor != 1:
            best[v] = best[v] / vsplat(p.divisor)
        vstore(p.target + channel + v * VECTOR, best[v])
        if action == INDEXED_MAXIMUM:
            vstore(p.target_index + channel + v * VECTOR, vmax(extra[v], vsplat(p.least_index)))
        elif action == HASTY_MAXIMUM and v < 4:
            suspect |= vis_nan(extra[v])
    return suspect


cdef inline vi reduce_channels(int action, const Pixel* p, i64 size) noexcept nogil:
    cdef int most = SWEEP_VECTORS // 2 if action >= CAREFUL_MAXIMUM else SWEEP_VECTORS
    cdef i64 channel = 0
    cdef vi suspect = visplat(0)
    while size - channel >= most * VECTOR:
        suspect |= reduce_vectors(action, most, p, channel)
        channel += most * VECTOR
    if size - channel >= most // 2 * VECTOR:
        suspect |= reduce_vectors(action, most // 2, p, channel)
        channel += most // 2 * VECTOR
    if size - channel >= 2 * VECTOR:
        suspect |= reduce_vectors(action, 2, p, channel)
        channel += 2 * VECTOR
    while channel < size:  # a partial vector steps back over channels that are already done
        suspect |= reduce_vectors(action, 1, p, min(channel, size - VECTOR))
        channel += VECTOR
    return suspect


cdef inline vi reduce_run_as(int action, const Sweep* s, Pixel p, const Run* run) noexcept nogil:
    cdef i64 _pixel, pixels = run.count, period = s.axes[2].period
    cdef i64 size = max(4 * length(s.region.span[C]), VECTOR)
    cdef i64 source = run.source_step * s.source.values.stride[W], target = period * s.target.values.stride[W]
    cdef i64 other = run.source_step * s.source.indices.stride[W], index = period * s.target.indices.stride[W]
    if source == size and target == size and (action == ADDING or action == HASTY_MAXIMUM):
        size, pixels = size * pixels, 1  # the pixels lie end to end
    cdef vi suspect = visplat(0)
    for _pixel in range(pixels):
        suspect |= reduce_channels(action, &p, size)
        p.source += source
        p.other += other
        p.target += target
        p.target_index += index
    return suspect


cdef vi reduce_run(const Sweep* s, const Pixel* p, const Run* run) noexcept nogil:
    if s.action == ADDING:
        return reduce_run_as(ADDING, s, p[0], run)
    if s.action == WEIGHING:
        return reduce_run_as(WEIGHING, s, p[0], run)
    if s.action == ROUTING:
        return reduce_run_as(ROUTING, s, p[0], run)
    if s.action == HASTY_MAXIMUM:
        return reduce_run_as(HASTY_MAXIMUM, s, p[0], run)
    if s.action == CAREFUL_MAXIMUM:
        return reduce_run_as(CAREFUL_MAXIMUM, s, p[0], run)
    return reduce_run_as(INDEXED_MAXIMUM, s, p[0], run)


cdef inline Reach reach_at(const SweepAxis* axis, i64 position) noexcept nogil:
    return axis.reach[position] if axis.reach != NULL else Reach(position, 1, 0)


cdef inline i64 divisor_at(const Sweep* s, int axis, i64 output) noexcept nogil:
    if s.divisors == NULL:
        return 1
    cdef const Window* w = &s.divisors[axis]
    cdef i64 first = output * w.stride - w.before
    return length(overlap(Span(first, first + w.kernel), Span(w.counted_start, w.counted_stop)))


cdef i64 list_runs(const Sweep* s, Run* runs) noexcept nogil:
    cdef Span row = s.region.span[W]
    cdef i64 phase, w, count = 0, period = s.axes[2].period
    cdef Reach reach
    cdef Run* run
    for phase in range(row.start, min(row.start + period, row.stop)):
        run = NULL
        for w from phase <= w < row.stop by period:
            reach = reach_at(&s.axes[2], w)
            if run != NULL and run.count == 1:
                run.source_step = reach.first - run.reach.first
            if (
                run == NULL
                or reach.count != run.reach.count
                or reach.tap != run.reach.tap
                or reach.first != run.reach.first + run.count * run.source_step
                or divisor_at(s, 2, w) != divisor_at(s, 2, run.start)
            ):
                run = &runs[count]
                run[0] = Run(w, 0, 0, reach)
                count += 1
            run.count += 1
    return count


cdef i64 list_terms(const Sweep* s, const Reach* reach, Term* terms) noexcept nogil:
    cdef const SweepAxis* axes = s.axes
    cdef i64 t, r, i, value, index, tap, count = 0
    for t in range(reach[0].count):
        for r in range(reach[1].count):
            value = at(&s.source.values, 0, 0, t * axes[0].step, r * axes[1].step, 0) - s.source.values.origin
            index = at(
                &s.source.indices, 0, 0, t * axes[0].step, r * axes[1].step, 0
            ) - s.source.indices.origin
            tap = (reach[0].tap + t * axes[0].tap_step) * axes[0].tap_weight
            tap += (reach[1].tap + r * axes[1].tap_step) * axes[1].tap_weight + reach[2].tap
            for i in range(reach[2].count):
                terms[count + i] = Term(value, index + tap * s.weight_step, tap)
                value += axes[2].step * s.source.values.stride[W]
                index += axes[2].step * s.source.indices.stride[W]
                tap += axes[2].tap_step
            count += reach[2].count
    return count


cdef void sweep(Sweep* s, Scratch* scratch) noexcept nogil:
    cdef const Span* span = s.region.span
    cdef i64 n, d, h, w, i, longest, area, most = 1, c = span[C].start
    cdef int axis
    for axis in range(3):
        longest = 0
        for i in range(span[D + axis].start, span[D + axis].stop):
            longest = max(longest, reach_at(&s.axes[axis], i).count)
        most *= longest
    cdef Run* runs = <Run*>reserve(scratch, ZEROS_BIN, length(span[W]) * sizeof(Run))
    cdef i64 run_count = list_runs(s, runs)
    cdef Reach reach[3]
    cdef Pixel p
    cdef vi suspect = visplat(0)
    p.terms, p.least_index = <Term*>reserve(scratch, BATCH_BIN, most * sizeof(Term)), s.least_index
    for n in range(span[N].start, span[N].stop):
        for d in range(span[D].start, span[D].stop):
            for h in range(span[H].start, span[H].stop):
                reach[0], reach[1] = reach_at(&s.axes[0], d), reach_at(&s.axes[1], h)
                area = divisor_at(s, 0, d) * divisor_at(s, 1, h)
                for i in range(run_count):
                    w, reach[2] = runs[i].start, runs[i].reach
                    p.count = list_terms(s, reach, <Term*>p.terms)
                    p.divisor = max(area * divisor_at(s, 2, w), 1)
                    p.source = at(&s.source.values, n, c, reach[0].first, reach[1].first, reach[2].first)
                    p.other = at(
                        &s.source.indices, n, c, reach[0].first, reach[1].first, reach[2].first
                    ) + s.weights
                    p.target = at(&s.target.values, n, c, d, h, w)
                    p.target_index = at(&s.target.indices, n, c, d, h, w)
                    suspect |= reduce_run(s, &p, &runs[i])
    if s.action == HASTY_MAXIMUM and any_negative(suspect):
        s.action = CAREFUL_MAXIMUM
        sweep(s, scratch)
