# Winograd's F(m, 3) for m = 2 and 4, on the points 0, 1, -1, (2, -2,) infinity. For a tile x and filter g,
#
#     y = A' [(G g G') * (B' x B)] A        and        dg = G' [(A dy A') * (B' x B)] G

cdef enum:
    INPUT_MATRIX, FILTER_MATRIX, OUTPUT_MATRIX, OUTPUT_ADJOINT, FILTER_ADJOINT

cdef enum:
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


cdef inline void transform_output(int m, vf* y, const vf* v) noexcept nogil:
    """y = A' v."""
    cdef vf even = v[1] + v[2], odd = v[1] - v[2], far_even, far_odd
    if m == 2:
        y[0], y[1] = v[0] + even, odd + v[3]
        return
    far_even, far_odd = v[3] + v[4], v[3] - v[4]
    y[0], y[1] = v[0] + even + far_even, vfma(far_odd, vsplat(2), odd)
    y[2], y[3] = vfma(far_even, vsplat(4), even), vfma(far_odd, vsplat(8), odd) + v[5]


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


cdef inline float coefficient(int matrix, int m, int row, int column) noexcept nogil:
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


cdef inline void times(int matrix, int m, int rows, int columns, vf* result, const vf* values) noexcept nogil:
    cdef int row
    if matrix == INPUT_MATRIX:
        transform_input(m, result, values)
    elif matrix == OUTPUT_MATRIX:
        transform_output(m, result, values)
    else:
        for row in range(rows):
            result[row] = row_times(matrix, m, row, columns, values)


cdef inline vi sandwich(
    int matrix, int m, const address* targets, const address* sources, i64 size
) noexcept nogil:
    """M X M' on `size` bytes of lanes at each listed address. Marks the lanes that end up non-finite."""
    cdef int rows = m if matrix == OUTPUT_MATRIX else 3 if matrix == FILTER_ADJOINT else m + 2
    cdef int columns = m if matrix == OUTPUT_ADJOINT else 3 if matrix == FILTER_MATRIX else m + 2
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
                vstore(targets[i * rows + j] + offset, result[j])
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
    return transform_tile(FILTER_ADJOINT, m, targets, sources, size)
