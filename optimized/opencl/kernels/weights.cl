// Partial sums of the weight gradient: partials[batch block][band][K][C / groups][R][S].
//
// A work-group stages scan lines of x and dy in local memory. Each work-item keeps a register tile of
// TILE_K x TILE_C channels and TILE_R x TILE_S taps, and walks down a span of 4 columns: every x line meets
// a sliding window of the last TILE_R spans of dy. At the end the work-items that share weights add up.
//
// Stride, dilation and padding never appear: windows.py turns them into tables of runs. Whatever lies
// outside a run is staged as zero, and finish.cl undoes the NaN that such a zero can make of an infinity.
//
// Defined by the host: GROUP_SIZE, LOADS_IN_FLIGHT, the TILE_ sizes and, optionally, GEOMETRY.

#define SPAN 4
#define LINE_QUADS ((SPAN + TILE_S - 1 + 3) / 4)
#define SUMS (TILE_K * TILE_C * TILE_R * TILE_S)

// Unrolled TILE_R times, the window slides by renaming registers. That takes longer to compile.
#ifdef GEOMETRY
#define ROWS_UNROLLED TILE_R
#else
#define ROWS_UNROLLED 1
#endif

// These mirror the tuples in windows.py.
typedef struct { int position, skip, length; } Run;
typedef struct { Run x, dy; } Window;
typedef struct { int first_tap, taps, first_window, end_window; } TapBlock;

// How x or dy is staged. launch.py fills this and Geometry, in order.
typedef struct {
    int type;
    int channels;                   // in one group
    int block_channels;             // of those, in one work-group
    int rows, columns;              // of a plane in local memory
    int pitch, plane;               // in quads: between rows, and between planes
    int rows_per_job;
    int channels_fastest;           // which way neighbouring work-items go, so that their loads coalesce
    int row_stride, column_stride;  // of the array, in elements
    int row_step, column_step;      // between the elements of a run, in elements
} Operand;

typedef struct {
    Operand x, dy;
    int spans, slices, lanes_s, lanes_r, lanes_c, lanes_k, lanes_g;  // work-items along each axis
    int slice_rows;
    int groups, filter_rows, filter_columns;
    int row_tap_step, column_tap_step, row_tap_blocks, column_tap_blocks;
    int sums_per_pass;
} Geometry;

// One job copies a piece of one column of one plane.
__attribute__((always_inline)) void stage(
    __local float4 *planes, __global const uchar *data, long image, long channel_stride, Operand o,
    int first_group, int block_groups, int groups, int first_channel, Run rows, Run columns)
{
    const int plane_count = block_groups * o.block_channels;
    const int jobs = plane_count * o.columns * ((o.rows + o.rows_per_job - 1) / o.rows_per_job);
    _Pragma("unroll 1") for (int job = get_local_id(0); job < jobs; job += GROUP_SIZE) {
        uint rest = job;
        const int fast = take(&rest, o.channels_fastest ? plane_count : o.columns);
        const int slow = take(&rest, o.channels_fastest ? o.columns : plane_count);
        const int plane = o.channels_fastest ? fast : slow, column = o.channels_fastest ? slow : fast;
        const int first_row = rest * o.rows_per_job, height = min(o.rows_per_job, o.rows - first_row);

        const int group = first_group + (uint)plane / o.block_channels;
        const int channel = first_channel + (uint)plane % o.block_channels;
        // The tail is judged within the group: the channel after its last belongs to the next group.
        const bool exists = group < groups && channel < o.channels && (uint)(column - columns.skip) < columns.length;
        const uint live_rows = exists ? rows.length : 0;
        long from = image + (group * o.channels + channel) * channel_stride
                    + (long)rows.position * o.row_stride + (long)(first_row - rows.skip) * o.row_step
                    + (long)columns.position * o.column_stride + (long)(column - columns.skip) * o.column_step;
        __local float *to = (__local float *)(planes + plane * o.plane + first_row * o.pitch) + column;

        _Pragma("unroll 1") for (int row = 0; row < height; row += LOADS_IN_FLIGHT) {
            __global const uchar *top = data + from * (o.type == F32 ? 4 : 2);
            uint bits[LOADS_IN_FLIGHT];
            UNROLLED for (int i = 0; i < LOADS_IN_FLIGHT; i++) {
                const bool live = i < o.rows_per_job && (uint)(first_row + row + i - rows.skip) < live_rows;
                bits[i] = live ? load_bits(top, (long)i * o.row_step, o.type) : 0;
            }
            UNROLLED for (int i = 0; i < LOADS_IN_FLIGHT; i++)
                if (i < o.rows_per_job && row + i < height)
                    to[(row + i) * o.pitch * 4] = widen(bits[i], o.type);
            from += (long)LOADS_IN_FLIGHT * o.row_step;
        }
    }
}

