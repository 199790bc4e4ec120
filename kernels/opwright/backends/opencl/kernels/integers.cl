/* Rounding to quantised types, and gemmlowp's fixed point. Results must equal the CPU's, so nothing may be fused. */

#pragma OPENCL FP_CONTRACT OFF

enum { HALF_EVEN, HALF_AWAY, HALF_UP, TRUNCATE, FLOOR };

HELPER double whole(double value, int rounding) {
    double below = floor(value), inner = trunc(value);
    switch (rounding) {
    case HALF_EVEN: return rint(value);
    case HALF_AWAY: return fabs(value - inner) >= 0.5 ? inner + copysign(1.0, value) : inner;
    case HALF_UP: return value - below >= 0.5 ? below + 1 : below;
    case TRUNCATE: return inner;
    default: return below;
    }
}

/* Whole steps from the zero point, in the 8-bit type, or int16, that starts at `low`. NaN is the zero point. */
HELPER int stored(double steps, int zero, int low) {
    return isnan(steps) ? zero : (int)fmin(fmax(steps + zero, (double)low), low ? -low - 1.0 : 255.0);
}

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
