# The batch-reduce micro-kernel, under every matrix product in the library:
#
#     sums[row][lane] (+)= sum over entries e and steps k < length of
#         word at (rows[row] + e.a + k * a_step)  *  lane of the vectors at (b + e.b + k * b_step)
#
# Rows are listed by address, so a tile runs on across image rows and images, and knows no geometry.

cdef struct Entry:
    i64 a
    i64 b

cdef struct Product:
    int word
    const address* rows
    const address* sums
    i64 row_count
    const Entry* batch
    i64 entries
    i64 length
    i64 a_step
    i64 b_step
    bint accumulate

cdef struct Columns:  # the vectors of b and of the sums, in panels that are each one tile wide
    address b
    i64 vectors
    i64 width  # vectors in a panel
    i64 b_panel_step
    i64 sums_offset
    i64 sums_panel_step

cdef enum:
    MR = 6  # rows in a tile
    NV = 4  # vectors in the widest tile
    UNROLLED = 4
    ACCUMULATORS = REGISTERS * 3 // 4


cdef inline void tile_step(
    int word, int mr, int nv, vf* totals, const address* rows, i64 k, address panel
) noexcept nogil:
    """The shorter side of the tile stays in registers while the longer one passes."""
    cdef vf columns[NV]
    cdef vf a[MR]
    cdef int m, v
    for v in range(nv if nv <= mr else 0):
        columns[v] = vpin(vload(panel + v * VECTOR))
    for m in range(mr):
        a[m] = vbroadcast(rows[m] + k)
        for v in range(nv if nv <= mr else 0):
            totals[m * nv + v] = vpin(multiply_add(word, a[m], columns[v], totals[m * nv + v]))
    for v in range(nv if nv > mr else 0):
        columns[v] = vpin(vload(panel + v * VECTOR))
        for m in range(mr):
            totals[m * nv + v] = vpin(multiply_add(word, a[m], columns[v], totals[m * nv + v]))


cdef inline void tile(
    int word, bint dense, int mr, int nv, const Product* p, i64 row, address b, i64 sums_offset
) noexcept nogil:
    """Where the rows are `dense`, a large tile takes several steps at constant offsets."""
    cdef vf totals[MR * NV]
    cdef address rows[MR]
    cdef int m, v, i
    cdef i64 entry, k, a_step = 4 if dense else p.a_step, b_step = p.b_step
    cdef bint unrolls = dense and 3 * mr * nv >= 2 * ACCUMULATORS
    cdef address panel, middle, stop
    for m in range(mr):
        rows[m] = p.rows[row + m]
        for v in range(nv):
            totals[m * nv + v] = vsplat(0)
    for entry in range(p.entries):
        k, panel = p.batch[entry].a, b + p.batch[entry].b
        middle, stop = panel + (p.length & -UNROLLED) * b_step, panel + p.length * b_step
        while unrolls and panel != middle:
            k = pinned(k)
            for i in range(UNROLLED):
                tile_step(word, mr, nv, totals, rows, k + 4 * i, panel)
                panel = pinned(panel + b_step)
            k += 4 * UNROLLED
        while panel != stop:
            tile_step(word, mr, nv, totals, rows, k, panel)
            if not dense:
                vprefetch(rows[mr - 1] + k + 8 * a_step)
            k += a_step
            panel += b_step
    cdef bint accumulate = p.accumulate
    for m in range(mr):
        panel = p.sums[row + m] + sums_offset
        for v in range(nv):
            store_sum(word, panel + v * VECTOR, totals[m * nv + v], accumulate)


cdef inline void tile_of_height(
    int word, bint dense, int mr, i64 nv, const Product* p, i64 row, address b, i64 offset
) noexcept nogil:
    if nv == 1:
        tile(word, dense, mr, 1, p, row, b, offset)
    elif nv == 2:
        tile(word, dense, mr, 2, p, row, b, offset)
    elif nv == 3 and mr * 3 <= ACCUMULATORS:
        tile(word, dense, mr, 3, p, row, b, offset)
    elif mr * 4 <= ACCUMULATORS:
        tile(word, dense, mr, 4, p, row, b, offset)


cdef inline void tile_row(
    int word, bint dense, int mr, const Product* p, const Columns* c, i64 row
) noexcept nogil:
    cdef i64 left = c.vectors, offset = c.sums_offset
    cdef address b = c.b
    while left > 0:
        tile_of_height(word, dense, mr, min(left, c.width), p, row, b, offset)
        left -= c.width
        b += c.b_panel_step
        offset += c.sums_panel_step


cdef inline void tiles(int word, bint dense, const Product* p, const Columns* c) noexcept nogil:
    # An integer step needs registers for its products.
    cdef i64 row = 0, left, mr, tallest = min(
        MR, (ACCUMULATORS if word == FLOAT_WORD else REGISTERS - 6) // c.width
    )
    while row < p.row_count:
        left = p.row_count - row
        # The last two tiles share their rows evenly: a short tile cannot hide the latency of its sums.
        mr = left if left <= tallest else tallest if left >= 2 * tallest else (left + 1) // 2
        if mr == 6:
            tile_row(word, dense, 6, p, c, row)
        elif mr == 5:
            tile_row(word, dense, 5, p, c, row)
        elif mr == 4:
            tile_row(word, dense, 4, p, c, row)
        elif mr == 3:
            tile_row(word, dense, 3, p, c, row)
        elif mr == 2:
            tile_row(word, dense, 2, p, c, row)
        else:
            tile_row(word, dense, 1, p, c, row)
        row += mr


cdef void multiply_strided(const Product* p, const Columns* c) noexcept nogil:
    tiles(FLOAT_WORD, False, p, c)


cdef void multiply_floats(const Product* p, const Columns* c) noexcept nogil:
    tiles(FLOAT_WORD, True, p, c)


cdef void multiply_pairs(const Product* p, const Columns* c) noexcept nogil:
    tiles(PAIR_WORD, True, p, c)


cdef void multiply_quads(const Product* p, const Columns* c) noexcept nogil:
    tiles(QUAD_WORD, True, p, c)


ctypedef void (*Multiply)(const Product*, const Columns*) noexcept nogil
# Called through a table, so that each is compiled alone: in one function they run out of registers.
cdef Multiply MULTIPLIERS[4]
MULTIPLIERS[:] = [multiply_floats, multiply_pairs, multiply_quads, multiply_strided]


cdef inline void multiply(const Product* p, const Columns* c) noexcept nogil:
    """Integer rows are always dense."""
    MULTIPLIERS[p.word if p.a_step == 4 else 3](p, c)


cdef inline Columns some_panels(Columns c, i64 first, i64 count) noexcept nogil:
    c.b += first * c.b_panel_step
    c.sums_offset += first * c.sums_panel_step
    c.vectors = min(c.vectors - first * c.width, count * c.width)
    return c


cdef address* list_evenly(address* table, address first, i64 step, i64 count) noexcept nogil:
    cdef i64 i
    for i in range(count):
        table[i] = first + i * step
    return table
