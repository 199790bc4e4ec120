/* Attention on any device. A work item scores one key of a block against all the group's queries, and then sums its
   own columns of the values. */

#include "scores.cl"

#define COLUMNS (VALUE_DEPTH / GROUP)
#define EACH_QUERY UNROLL_IF_FIXED for (int q = 0; q < QUERIES; q++)
/* In place of a weight. A weight of 0 would not silence a hidden key's NaN or infinity. */
#define HIDDEN -1.0f

/* One number for each of the 16 queries. */
typedef float16 PerQuery;
typedef union { PerQuery all; float at[QUERIES]; } EachQuery;

HELPER void share(local PerQuery *shared, PerQuery own) {
    barrier(CLK_LOCAL_MEM_FENCE);
    shared[get_local_id(0)] = own;
    barrier(CLK_LOCAL_MEM_FENCE);
}

HELPER PerQuery products_with(const Sizes p, local const PerQuery *queries, global const A_BITS *key) {
    PerQuery products = 0;
    for (int pack = 0; pack < p.depth / LANES; pack++) {
        PACK(A) cell;
        cell.bits = key[pack];
        EACH_LANE products += queries[pack * LANES + lane] * A_LOAD(cell.at[lane]);
    }
    return products;
}

HELPER bool has_only_finite_outputs(const Sizes p, global const T *output, Queries it, local int *verdict) {
    int count = min(QUERIES, p.queries - it.top) * p.value_depth, finite = 1;
    for (int at = get_local_id(0); at < count; at += GROUP)
        finite &= isfinite(T_LOAD(output[(it.first_row + it.top) * p.value_depth + at]));
    if (!get_local_id(0)) *verdict = 1;
    barrier(CLK_LOCAL_MEM_FENCE);
    if (!finite) *verdict = 0;
    barrier(CLK_LOCAL_MEM_FENCE);
    return *verdict;
}

HELPER float mean_value(const Sizes p, global const B *value, Queries it, int column) {
    float sum = 0;
    for (int k = 0; k < p.keys; k++) sum += B_LOAD(value[(it.first_key + k) * p.value_depth + column]);
    return sum / p.keys;
}

KERNEL attention(global const A *query, global const A *key, global const B *value, global T *output,
                 global const int2 *ranges, global const MASK *mask, global const SINK *sinks,
                 global float *log_sum_exp, Sizes given) {
    const Sizes p = SIZES;
    local PerQuery queries[DEPTH], shared[GROUP];
    Queries it = find_queries(p, ranges);
    int own = get_local_id(0);
#if ONLY_MENDS
    local int verdict;
    if (has_only_finite_outputs(p, output, it, &verdict)) return;
#endif
    for (int d = own; d < p.depth; d += GROUP) {
        EachQuery values;
        EACH_QUERY values.at[q] = A_LOAD(query[(it.first_row + min(it.top + q, p.queries - 1)) * p.depth + d]);
        queries[d] = values.all;
    }
    barrier(CLK_LOCAL_MEM_FENCE);

    EachQuery peaks = {-INFINITY}, totals = {0}, sums[COLUMNS];
    UNROLL for (int c = 0; c < COLUMNS; c++) sums[c].all = 0;
    for (int first = it.start; first < it.stop; first += GROUP) {
        int k = first + own, count = min(GROUP, it.stop - first);
        global const A *its_key = key + (it.first_key + min(k, it.stop - 1)) * p.depth;
        EachQuery scores = {products_with(p, queries, (global const A_BITS *)its_key)};
        EACH_QUERY {
            int2 range = ranges[min(it.top + q, p.queries - 1)];
            scores.at[q] = k >= range.x && k < range.y ? score_of(p, mask, it, it.top + q, k, scores.at[q]) : -INFINITY;
        }
        share(shared, scores.all);
        PerQuery before = peaks.all;
        for (int i = 0; i < count; i++) peaks.all = fmax(peaks.all, shared[i]);
        PerQuery weights = exp(scores.all - baseline(peaks.all)), kept = exp(before - baseline(peaks.all));
        totals.all = totals.all * kept + weights;
        share(shared, scores.all == -INFINITY ? HIDDEN : weights);
        UNROLL for (int c = 0; c < COLUMNS; c++) sums[c].all *= kept;
        for (int i = 0; i < count; i++)
            UNROLL for (int c = 0; c < COLUMNS; c++) {
                int at = (it.first_key + first + i) * p.value_depth + min(c * GROUP + own, p.value_depth - 1);
                sums[c].all += shared[i] == HIDDEN ? 0.0f : shared[i] * B_LOAD(value[at]);
            }
    }

    share(shared, totals.all);
    totals.all = 0;
    for (int i = 0; i < GROUP; i++) totals.all += shared[i];
    EACH_QUERY if (it.top + q < p.queries) {
        float factor = finish_query(p, sinks, log_sum_exp, it, it.top + q, peaks.at[q], totals.at[q], !own);
        bool averages = p.uniform && totals.at[q] == 0 && isnan(factor);
        UNROLL for (int c = 0; c < COLUMNS; c++) {
            int column = c * GROUP + own;
            if (column < p.value_depth)
                output[(it.first_row + it.top + q) * p.value_depth + column] =
                    T_STORE(averages ? mean_value(p, value, it, column) : sums[c].at[q] * factor);
        }
    }
}
