// What the kernels share. Everything between a load and the last store is float.

#define UNROLLED _Pragma("unroll")

enum { F32, BF16, F16 };  // in the order of problems.FLOATS

// Loading and widening are apart so that several loads can be in flight before the first is used.
uint load_bits(__global const uchar *data, long index, int type)
{
    return type == F32 ? ((__global const uint *)data)[index] : ((__global const ushort *)data)[index];
}

float widen(uint bits, int type)
{
    const ushort narrow = bits;
    return type == F16 ? vload_half(0, (const half *)&narrow) : as_float(type == BF16 ? bits << 16 : bits);
}

float load(__global const uchar *data, long index, int type)
{
    return widen(load_bits(data, index, type), type);
}

// Rounds to nearest, ties to even.
void store(__global uchar *data, long index, int type, float value)
{
    if (type == F32) {
        ((__global float *)data)[index] = value;
    } else if (isnan(value)) {
        ((__global ushort *)data)[index] = 0x7fff;  // a NaN in both formats; rounding could carry it away
    } else if (type == F16) {
        vstore_half_rte(value, index, (__global half *)data);
    } else {
        const uint bits = as_uint(value);
        ((__global ushort *)data)[index] = (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
    }
}

// Removes the fastest digit from a mixed-radix number, and returns it.
int take(uint *number, uint radix)
{
    const uint digit = *number % radix;
    *number /= radix;
    return digit;
}
