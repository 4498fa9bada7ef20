# Winograd's F(m, 3) for m = 2 and 4, on the points 0, 1, -1, (2, -2,) infinity. For a tile x and filter g,
#
#     y = A' [(G g G') * (B' x B)] A        and        dg = G' [(A dy A') * (B' x B)] G
#
# For int8 the same is exact. G is scaled to whole numbers, both operands fit 16 bits, and the sums and A'
# wrap in 32. That gives 4 y or 576 y modulo 2^32, from which y follows if it has at most 30 or 26 bits.

cdef enum:
    INPUT_MATRIX, FILTER_MATRIX, OUTPUT_MATRIX, OUTPUT_ADJOINT, FILTER_ADJOINT
    WHOLE_INPUT, WHOLE_FILTER, WHOLE_OUTPUT

cdef enum:
    INVERSE_OF_9 = 954437177  # modulo 2^32
    POINTS = 6  # at most


cdef inline void transform_input(int m, vf* v, const vf* x) noexcept nogil:
    """v = B' x. Opposite points share the sums of their even and of their odd terms."""
    cdef vf even, odd
    if m == 2:
        v[0], v[1], v[2], v[3] = x[0] - x[2], x[1] + x[2], x[2] - x[1], x[3] - x[1]
        return
    v[0] = vfma(x[0], vsplat(4), vfma(x[2], vsplat(-5), x[4]))
    even, odd = vfma(x[2], vsplat(-4), x[4]), vfma(x[1], vsplat(-4), x[3])
    v[1], v[2] = even + odd, even - odd
    even, odd = x[4] - x[2], x[3] - x[1]
    v[3], v[4] = vfma(odd, vsplat(2), even), vfma(odd, vsplat(-2), even)
    v[5] = vfma(x[1], vsplat(4), vfma(x[3], vsplat(-5), x[5]))


cdef inline vf plus(bint whole, vf a, int factor, vf b) noexcept nogil:
    """a + factor * b. Whole numbers travel as the bits of a float vector."""
    if whole:
        return vfrom_bits(vwrapping_add(vbits(a), vwrapping_times(vbits(b), factor)))
    return a + b if factor == 1 else a - b if factor == -1 else vfma(b, vsplat(factor), a)


cdef inline void transform_output(bint whole, int m, vf* y, const vf* v) noexcept nogil:
    """y = A' v."""
    cdef vf even = plus(whole, v[1], 1, v[2]), odd = plus(whole, v[1], -1, v[2]), far_even, far_odd
    if m == 2:
        y[0], y[1] = plus(whole, v[0], 1, even), plus(whole, odd, 1, v[3])
        return
    far_even, far_odd = plus(whole, v[3], 1, v[4]), plus(whole, v[3], -1, v[4])
    y[0], y[1] = plus(whole, plus(whole, v[0], 1, even), 1, far_even), plus(whole, odd, 2, far_odd)
    y[2] = plus(whole, even, 4, far_even)
    y[3] = plus(whole, plus(whole, odd, 8, far_odd), 2 if whole else 1, v[5])


cdef inline vf unscaled(int m, vf y) noexcept nogil:
    cdef vi bits = vbits(y) if m == 2 else vwrapping_times(vbits(y), INVERSE_OF_9)
    return vfrom_bits(bits >> (2 if m == 2 else 6))


cdef inline float power_of_point(int m, int point, int power, int highest) noexcept nogil:
    """A, and G without its scale: a polynomial's value at each point, from its coefficients."""
    if point == 0 or point == m + 1:
        return power == (highest if point else 0)
    return (-1 if point % 2 == 0 and power % 2 else 1) * (1 << power if point > 2 else 1)


cdef inline float filter_coefficient(int m, int point, int tap) noexcept nogil:
    cdef float scale = 1
    if point == 0:
        scale = 1.0 if m == 2 else 1.0 / 4
    elif point <= m:
        scale = 0.5 if m == 2 else -1.0 / 6 if point <= 2 else 1.0 / 24
    return scale * power_of_point(m, point, tap, 2)


cdef inline float whole_filter_coefficient(int m, int point, int tap) noexcept nogil:
    """2 G or 24 G. The last row of 24 G would pass 16 bits, so it leaves a factor of 2 to A'."""
    cdef int scale = 1 if 0 < point <= 2 else 2
    if m == 4:
        scale = 6 if point == 0 else -4 if point <= 2 else 1 if point <= 4 else 12
    return scale * power_of_point(m, point, tap, 2)


