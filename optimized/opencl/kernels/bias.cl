// Partial sums of the bias gradient: partials[batch block][segment][K].
//
// Defined by the host: TYPE and GROUP_SIZE.

#define LOADS_IN_FLIGHT 8

// launch.py fills this, in order. The axes are N, K and three spatial ones, the longest run last.
typedef struct {
    long offset, sizes[5], strides[5];
    long block_images, segment, channel_lanes, channels_fastest;
} Bias;

__kernel __attribute__((reqd_work_group_size(GROUP_SIZE, 1, 1))) void bias_partials(
    __global const uchar *restrict dy, __global float *restrict partials, Bias b)
{
    __local float sums[GROUP_SIZE];
    const int item = get_local_id(0), channel_lanes = b.channel_lanes, pixel_lanes = GROUP_SIZE / channel_lanes;
    const int channel_lane = b.channels_fastest ? item % channel_lanes : item / pixel_lanes;
    const int pixel_lane = b.channels_fastest ? item / channel_lanes : item % pixel_lanes;

    uint block = get_group_id(0);
    const long channel = (long)take(&block, (b.sizes[1] - 1) / channel_lanes + 1) * channel_lanes + channel_lane;
    const long partial = block;
    const long start = take(&block, (b.sizes[4] - 1) / b.segment + 1) * b.segment;
    const long end = min(start + b.segment, b.sizes[4]);
    const long first_image = block * b.block_images, end_image = min(first_image + b.block_images, b.sizes[0]);
    const bool exists = channel < b.sizes[1];

    float total = 0;
    for (long n = first_image; exists && n < end_image; n++)
        for (long d = 0; d < b.sizes[2]; d++)
            for (long h = 0; h < b.sizes[3]; h++) {
                const long row = b.offset + n * b.strides[0] + channel * b.strides[1] + d * b.strides[2]
                                 + h * b.strides[3];
                for (long w = start + pixel_lane; w < end; w += LOADS_IN_FLIGHT * pixel_lanes) {
                    uint bits[LOADS_IN_FLIGHT];
                    UNROLLED for (int i = 0; i < LOADS_IN_FLIGHT; i++) {
                        const long pixel = w + i * pixel_lanes;
                        bits[i] = pixel < end ? load_bits(dy, row + pixel * b.strides[4], TYPE) : 0;
                    }
                    UNROLLED for (int i = 0; i < LOADS_IN_FLIGHT; i++)
                        total += widen(bits[i], TYPE);
                }
            }
    sums[item] = total;
    barrier(CLK_LOCAL_MEM_FENCE);

    if (exists && pixel_lane == 0) {
        for (int lane = 1; lane < pixel_lanes; lane++)
            total += sums[item + lane * (b.channels_fastest ? channel_lanes : 1)];
        partials[partial * b.sizes[1] + channel] = total;
    }
}
