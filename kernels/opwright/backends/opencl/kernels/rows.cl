/* Operators that fold rows. TEAM work items share a row, and a group holds several teams. */

#define TEAM min(p.team, GROUP)

#if WIDE
typedef double Real;
#else
typedef float Real;
#endif

#if QUANTIZED
#include "integers.cl"
#define REAL_OF(value) (((int)(value) - p.zero) * p.scale)
#define STORED_OF(real) stored(rint((real) / p.output_scale), p.output_zero, p.low)
#else
#define REAL_OF(value) ((Real)T_LOAD(value))
#define STORED_OF(real) T_STORE((float)(real))
#endif

typedef struct {
    int number, member, spacing;
    bool exists;
    int4 start; /* In the source, gamma and beta. */
} Row;

HELPER Row find_row(const Sizes p) {
    int item = get_local_id(0), teams = GROUP / TEAM;
    Row row;
    /* Neighbouring work items read neighbouring values: of one row if it is contiguous, else of several. */
    row.number = get_group_id(0) * teams + (p.contiguous ? item / TEAM : item % teams);
    row.member = p.contiguous ? item % TEAM : item / teams;
    row.spacing = p.contiguous ? 1 : teams;
    row.exists = row.number < p.count;
    row.start = 0;
    uint index = row.number;
    UNROLL_IF_FIXED for (int axis = 0; axis < 8 && p.kept_size[axis] > 1; axis++)
        row.start += next_digit(&index, p.kept_size[axis]) *
            (int4)(p.kept_source[axis], p.kept_gamma[axis], p.kept_beta[axis], 0);
    return row;
}

HELPER int4 place_in(const Sizes p, Row row, uint index) {
    UNROLL_IF_FIXED for (int axis = 0; axis < 8 && p.folded_size[axis] > 1; axis++)
        row.start += next_digit(&index, p.folded_size[axis]) *
            (int4)(p.folded_source[axis], p.folded_gamma[axis], p.folded_beta[axis], 0);
    return row.start;
}

#define EACH_VALUE for (int at = row.member; row.exists && at < p.length; at += TEAM)
#define PLACE place_in(p, row, at)
#define VALUE REAL_OF(source[PLACE.x])

enum { SUM, MEAN, PROD, SUM_SQUARE, MINIMUM, MAXIMUM, L1, L2, LOG_SUM, LOG_SUM_EXP };

HELPER Real joined(int kind, Real a, Real b) {
    return kind == MAXIMUM ? larger(a, b) : kind == MINIMUM ? smaller(a, b) : kind == PROD ? a * b : a + b;
}

/* Joins the values of a team, and gives the result to each member. */
HELPER Real fold(const Sizes p, Row row, local Real *shared, int kind, Real own) {
    local const Real *first = shared + get_local_id(0) - row.member * row.spacing;
    barrier(CLK_LOCAL_MEM_FENCE);
    shared[get_local_id(0)] = own;
    barrier(CLK_LOCAL_MEM_FENCE);
    Real result = first[0];
    for (int member = 1; member < TEAM; member++) result = joined(kind, result, first[member * row.spacing]);
    return result;
}

/* Squares and sums of float32 values can leave its range when the result does not, so such a row is scaled first. */
#define RESCALES (sizeof(T) == 4 && !WIDE)

#ifdef KERNEL_REDUCE
KERNEL reduce(global const T *restrict source, global T *restrict target, Sizes given) {
    const Sizes p = SIZES;
    local Real shared[GROUP];
    Row row = find_row(p);
    bool rescales = RESCALES && (p.kind == SUM || p.kind == MEAN || p.kind == L2 || p.kind == LOG_SUM);
    Real peak = -INFINITY;
    if (rescales || p.kind == LOG_SUM_EXP) EACH_VALUE peak = fmax(peak, rescales ? fabs(VALUE) : VALUE);
    peak = fold(p, row, shared, MAXIMUM, peak);
    if (!isfinite(peak)) peak = 0;
    /* A logarithm near 0 would lose its digits to that of the scale. */
    Real scale = rescales && (p.kind != LOG_SUM || peak > 0x1p90f) ? unit_scale(peak) : 1;
    Real own = p.kind == MAXIMUM ? -INFINITY : p.kind == MINIMUM ? INFINITY : p.kind == PROD;
    EACH_VALUE {
        Real x = VALUE * scale;
        x = p.kind == SUM_SQUARE || p.kind == L2 ? x * x : p.kind == L1 ? fabs(x) : p.kind == LOG_SUM_EXP ?
            exp(x - peak) : x;
        own = joined(p.kind, own, x);
    }
    Real all = fold(p, row, shared, p.kind, own);
    if (!row.exists || row.member) return;
#if QUANTIZED
    if (p.fixed_point) {
        target[row.number] = stored(scale_rounding_twice(all / p.scale, p.multiplier, p.shift), p.output_zero, p.low);
        return;
    }
#endif
    if (p.kind == LOG_SUM_EXP) all = log(all) + peak;
    else if (p.kind == LOG_SUM) all = log(all) - log(scale);
    else all = (p.kind == MEAN ? all / p.length : p.kind == L2 ? sqrt(all) : all) / scale;
    target[row.number] = STORED_OF(all);
}
#endif

