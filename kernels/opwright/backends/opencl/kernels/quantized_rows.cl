/* Reductions, softmax and normalisations of 8-bit values. */

#include "integers.cl"

/* An integer, or for the kind F64_SUM the bits of a Float64. */
typedef long Term;
#define F64_SUM -1

#include "teams.cl"

#define STEPS ((int)source[PLACE.x] - p.zero)

HELPER Term joined(int kind, Term a, Term b) {
    return kind == F64_SUM ? f64_add(a, b) : kind == MAXIMUM ? max(a, b) : kind == MINIMUM ? min(a, b) : a + b;
}

HELPER T nearest(const Sizes p, Float64 real) {
    return stored(whole(f64_div(real, p.output_scale), HALF_EVEN), p.output_zero, p.low);
}

#ifdef KERNEL_REDUCE
KERNEL reduce(global const T *restrict source, global T *restrict target, Sizes given) {
    const Sizes p = SIZES;
    local Term shared[GROUP];
    Row row = find_row(p);
    Term own = p.kind == MAXIMUM ? INT_MIN : p.kind == MINIMUM ? INT_MAX : 0;
    EACH_VALUE own = joined(p.kind, own, p.kind == L1 ? (Term)abs(STEPS) : (Term)STEPS);
    Term all = fold(p, row, shared, p.kind, own);
    if (!row.exists || row.member) return;
    if (p.fixed_point)
        target[row.number] = stored(scale_rounding_twice(all, p.multiplier, p.shift), p.output_zero, p.low);
    else
        target[row.number] = nearest(p, f64_div(scaled(all, p.scale), f64_from_long(p.kind == MEAN ? p.length : 1)));
}
#endif

#ifdef KERNEL_SOFTMAX
#define DISTANCE (peak - STEPS * p.direction)

/* The tables are indexed by a value's distance from the one with the largest share. */
KERNEL softmax(global const T *restrict source, global T *restrict target, global const Float64 *exponents,
               global const Float64 *exponentials, Sizes given) {
    const Sizes p = SIZES;
    local Term shared[GROUP];
    Row row = find_row(p);
    int peak = INT_MIN, peaks = 0;
    EACH_VALUE peak = max(peak, STEPS * p.direction);
    peak = fold(p, row, shared, MAXIMUM, peak);
    /* Leaving one maximum out of the sum keeps a logarithm near 0 accurate. */
    Float64 others = 0;
    EACH_VALUE {
        if (DISTANCE) others = f64_add(others, exponentials[DISTANCE]);
        else peaks++;
    }
    others = fold(p, row, shared, F64_SUM, others);
    others = f64_add(others, f64_from_long(max(fold(p, row, shared, SUM, peaks) - 1, 0L)));
    Float64 all = p.logarithm ? f64_log1p(others) : f64_add(others, f64_from_long(1));
    EACH_VALUE target[PLACE.x] =
        nearest(p, p.logarithm ? f64_sub(exponents[DISTANCE], all) : f64_div(exponentials[DISTANCE], all));
}
#endif

#ifdef KERNEL_FIXED_POINT_SOFTMAX
/* TFLite's: `exponentials` is in Q0 by the distance from the maximum, and their sum in Q12. */
KERNEL fixed_point_softmax(global const T *restrict source, global T *restrict target, global const int *exponentials,
                           Sizes given) {
    const Sizes p = SIZES;
    local Term shared[GROUP];
    Row row = find_row(p);
    int peak = INT_MIN;
    EACH_VALUE peak = max(peak, STEPS);
    peak = fold(p, row, shared, MAXIMUM, peak);
    Term own = 0;
    EACH_VALUE own += rounding_shift_right(exponentials[peak - STEPS], 12);
    uint sum = min(fold(p, row, shared, SUM, own), (Term)INT_MAX);
    int headroom = clz(sum);
    long inverse = one_over_one_plus(((long)sum << headroom) - (1L << 31));
    EACH_VALUE {
        long steps = rounding_shift_right(high_multiply(inverse, exponentials[peak - STEPS]), 35 - headroom);
        target[PLACE.x] = stored(steps, p.output_zero, p.low);
    }
}
#endif

#ifdef KERNEL_NORMALIZE_ROWS
#define CENTRED f64_sub(scaled(STEPS, p.scale), mean)

KERNEL normalize_rows(global const T *restrict source, global T *restrict target, Sizes given) {
    const Sizes p = SIZES;
    local Term shared[GROUP];
    Row row = find_row(p);
    Term sum = 0;
    if (p.form != LENGTH) EACH_VALUE sum += STEPS;
    Float64 length = f64_from_long(p.length), squares = 0;
    Float64 mean = f64_div(scaled(fold(p, row, shared, SUM, sum), p.scale), length);
    EACH_VALUE squares = f64_add(squares, f64_mul(CENTRED, CENTRED));
    squares = fold(p, row, shared, F64_SUM, squares);
    /* The bits of positive numbers have the order of their values. */
    Float64 divisor = p.form == LENGTH      ? max(f64_sqrt(squares), p.epsilon)
                      : p.form == DEVIATION ? f64_add(f64_sqrt(f64_div(squares, length)), p.epsilon)
                                            : f64_sqrt(f64_add(f64_div(squares, length), p.epsilon));
    EACH_VALUE target[PLACE.x] = nearest(p, significand_of(divisor) ? f64_div(CENTRED, divisor) : 0);
}
#endif
