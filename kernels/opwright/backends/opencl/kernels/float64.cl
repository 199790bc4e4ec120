/* float64 as its bits, for the 8-bit results that the CPU rounds from float64. A device that lacks the type, such as
   a Mali, gets the same bits from integers. That form has no subnormals, and takes infinity for a large number. */

#pragma OPENCL FP_CONTRACT OFF

typedef ulong Float64;
#define F64_SIGN (1UL << 63)
#define F64_INFINITY (0x7FFUL << 52)

/* A number's size is significand * 2^exponent. */
HELPER int exponent_of(Float64 x) { return (int)(x >> 52 & 0x7FF) - 1075; }
HELPER ulong significand_of(Float64 x) { return x & F64_INFINITY ? (x & ((1UL << 52) - 1)) | 1UL << 52 : 0; }

/* The lowest bit is set if any was lost, which is all that a later rounding needs to know of them. */
HELPER ulong sticky_shift_right(ulong bits, int shift) { return bits >> shift | (bits >> shift << shift != bits); }

#if HAS_FLOAT64
HELPER Float64 f64_from_long(long x) { return as_ulong((double)x); }
HELPER Float64 f64_from_float(float x) { return as_ulong((double)x); }
HELPER Float64 f64_add(Float64 a, Float64 b) { return as_ulong(as_double(a) + as_double(b)); }
HELPER Float64 f64_mul(Float64 a, Float64 b) { return as_ulong(as_double(a) * as_double(b)); }
HELPER Float64 f64_div(Float64 a, Float64 b) { return as_ulong(as_double(a) / as_double(b)); }
HELPER Float64 f64_sqrt(Float64 x) { return as_ulong(sqrt(as_double(x))); }
#else
/* The nearest to size * 2^exponent, ties to even. The top bit of `sign` counts. */
HELPER Float64 f64_nearest(ulong sign, ulong size, int exponent) {
    int spare = clz(size), biased = min(exponent - spare + 11 + 1075, 0x7FF);
    if (!size || biased <= 0) return sign & F64_SIGN;
    ulong kept = size << spare >> 11, rest = size << spare & 0x7FF;
    kept += rest + (kept & 1) > 0x400;
    return (sign & F64_SIGN) | min(((ulong)(biased - 1) << 52) + kept, F64_INFINITY);
}

HELPER Float64 f64_from_long(long x) { return f64_nearest(x, abs(x), 0); }

HELPER Float64 f64_from_float(float x) {
    ulong sign = (ulong)as_uint(x) << 32, fraction = as_uint(x) & 0x7FFFFF;
    int biased = as_uint(x) >> 23 & 0xFF;
    if (biased == 0xFF) return (sign & F64_SIGN) | F64_INFINITY | fraction;
    return f64_nearest(sign, biased ? fraction | 1 << 23 : fraction, max(biased, 1) - 150);
}

HELPER Float64 f64_add(Float64 a, Float64 b) {
    Float64 large = a << 1 < b << 1 ? b : a, small = a ^ b ^ large;
    ulong size = significand_of(large) << 10;
    ulong other = sticky_shift_right(significand_of(small) << 10, min(exponent_of(large) - exponent_of(small), 63));
    return f64_nearest(large, (a ^ b) & F64_SIGN ? size - other : size + other, exponent_of(large) - 10);
}

HELPER Float64 f64_mul(Float64 a, Float64 b) {
    ulong x = significand_of(a) << 11, y = significand_of(b) << 11;
    return f64_nearest(a ^ b, mul_hi(x, y) | (x * y != 0), exponent_of(a) + exponent_of(b) - 22 + 64);
}

/* Long division, eleven bits at a time. The divisor is not 0. */
HELPER Float64 f64_div(Float64 a, Float64 b) {
    ulong rest = significand_of(a), divisor = significand_of(b), quotient = 0;
    for (int turn = 0; turn < 5; turn++) {
        ulong digits = (rest << 11) / divisor;
        quotient = (quotient << 11) + digits, rest = (rest << 11) - digits * divisor;
    }
    return f64_nearest(a ^ b, quotient << 1 | (rest != 0), exponent_of(a) - exponent_of(b) - 56);
}

/* A bit at a time. */
HELPER Float64 f64_sqrt(Float64 x) {
    int odd = exponent_of(x) & 1;
    ulong digits = significand_of(x) << odd << 10, rest = 0, root = 0;
    for (int turn = 0; turn < 55; turn++, digits <<= 2) {
        ulong trial = root << 2 | 1;
        rest = rest << 2 | digits >> 62, root <<= 1;
        if (rest >= trial) rest -= trial, root |= 1;
    }
    return f64_nearest(0, root << 1 | (rest != 0), (exponent_of(x) - odd) / 2 - 29);
}
#endif

HELPER Float64 f64_sub(Float64 a, Float64 b) { return f64_add(a, b ^ F64_SIGN); }

/* log(1 + x) for x from 0 to 2^62. With 1 + x = m 2^e, it is e log 2 + 2 atanh(z), where z = (m - 1) / (m + 1). */
HELPER Float64 f64_log1p(Float64 x) {
    const Float64 log_2 = 0x3FE62E42FEFA39EFUL;
    int e = exponent_of(f64_add(x, f64_from_long(1))) + 52;
    Float64 z = f64_div(f64_sub(x, f64_from_long((1L << e) - 1)), f64_add(x, f64_from_long((1L << e) + 1)));
    Float64 square = f64_mul(z, z), series = 0;
    for (int power = 35; power > 0; power -= 2)
        series = f64_add(f64_mul(series, square), f64_div(f64_from_long(2), f64_from_long(power)));
    return f64_add(f64_mul(f64_from_long(e), log_2), f64_mul(z, series));
}

/* The correctly rounded a / b, which OpenCL does not ask of every device. */
HELPER float exact_quotient(float a, float b) {
    float rough = a / b;
    if (DIVIDES_EXACTLY || !isnormal(rough)) return rough;
    Float64 wide = f64_div(f64_from_float(a), f64_from_float(b));
    return copysign(ldexp(convert_float_rte(significand_of(wide)), exponent_of(wide)), rough);
}
