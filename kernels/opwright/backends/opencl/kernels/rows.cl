/* Reductions, softmax and normalisations of floats. */

#if WIDE
typedef double Term;
#else
typedef float Term;
#endif

#include "teams.cl"

#define VALUE ((Term)T_LOAD(source[PLACE.x]))

HELPER Term joined(int kind, Term a, Term b) {
    return kind == MAXIMUM ? larger(a, b) : kind == MINIMUM ? smaller(a, b) : kind == PROD ? a * b : a + b;
}

/* Squares and sums of float32 values can leave its range when the result does not, so such a row is scaled first. */
#define RESCALES (sizeof(T) == 4 && !WIDE)

#ifdef KERNEL_REDUCE
KERNEL reduce(global const T *restrict source, global T *restrict target, Sizes given) {
    const Sizes p = SIZES;
    local Term shared[GROUP];
    Row row = find_row(p);
    bool rescales = RESCALES && (p.kind == SUM || p.kind == MEAN || p.kind == L2 || p.kind == LOG_SUM);
    Term peak = -INFINITY;
    if (rescales || p.kind == LOG_SUM_EXP) EACH_VALUE peak = fmax(peak, rescales ? fabs(VALUE) : VALUE);
    peak = fold(p, row, shared, MAXIMUM, peak);
    if (!isfinite(peak)) peak = 0;
    /* A logarithm near 0 would lose its digits to that of the scale. */
    Term scale = rescales && (p.kind != LOG_SUM || peak > 0x1p90f) ? unit_scale(peak) : 1;
    Term own = p.kind == MAXIMUM ? -INFINITY : p.kind == MINIMUM ? INFINITY : p.kind == PROD;
    EACH_VALUE {
        Term x = VALUE * scale;
        x = p.kind == SUM_SQUARE || p.kind == L2 ? x * x : p.kind == L1 ? fabs(x) : p.kind == LOG_SUM_EXP ?
            exp(x - peak) : x;
        own = joined(p.kind, own, x);
    }
    Term all = fold(p, row, shared, p.kind, own);
    if (!row.exists || row.member) return;
    if (p.kind == LOG_SUM_EXP) all = log(all) + peak;
    else if (p.kind == LOG_SUM) all = log(all) - log(scale);
    else all = (p.kind == MEAN ? all / p.length : p.kind == L2 ? sqrt(all) : all) / scale;
    target[row.number] = T_STORE((float)all);
}
#endif

#ifdef KERNEL_SOFTMAX
KERNEL softmax(global const T *restrict source, global T *restrict target, Sizes given) {
    const Sizes p = SIZES;
    local Term shared[GROUP];
    Row row = find_row(p);
    /* Subtracting before beta multiplies keeps the difference exact. */
    Term direction = p.beta < 0 ? -1 : 1, peak = -INFINITY, others = 0, peaks = 0;
    EACH_VALUE peak = fmax(peak, VALUE * direction);
    peak = fold(p, row, shared, MAXIMUM, peak) * direction;
    /* Leaving one maximum out of the sum keeps a logarithm near 0 accurate. */
    EACH_VALUE {
        Term below = (VALUE - peak) * p.beta;
        if (below == 0) peaks += 1;
        else others += exp(below);
    }
    others = fold(p, row, shared, SUM, others);
    others += fold(p, row, shared, SUM, peaks) - 1;
    Term logarithm = log1p(others);
    EACH_VALUE {
        Term below = (VALUE - peak) * p.beta;
        target[PLACE.x] = T_STORE((float)(p.logarithm ? below - logarithm : exp(below) / (1 + others)));
    }
}
#endif

#ifdef KERNEL_NORMALIZE_ROWS
KERNEL normalize_rows(global const T *restrict source, global T *restrict target, global const GAMMA *gamma,
                      global const BETA *beta, Sizes given) {
    const Sizes p = SIZES;
    local Term shared[GROUP];
    Row row = find_row(p);
    bool under_root = p.form == VARIANCE || p.form == MEAN_SQUARE;
    Term scale = 1, epsilon = p.epsilon, mean = 0, drift = 0, squares = 0;
    if (RESCALES) {
        Term peak = under_root ? sqrt(epsilon) : epsilon;
        EACH_VALUE peak = fmax(peak, fabs(VALUE));
        scale = unit_scale(fold(p, row, shared, MAXIMUM, peak));
        /* It must not vanish, or a row of equal values would be 0 / 0. */
        if (epsilon > 0) epsilon = fmax(epsilon * scale * (under_root ? scale : 1), (Term)FLT_MIN);
    }
    if (p.form <= DEVIATION) EACH_VALUE mean += VALUE * scale;
    mean = fold(p, row, shared, SUM, mean) / p.length;
    /* `drift` is what rounding took from the mean, which matters for values far from 0. */
    EACH_VALUE {
        Term centred = VALUE * scale - mean;
        squares += centred * centred;
        if (p.form <= DEVIATION) drift += centred;
    }
    drift = fold(p, row, shared, SUM, drift) / p.length;
    squares = fold(p, row, shared, SUM, squares);
    Term variance = larger(squares / p.length - drift * drift, (Term)0);
    Term divisor = p.form == LENGTH      ? larger(sqrt(squares), epsilon)
                   : p.form == DEVIATION ? sqrt(variance) + epsilon
                                         : sqrt(variance + epsilon);
    EACH_VALUE {
        int4 place = PLACE;
        Term centred = T_LOAD(source[place.x]) * scale - mean - drift;
        Term result = p.form == LENGTH && divisor == 0 ? 0 : centred / divisor * p.gamma;
        if (gamma) result *= GAMMA_LOAD(gamma[place.y]);
        target[place.x] = T_STORE((float)(result + p.beta + (beta ? BETA_LOAD(beta[place.z]) : 0)));
    }
}
#endif
