/* y = x w^T for dense float32 matrices, eight channels at a time, with eight running sums. */
#include <stddef.h>

enum { LANES = 8 };

static float dot(const float *a, const float *b, size_t length) {
    float sums[LANES] = {0};
    size_t c = 0;
    for (; c + LANES <= length; c += LANES)
        for (size_t lane = 0; lane < LANES; lane++)
            sums[lane] += a[c + lane] * b[c + lane];

    /* The tail: half a vector if it fits, then single channels. */
    if (c + LANES / 2 <= length) {
        for (size_t lane = 0; lane < LANES / 2; lane++)
            sums[lane] += a[c + lane] * b[c + lane];
        c += LANES;
    }
    for (; c < length; c++)
        sums[0] += a[c] * b[c];

    float total = 0;
    for (size_t lane = 0; lane < LANES; lane++)
        total += sums[lane];
    return total;
}

void linear(const float *x, const float *w, float *y, size_t batch, size_t inputs, size_t outputs) {
    for (size_t n = 0; n < batch; n++)
        for (size_t k = 0; k < outputs; k++)
            y[n * outputs + k] = dot(x + n * inputs, w + k * inputs, inputs);
}