__attribute__((always_inline)) void read_quad(float *to, __local const float4 *from)
{
    const float4 four = *from;
    to[0] = four.s0, to[1] = four.s1, to[2] = four.s2, to[3] = four.s3;
}

// window[k][r] is the span of dy that filter row r pairs with the current line of x.
__attribute__((always_inline)) void slide(float window[TILE_K][TILE_R][SPAN], __local const float4 *dy, int plane)
{
    UNROLLED for (int k = 0; k < TILE_K; k++) {
        UNROLLED for (int r = TILE_R - 1; r > 0; r--)
            UNROLLED for (int q = 0; q < SPAN; q++)
                window[k][r][q] = window[k][r - 1][q];
        read_quad(window[k][0], dy + k * plane);
    }
}

__attribute__((always_inline)) void accumulate(
    float sums[SUMS], __local const float4 *x, __local const float4 *dy, Geometry g)
{
    float window[TILE_K][TILE_R][SPAN] = {{{0}}};
    UNROLLED for (int r = 1; r < TILE_R; r++, dy += g.dy.pitch)
        slide(window, dy, g.dy.plane);

    _Pragma("unroll 1") for (int row = 0; row < g.slice_rows; row += ROWS_UNROLLED) {
        UNROLLED for (int i = 0; i < ROWS_UNROLLED; i++, x += g.x.pitch, dy += g.dy.pitch) {
            if (row + i >= g.slice_rows)
                return;
            slide(window, dy, g.dy.plane);
            UNROLLED for (int c = 0; c < TILE_C; c++) {
                float line[LINE_QUADS * 4];
                UNROLLED for (int part = 0; part < LINE_QUADS; part++)
                    read_quad(line + 4 * part, x + c * g.x.plane + part);
                UNROLLED for (int q = 0; q < SPAN; q++)
                    UNROLLED for (int k = 0; k < TILE_K; k++)
                        UNROLLED for (int r = 0; r < TILE_R; r++)
                            UNROLLED for (int s = 0; s < TILE_S; s++)
                                sums[((k * TILE_C + c) * TILE_R + r) * TILE_S + s] += window[k][r][q] * line[q + s];
            }
        }
    }
}

// Where a register tile starts within its work-group's block of weights.
typedef struct { int s, r, c, k, group; } Corner;

__attribute__((always_inline)) Corner corner_of(uint owner, Geometry g)
{
    Corner corner;
    corner.s = take(&owner, g.lanes_s) * TILE_S;
    corner.r = take(&owner, g.lanes_r) * TILE_R;
    corner.c = take(&owner, g.lanes_c) * TILE_C;
    corner.k = take(&owner, g.lanes_k) * TILE_K;
    corner.group = owner;
    return corner;
}

