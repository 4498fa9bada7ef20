# The micro-kernel of a sweep: a few vectors of channels, at one pixel of each of `rows` target rows.
#
# A band of several rows loads each source row once for all the windows that hold it: `taps` source rows are
# in a window, and windows lie `stride` rows apart. In a single row all three are 1, and the window's rows
# are listed as lines. Either way, memory is walked in order.

cdef enum:
    HELD = 10  # vectors that a tile keeps in registers

cdef struct Shape:  # constants
    int action
    int rows
    int taps
    int stride

cdef struct Term:  # a place in a window, or a step from one to the next
    i64 value
    i64 other  # the offset of its index or its weight
    float tap

cdef struct Pixel:  # one position along W, the same in every row
    Term first
    i64 count
    i64 target
    i64 target_index
    float divisor

cdef struct Band:
    Term origin
    address target
    address target_index
    const Term* lines
    i64 line_count
    Term across
    Term down
    i64 target_down
    i64 index_down
    const Pixel* pixels
    i64 pixel_count
    i64 size  # bytes of channels
    float area  # the divisor's factor from D and H
    float least_index


cdef inline Term stepped(Term term, Term step) noexcept nogil:
    return Term(term.value + step.value, term.other + step.other, term.tap + step.tap)


cdef inline int source_rows(Shape shape) noexcept nogil:
    return (shape.rows - 1) * shape.stride + shape.taps


cdef inline void weigh_column(Shape shape, int count, vf* held, Term at, Term down) noexcept nogil:
    """`held` are the targets. For a filter's gradient they are dy, and the weights are the sums."""
    cdef vf weights[MOST_TAPS]
    cdef vf x, index = vsplat(0)
    cdef int v, r, j, i
    for v in range(count):
        for r in range(shape.taps):
            if shape.action == ROUTING:
                weights[r] = vsplat(at.tap + r * down.tap)
            else:
                weights[r] = vload(at.other + r * down.other + v * VECTOR)
        for j in range(source_rows(shape)):
            x = vpin(vload(at.value + j * down.value + v * VECTOR))
            if shape.action == ROUTING:
                index = vload(at.other + j * down.other + v * VECTOR)
            for i in range(shape.rows):
                r = j - i * shape.stride
                if 0 <= r < shape.taps:
                    weigh(shape.action, &held[i * count + v], &weights[r], x, index)
        for r in range(shape.taps if shape.action == CORRELATING else 0):
            vstore(at.other + r * down.other + v * VECTOR, weights[r])