cdef inline float coefficient(int matrix, int m, int row, int column) noexcept nogil:
    if matrix == WHOLE_FILTER:
        return whole_filter_coefficient(m, row, column)
    if matrix == FILTER_MATRIX:
        return filter_coefficient(m, row, column)
    if matrix == FILTER_ADJOINT:
        return filter_coefficient(m, column, row)
    return power_of_point(m, row, column, m - 1)


cdef inline vf row_times(int matrix, int m, int row, int columns, const vf* values) noexcept nogil:
    """All arguments but the values are constants, so the zeros and ones cost nothing."""
    cdef vf total = vsplat(0)
    cdef bint started = False
    cdef float factor
    cdef int column
    for column in range(columns - 1, -1, -1):
        factor = coefficient(matrix, m, row, column)
        if factor == 0:
            continue
        if not started:
            total = values[column] * vsplat(factor)
        elif factor == 1 or factor == -1:
            total = total + values[column] if factor == 1 else total - values[column]
        else:
            total = vfma(values[column], vsplat(factor), total)
        started = True
    return total


cdef inline bint is_input(int matrix) noexcept nogil:
    return matrix == INPUT_MATRIX or matrix == WHOLE_INPUT


cdef inline bint is_output(int matrix) noexcept nogil:
    return matrix == OUTPUT_MATRIX or matrix == WHOLE_OUTPUT


cdef inline void times(int matrix, int m, int rows, int columns, vf* result, const vf* values) noexcept nogil:
    cdef int row
    if is_input(matrix):
        transform_input(m, result, values)
    elif is_output(matrix):
        transform_output(matrix == WHOLE_OUTPUT, m, result, values)
    else:
        for row in range(rows):
            result[row] = row_times(matrix, m, row, columns, values)


cdef inline vi sandwich(
    int matrix, int m, const address* targets, const address* sources, i64 size
) noexcept nogil:
    """M X M' on `size` bytes of lanes at each listed address. Marks the lanes that end up non-finite."""
    cdef int rows = m if is_output(matrix) else 3 if matrix == FILTER_ADJOINT else m + 2
    cdef bint of_filter = matrix == FILTER_MATRIX or matrix == WHOLE_FILTER
    cdef int columns = m if matrix == OUTPUT_ADJOINT else 3 if of_filter else m + 2
    cdef vf half[POINTS][POINTS]
    cdef vf line[POINTS]
    cdef vf result[POINTS]
    cdef vf check
    cdef vi spoiled = visplat(0)
    cdef int i, j
    cdef i64 offset
    for offset from 0 <= offset < size by VECTOR:
        for j in range(columns):
            for i in range(columns):
                line[i] = vload(sources[i * columns + j] + offset)
            times(matrix, m, rows, columns, half[j], line)
        for i in range(rows):
            for j in range(columns):
                line[j] = half[j][i]
            times(matrix, m, rows, columns, result, line)
            check = vsplat(0)
            for j in range(rows):
                if matrix == WHOLE_INPUT:
                    store(S16, targets[i * rows + j] + (offset >> 1), result[j])
                else:
                    vstore(
                        targets[i * rows + j] + offset,
                        unscaled(m, result[j]) if matrix == WHOLE_OUTPUT else result[j],
                    )
                check = vfma(result[j], vsplat(0), check)
            if matrix == OUTPUT_MATRIX or matrix == FILTER_ADJOINT:
                spoiled |= vis_nan(check)
    return spoiled


cdef inline vi transform_tile(
    int matrix, int m, const address* targets, const address* sources, i64 size
) noexcept nogil:
    if m == 2:
        return sandwich(matrix, 2, targets, sources, size)
    return sandwich(matrix, 4, targets, sources, size)


cdef vi transform(int matrix, int m, const address* targets, const address* sources, i64 size) noexcept nogil:
    if matrix == INPUT_MATRIX:
        return transform_tile(INPUT_MATRIX, m, targets, sources, size)
    if matrix == FILTER_MATRIX:
        return transform_tile(FILTER_MATRIX, m, targets, sources, size)
    if matrix == OUTPUT_MATRIX:
        return transform_tile(OUTPUT_MATRIX, m, targets, sources, size)
    if matrix == OUTPUT_ADJOINT:
        return transform_tile(OUTPUT_ADJOINT, m, targets, sources, size)
    if matrix == WHOLE_INPUT:
        return transform_tile(WHOLE_INPUT, m, targets, sources, size)
    if matrix == WHOLE_FILTER:
        return transform_tile(WHOLE_FILTER, m, targets, sources, size)
    if matrix == WHOLE_OUTPUT:
        return transform_tile(WHOLE_OUTPUT, m, targets, sources, size)
    return transform_tile(FILTER_ADJOINT, m, targets, sources, size)