__kernel __attribute__((reqd_work_group_size(GROUP_SIZE, 1, 1))) void weight_partials(
    __global const uchar *restrict x, long x_offset, long x_image_stride, long x_channel_stride,
    __global const uchar *restrict dy, long dy_offset, long dy_image_stride, long dy_channel_stride,
    __global const TapBlock *restrict row_blocks, __global const Window *restrict row_windows,
    __global const TapBlock *restrict column_blocks, __global const Window *restrict column_windows,
    __global float *restrict partials, int batch, int block_images, int bands, Geometry given,
    __local float4 *shared)
{
#ifdef GEOMETRY
    const Geometry g = GEOMETRY;
#else
    const Geometry g = given;
#endif
    // Channels go fastest: in channels-last data, work-groups that run together then share cache lines.
    uint block = get_group_id(0);
    const int first_c = take(&block, (g.x.channels - 1) / g.x.block_channels + 1) * g.x.block_channels;
    const int first_k = take(&block, (g.dy.channels - 1) / g.dy.block_channels + 1) * g.dy.block_channels;
    const int first_group = take(&block, (g.groups - 1) / g.lanes_g + 1) * g.lanes_g;
    const TapBlock columns = column_blocks[take(&block, g.column_tap_blocks)];
    const TapBlock rows = row_blocks[take(&block, g.row_tap_blocks)];
    const long partial = block;
    const int band = take(&block, bands);
    const int first_image = block * block_images, images = min(block_images, batch - first_image);

    uint item = get_local_id(0);
    const int span = take(&item, g.spans);
    const int first_row = take(&item, g.slices) * g.slice_rows;
    const Corner mine = corner_of(item, g);
    const int dy_planes = g.lanes_g * g.x.block_channels * g.x.plane;
    const int my_x = (mine.group * g.x.block_channels + mine.c) * g.x.plane + first_row * g.x.pitch
                     + span + mine.s / 4;
    const int my_dy = dy_planes + (mine.group * g.dy.block_channels + mine.k) * g.dy.plane
                      + (first_row + (g.lanes_r - 1) * TILE_R - mine.r) * g.dy.pitch + span;

    float sums[SUMS];
    UNROLLED for (int i = 0; i < SUMS; i++)
        sums[i] = 0;

    const int across = columns.end_window - columns.first_window;
    const int down = (rows.end_window - rows.first_window - band + bands - 1) / bands;
    int column = 0, row = band, image = first_image;
    _Pragma("unroll 1") for (long left = (long)images * down * across; left > 0; left--) {
        const Window v = row_windows[rows.first_window + row], h = column_windows[columns.first_window + column];
        stage(shared, x, x_offset + image * x_image_stride, x_channel_stride, g.x,
              first_group, g.lanes_g, g.groups, first_c, v.x, h.x);
        stage(shared + dy_planes, dy, dy_offset + image * dy_image_stride, dy_channel_stride, g.dy,
              first_group, g.lanes_g, g.groups, first_k, v.dy, h.dy);
        barrier(CLK_LOCAL_MEM_FENCE);
        if (mine.group < g.lanes_g)
            accumulate(sums, shared + my_x, shared + my_dy, g);
        // Neighbouring windows follow each other, so that their overlap is still in cache.
        column = column + 1 < across ? column + 1 : 0;
        row += column == 0 ? bands : 0;
        const bool image_done = rows.first_window + row >= rows.end_window;
        row = image_done ? band : row;
        image += image_done;
        barrier(CLK_LOCAL_MEM_FENCE);
    }

    // Add over spans and slices in a fixed order. The odd pitch keeps both sides free of bank conflicts.
    __local float *exchange = (__local float *)shared;
    const int pitch = GROUP_SIZE | 1, sharers = g.spans * g.slices;
    const int owners = g.lanes_s * g.lanes_r * g.lanes_c * g.lanes_k * g.lanes_g;
    _Pragma("unroll 1") for (int first = 0; first < SUMS; first += g.sums_per_pass) {
        const int count = min(g.sums_per_pass, SUMS - first);
        UNROLLED for (int i = 0; i < SUMS; i++)
            if ((uint)(i - first) < count)
                exchange[(i - first) * pitch + get_local_id(0)] = sums[i];
        barrier(CLK_LOCAL_MEM_FENCE);
        _Pragma("unroll 1") for (int job = get_local_id(0); job < owners * count; job += GROUP_SIZE) {
            uint owner = job;
            const int slot = take(&owner, count);
            float total = 0;
            for (int i = 0; i < sharers; i++)
                total += exchange[slot * pitch + owner * sharers + i];

            const Corner corner = corner_of(owner, g);
            uint within = first + slot;
            const int s = corner.s + take(&within, TILE_S);
            const int r = corner.r + take(&within, TILE_R);
            const int c = first_c + corner.c + take(&within, TILE_C);
            const int k = first_k + corner.k + within, group = first_group + corner.group;
            if (s < columns.taps && r < rows.taps && c < g.x.channels && k < g.dy.channels && group < g.groups) {
                const long filter = ((partial * g.groups + group) * g.dy.channels + k) * g.x.channels + c;
                const long filter_row = filter * g.filter_rows + rows.first_tap + r * g.row_tap_step;
                partials[filter_row * g.filter_columns + columns.first_tap + s * g.column_tap_step] = total;
            }
        }
        barrier(CLK_LOCAL_MEM_FENCE);
    }
}
