# Winograd's F(m, 3) for m = 2 and 4, on the points 0, 1, -1, (2, -2,) infinity. For a tile x and filter g,
#
#     y = A' [(G g G') * (B' x B)] A        and        dg = G' [(A dy A') * (B' x B)] G

cdef enum:
    INPUT_MATRIX, FILTER_MATRIX, OUTPUT_MATRIX, OUTPUT_ADJOINT, FILTER_ADJOINT

cdef enum:
    POINTS = 6  # at most


cdef inline float input_coefficient(int m, int point, int position) noexcept nogil:
    """B'."""
    cdef float[16] two = [1, 0, -1, 0,   0, 1, 1, 0,   0, -1, 1, 0,   0, -1, 0, 1]
    cdef float[36] four = [
        4, 0, -5, 0, 1, 0,
        0, -4, -4, 1, 1, 0,
        0, 4, -4, -1, 1, 0,
        0, -2, -1, 2, 1, 0,
        0, 2, -1, -2, 1, 0,
        0, 4, 0, -5, 0, 1,
    ]
    return two[4 * point + position] if m == 2 else four[6 * point + position]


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
    if matrix == INPUT_MATRIX:
        return input_coefficient(m, row, column)
    if matrix == FILTER_MATRIX:
        return filter_coefficient(m, row, column)
    if matrix == FILTER_ADJOINT:
        return filter_coefficient(m, column, row)
    if matrix == OUTPUT_ADJOINT:
        return power_of_point(m, row, column, m - 1)
    return power_of_point(m, column, row, m - 1)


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


cdef inline vi sandwich(
    int matrix, int m, const address* targets, const address* sources, i64 size
) noexcept nogil:
    """M X M' on `size` bytes of lanes at each listed address. Marks the lanes that end up non-finite."""
    cdef int rows = m if matrix == OUTPUT_MATRIX else 3 if matrix == FILTER_ADJOINT else m + 2
    cdef int columns = m if matrix == OUTPUT_ADJOINT else 3 if matrix == FILTER_MATRIX else m + 2
    cdef vf half[POINTS][POINTS]
    cdef vf line[POINTS]
    cdef vf v, check
    cdef vi spoiled = visplat(0)
    cdef int i, j
    cdef i64 offset
    for offset from 0 <= offset < size by VECTOR:
        for j in range(columns):
            for i in range(columns):
                line[i] = vload(sources[i * columns + j] + offset)
            for i in range(rows):
                half[i][j] = row_times(matrix, m, i, columns, line)
        for i in range(rows):
            check = vsplat(0)
            for j in range(rows):
                v = row_times(matrix, m, j, columns, half[i])
                vstore(targets[i * rows + j] + offset, v)
                check = vfma(v, vsplat(0), check)
            if matrix == OUTPUT_MATRIX or matrix == FILTER_ADJOINT:
                spoiled |= vis_nan(check)
    return spoiled


cdef inline vi transform_tile(
    int matrix, int m, const address* targets, const address* sources, i64 size
) noexcept nogil:
    return sandwich(matrix, 2, targets, sources, size) if m == 2 else sandwich(matrix, 4, targets, sources, size)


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
