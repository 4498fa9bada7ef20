// Adds partial sums in a fixed order and rounds once. One work-item has one output.

// launch.py fills these, in order. Offsets and strides count elements.
typedef struct { long offset, strides[4]; } View;
typedef struct { long outputs, taps, stride, dilation, before, first_visible, end_visible; } Axis;
typedef struct {
    View x, dy, dw;
    Axis rows, columns;
    long batch, block_images, bands, weights, group_inputs, group_outputs, type, out_type;
} Finish;

long input_of(Axis axis, long output, long tap)
{
    const long input = output * axis.stride - axis.before + tap * axis.dilation;
    return input >= axis.first_visible && input < axis.end_visible ? input : -1;
}

// One weight's sum over one batch block, from the products that the definition has and no others.
float sum_directly(
    __global const uchar *x, __global const uchar *dy, Finish f, long first_image, long k, long c, long r, long s)
{
    const long channel = k / f.group_outputs * f.group_inputs + c;
    float total = 0;
    for (long n = first_image; n < min(first_image + f.block_images, f.batch); n++) {
        for (long p = 0; p < f.rows.outputs && !isnan(total); p++) {
            const long h = input_of(f.rows, p, r);
            if (h < 0)
                continue;
            const long x_row = f.x.offset + n * f.x.strides[0] + channel * f.x.strides[1] + h * f.x.strides[2];
            const long dy_row = f.dy.offset + n * f.dy.strides[0] + k * f.dy.strides[1] + p * f.dy.strides[2];
            for (long q = 0; q < f.columns.outputs; q++) {
                const long w = input_of(f.columns, q, s);
                if (w >= 0)
                    total += load(x, x_row + w * f.x.strides[3], f.type)
                             * load(dy, dy_row + q * f.dy.strides[3], f.type);
            }
        }
    }
    return total;
}

__kernel void finish_weights(
    __global const float *restrict partials, __global const uchar *x, __global const uchar *dy,
    __global uchar *dw, Finish f)
{
    const long weight = get_global_id(0);
    if (weight >= f.weights)
        return;
    uint k = weight;
    const int s = take(&k, f.columns.taps);
    const int r = take(&k, f.rows.taps);
    const int c = take(&k, f.group_inputs);

    const int count = (f.batch + f.block_images - 1) / f.block_images * f.bands;
    float total = 0;
    _Pragma("unroll 8") for (int i = 0; i < count; i++)
        total += partials[i * f.weights + weight];

    // The first kernel fills padding and tails with zeros. That is exact unless one meets an infinity or a
    // NaN, and then it always leaves a NaN. So only the blocks that hold one need summing again.
    if (isnan(total)) {
        total = 0;
        for (long image = 0, i = 0; image < f.batch && !isnan(total); image += f.block_images) {
            float block = 0;
            for (int band = 0; band < f.bands; band++, i++)
                block += partials[i * f.weights + weight];
            total += isnan(block) ? sum_directly(x, dy, f, image, k, c, r, s) : block;
        }
    }
    store(dw, f.dw.offset + k * f.dw.strides[0] + c * f.dw.strides[1] + r * f.dw.strides[2] + s * f.dw.strides[3],
          f.out_type, total);
}

__kernel void finish_bias(
    __global const float *restrict partials, __global uchar *db, long offset, long stride, long channels,
    int count, int out_type)
{
    const long channel = get_global_id(0);
    if (channel >= channels)
        return;
    float total = 0;
    _Pragma("unroll 8") for (int i = 0; i < count; i++)
        total += partials[i * channels + channel];
    store(db, offset + channel * stride, out_type, total);
}
