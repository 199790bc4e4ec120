/* Rounding to quantised types, and gemmlowp's fixed point. Results must equal the CPU's, so nothing may be fused. */

#include "float64.cl"

enum { HALF_EVEN, HALF_AWAY, HALF_UP, TRUNCATE, FLOOR };

/* It saturates near 2^50, and NaN gives 0. */
HELPER long whole(Float64 value, int rounding) {
    if (value << 1 > F64_INFINITY << 1) return 0;
    long quarters = sticky_shift_right(significand_of(value), clamp(-exponent_of(value) - 2, 0, 63));
    if (value & F64_SIGN) quarters = -quarters;
    switch (rounding) {
    case HALF_EVEN: return (quarters + 1 + (quarters >> 2 & 1)) >> 2;
    case HALF_AWAY: return (quarters + 2 - (quarters < 0)) >> 2;
    case HALF_UP: return (quarters + 2) >> 2;
    case TRUNCATE: return quarters / 4;
    default: return quarters >> 2;
    }
}

/* Whole steps from the zero point, in the 8-bit type, or int16, that starts at `low`. */
HELPER int stored(long steps, int zero, int low) { return clamp(steps + zero, (long)low, low ? -low - 1L : 255L); }

HELPER Float64 scaled(long steps, Float64 scale) { return f64_mul(f64_from_long(steps), scale); }

HELPER long saturating_shift_left(long value, int shift) {
    return clamp(value * (1L << shift), (long)INT_MIN, (long)INT_MAX);
}

HELPER long high_multiply(long a, long b) { return min((a * b + (1L << 30)) >> 31, (long)INT_MAX); }

HELPER long rounding_shift_right(long value, int shift) {
    long size = ((value < 0 ? -value : value) + (1L << shift >> 1)) >> shift;
    return value < 0 ? -size : size;
}

HELPER long scale_rounding_twice(long value, int multiplier, int shift) {
    return rounding_shift_right(high_multiply(saturating_shift_left(value, max(shift, 0)), multiplier), max(-shift, 0));
}

/* 1 / (1 + x) for x in Q0: three steps of Newton's method from 48/17 - 32/17 d, in Q2. */
HELPER long one_over_one_plus(long x) {
    long halved = (x + (1L << 31)) >> 1, estimate = 1515870810 + high_multiply(halved, -1010580540);
    for (int turn = 0; turn < 3; turn++) {
        long error = (1 << 29) - high_multiply(halved, estimate);
        estimate += saturating_shift_left(high_multiply(estimate, error), 2);
    }
    return saturating_shift_left(estimate, 1);
}