cdef inline void pool_column(
    Shape shape, int count, vf* held, vf* extra, Term at, Term down, bint first
) noexcept nogil:
    """`held` has each source row's result, and `extra` its index, or the sums of a hasty maximum."""
    cdef vf x, index, previous
    cdef int j, v, k, last = source_rows(shape) * count - 1
    for j in range(source_rows(shape)):
        for v in range(count):
            x, k = vload(at.value + j * down.value + v * VECTOR), j * count + v
            if shape.action >= CAREFUL_MAXIMUM:
                index = vsplat(at.tap)
                if shape.action == INDEXED_MAXIMUM and down.other:  # an earlier sweep left indices
                    index += vload(at.other + j * down.other + v * VECTOR)
                take_larger(&held[k], &extra[k], x, index, visplat(-first))
                continue
            if shape.action == HASTY_MAXIMUM:
                x = vpin(x)
                if k % 2 or k == last:
                    extra[k // 2 % 2] += previous + x if k % 2 else x
                previous = x
            held[k] = combine(shape.action, held[k], x)


cdef inline void store_pooled(
    Shape shape, int count, const Band* b, const Pixel* p, const vf* held, const vf* extra, i64 channel
) noexcept nogil:
    cdef vf best, index
    cdef float divisor = b.area * p.divisor
    cdef address target = b.target + p.target + channel, indices = b.target_index + p.target_index + channel
    cdef int i, v, r, k
    for i in range(shape.rows):
        for v in range(count):
            k = i * shape.stride * count + v
            best, index = held[k], extra[k]
            for r in range(1, shape.taps):
                k += count
                if shape.action >= CAREFUL_MAXIMUM:
                    take_larger(&best, &index, held[k], extra[k] + vsplat(r * b.down.tap), visplat(0))
                else:
                    best = combine(shape.action, best, held[k])
            if shape.action == ADDING and divisor != 1:
                best = best / vsplat(divisor)
            vstore(target + i * b.target_down + v * VECTOR, best)
            if shape.action == INDEXED_MAXIMUM:
                vstore(indices + i * b.index_down + v * VECTOR, vmax(index, vsplat(b.least_index)))


cdef inline vi sweep_tile(
    Shape shape, int count, const Band* b, const Pixel* p, i64 channel, i64 other_channel
) noexcept nogil:
    """Returns the lanes where a hasty maximum may have met a NaN."""
    cdef vf held[HELD]
    cdef vf extra[HELD]
    cdef address target = b.target + p.target + channel
    cdef i64 line, column
    cdef Term at, first = stepped(stepped(b.origin, p.first), Term(channel, other_channel, 0))
    cdef int k, action = shape.action
    for k in range(HELD):
        held[k], extra[k] = identity(action), identity(action if action == INDEXED_MAXIMUM else ADDING)
    for k in range(shape.rows * count if action == CORRELATING else 0):
        held[k] = vload(target + k // count * b.target_down + k % count * VECTOR)
    for line in range(b.line_count):
        at = stepped(first, b.lines[line])
        for column in range(p.count):
            if shape.rows > 1:
                at.value, at.other = pinned(at.value), pinned(at.other) if action < ADDING else at.other
            if action < ADDING:
                weigh_column(shape, count, held, at, b.down)
            else:
                pool_column(shape, count, held, extra, at, b.down, line == 0 and column == 0)
            at = stepped(at, b.across)
    if action >= ADDING:
        store_pooled(shape, count, b, p, held, extra, channel)
    for k in range(shape.rows * count if action == WEIGHING or action == ROUTING else 0):
        vstore(target + k // count * b.target_down + k % count * VECTOR, held[k])
    return vis_nan(extra[0] + extra[1]) if action == HASTY_MAXIMUM else visplat(0)


cdef inline int most_vectors(Shape shape) noexcept nogil:
    cdef int spare = shape.taps + (shape.action == ROUTING)
    cdef int fit = (13 - spare) // shape.rows if shape.action < ADDING else HELD // source_rows(shape)
    fit //= 2 if shape.action >= CAREFUL_MAXIMUM else 1
    return 8 if fit >= 8 else max(min(fit, 4), 1)


cdef inline bint has_band(int action, i64 taps, i64 stride) noexcept nogil:
    """Only the shapes that common layers need are compiled."""
    if action <= CORRELATING:
        return (taps == 3 or taps == 5) and 1 <= stride <= 2
    return taps == 3 and stride == 1 and action != CAREFUL_MAXIMUM


cdef inline vi sweep_band_as(Shape shape, const Band* given) noexcept nogil:
    cdef Band b = given[0]
    cdef int most = most_vectors(shape)
    cdef i64 pixel, channel, start
    cdef const Pixel* p
    cdef vi suspect = visplat(0)
    for pixel in range(b.pixel_count):
        p, channel = &b.pixels[pixel], 0
        while most > 1 and b.size - channel >= most * VECTOR:
            suspect |= sweep_tile(shape, most, &b, p, channel, channel)
            channel += most * VECTOR
        if most > 4 and b.size - channel >= 4 * VECTOR:
            suspect |= sweep_tile(shape, 4, &b, p, channel, channel)
            channel += 4 * VECTOR
        if most > 2 and b.size - channel >= 2 * VECTOR:
            suspect |= sweep_tile(shape, 2, &b, p, channel, channel)
            channel += 2 * VECTOR
        while channel < b.size:
            # A partial vector steps back over channels that are done. A gradient must not add those twice,
            # so its sums stay where they were.
            start = min(channel, b.size - VECTOR)
            suspect |= sweep_tile(shape, 1, &b, p, start, channel if shape.action == CORRELATING else start)
            channel += VECTOR
    return suspect


cdef inline vi sweep_band_of(int action, int taps, int stride, int rows, const Band* b) noexcept nogil:
    if not has_band(action, taps, stride):
        return visplat(0)
    if rows == 2:
        return sweep_band_as(Shape(action, 2, taps, stride), b)
    return sweep_band_as(Shape(action, 3, taps, stride), b)


cdef inline vi sweep_band_with(int action, Shape shape, const Band* b) noexcept nogil:
    if shape.rows == 1:
        return sweep_band_as(Shape(action, 1, 1, 1), b)
    if shape.taps == 3 and shape.stride == 1:
        return sweep_band_of(action, 3, 1, shape.rows, b)
    if shape.taps == 3:
        return sweep_band_of(action, 3, 2, shape.rows, b)
    if shape.stride == 1:
        return sweep_band_of(action, 5, 1, shape.rows, b)
    return sweep_band_of(action, 5, 2, shape.rows, b)


cdef vi sweep_band(Shape shape, const Band* b) noexcept nogil:
    if shape.action == WEIGHING:
        return sweep_band_with(WEIGHING, shape, b)
    if shape.action == CORRELATING:
        return sweep_band_with(CORRELATING, shape, b)
    if shape.action == ROUTING:
        return sweep_band_with(ROUTING, shape, b)
    if shape.action == ADDING:
        return sweep_band_with(ADDING, shape, b)
    if shape.action == HASTY_MAXIMUM:
        return sweep_band_with(HASTY_MAXIMUM, shape, b)
    if shape.action == CAREFUL_MAXIMUM:
        return sweep_band_with(CAREFUL_MAXIMUM, shape, b)
    return sweep_band_with(INDEXED_MAXIMUM, shape, b)