#ifdef KERNEL_SOFTMAX
KERNEL softmax(global const T *restrict source, global T *restrict target, Sizes given) {
    const Sizes p = SIZES;
    local Real shared[GROUP];
    Row row = find_row(p);
    /* Subtracting before beta multiplies keeps the difference exact. */
    Real direction = p.beta < 0 ? -1 : 1, peak = -INFINITY, others = 0, peaks = 0;
    EACH_VALUE peak = fmax(peak, VALUE * direction);
    peak = fold(p, row, shared, MAXIMUM, peak) * direction;
    /* Leaving one maximum out of the sum keeps a logarithm near 0 accurate. */
    EACH_VALUE {
        Real below = (VALUE - peak) * p.beta;
        if (below == 0) peaks += 1;
        else others += exp(below);
    }
    others = fold(p, row, shared, SUM, others);
    others += fold(p, row, shared, SUM, peaks) - 1;
    Real logarithm = log1p(others);
    EACH_VALUE {
        Real below = (VALUE - peak) * p.beta;
        target[PLACE.x] = STORED_OF(p.logarithm ? below - logarithm : exp(below) / (1 + others));
    }
}
#endif

#ifdef KERNEL_FIXED_POINT_SOFTMAX
/* TFLite's: `exponentials` is in Q0 by the distance from the maximum, and their sum in Q12. */
KERNEL fixed_point_softmax(global const T *restrict source, global T *restrict target, global const int *exponentials,
                           Sizes given) {
    const Sizes p = SIZES;
    local Real shared[GROUP];
    Row row = find_row(p);
    int peak = p.low;
    EACH_VALUE peak = max(peak, (int)source[PLACE.x]);
    peak = fold(p, row, shared, MAXIMUM, peak);
    long own = 0;
    EACH_VALUE own += rounding_shift_right(exponentials[peak - source[PLACE.x]], 12);
    uint sum = fmin(fold(p, row, shared, SUM, own), (Real)INT_MAX);
    int headroom = clz(sum);
    long inverse = one_over_one_plus(((long)sum << headroom) - (1L << 31));
    EACH_VALUE {
        long steps = rounding_shift_right(high_multiply(inverse, exponentials[peak - source[PLACE.x]]), 35 - headroom);
        target[PLACE.x] = stored(steps, p.output_zero, p.low);
    }
}
#endif

#ifdef KERNEL_NORMALIZE_ROWS
/* What a row is divided by. */
enum { VARIANCE, DEVIATION, MEAN_SQUARE, LENGTH };

KERNEL normalize_rows(global const T *restrict source, global T *restrict target, global const GAMMA *gamma,
                      global const BETA *beta, Sizes given) {
    const Sizes p = SIZES;
    local Real shared[GROUP];
    Row row = find_row(p);
    bool under_root = p.form == VARIANCE || p.form == MEAN_SQUARE;
    Real scale = 1, epsilon = p.epsilon, mean = 0, drift = 0, squares = 0;
    if (RESCALES) {
        Real peak = under_root ? sqrt(epsilon) : epsilon;
        EACH_VALUE peak = fmax(peak, fabs(VALUE));
        scale = unit_scale(fold(p, row, shared, MAXIMUM, peak));
        /* It must not vanish, or a row of equal values would be 0 / 0. */
        if (epsilon > 0) epsilon = fmax(epsilon * scale * (under_root ? scale : 1), (Real)FLT_MIN);
    }
    if (p.form <= DEVIATION) EACH_VALUE mean += VALUE * scale;
    mean = fold(p, row, shared, SUM, mean) / p.length;
    /* `drift` is what rounding took from the mean, which matters for values far from 0. */
    EACH_VALUE {
        Real centred = VALUE * scale - mean;
        squares += centred * centred;
        if (p.form <= DEVIATION && !QUANTIZED) drift += centred;
    }
    drift = fold(p, row, shared, SUM, drift) / p.length;
    squares = fold(p, row, shared, SUM, squares);
    Real variance = larger(squares / p.length - drift * drift, (Real)0);
    Real divisor = p.form == LENGTH      ? larger(sqrt(squares), epsilon)
                   : p.form == DEVIATION ? sqrt(variance) + epsilon
                                         : sqrt(variance + epsilon);
    EACH_VALUE {
        int4 place = PLACE;
        Real centred = REAL_OF(source[place.x]) * scale - mean - drift;
        Real result = p.form == LENGTH && divisor == 0 ? 0 : centred / divisor * p.gamma;
        if (gamma) result *= GAMMA_LOAD(gamma[place.y]);
        target[place.x] = STORED_OF(result + p.beta + (beta ? BETA_LOAD(beta[place.z]) : 0));
    }
}
#endif
