/* FP16 attention on NVIDIA's tensor cores. The queries and the weights stay in registers, and a work item has a share
   in two queries. While the softmax of one block of KEYS keys is worked out, the tensor cores sum the values of the
   block before it. So a stage of the pipeline holds one block's keys and the previous block's values. */

#include "scores.cl"
#include "ptx.cl"

#define KEY_BYTES (KEYS * DEPTH * 2)
#define STAGE_BYTES (KEY_BYTES + KEYS * VALUE_DEPTH * 2)
#define EACH_SCORE UNROLL for (int i = 0; i < KEYS / 2; i++)
#define EACH_QUERY UNROLL for (int q = 0; q < 2; q++)
#define QUERY_OF(i) ((i) / 2 % 2)
/* A positive scale changes no order, so without a mask or a softcap it can wait for the exponential. */
#define LATE_SCALE (p.plain ? p.scale : 1)

typedef struct {
    float peak, total;
    float kept; /* The share of the earlier blocks' weights that the latest peak leaves. */
} Softmax;

HELPER float fast_exp2(float x) {
    asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
}

/* From another of the four work items that share a query. */
HELPER float from_partner(float x, int apart) {
    asm volatile("shfl.sync.bfly.b32 %0, %0, %1, 31, 0xffffffff;" : "+f"(x) : "r"(apart));
    return x;
}

HELPER uint two_halves(float first, float second) {
    uint bits;
    asm("cvt.rn.f16x2.f32 %0, %2, %1;" : "=r"(bits) : "f"(first), "f"(second));
    return bits;
}

HELPER uint4 fragments_at(const uint *pairs, int k) {
    return (uint4)(pairs[k / 4], pairs[k / 4 + 1], pairs[k / 4 + 2], pairs[k / 4 + 3]);
}

HELPER void multiply_keys(float *scores, const uint *queries, uint tile) {
    BEGIN_PRODUCTS;
#if CAPABILITY == 9
    KEYS_PRODUCT(scores, fragments_at(queries, 0), descriptor(tile, KEYS, 0, false), 0);
    UNROLL for (int k = 16; k < DEPTH; k += 16)
        KEYS_PRODUCT(scores, fragments_at(queries, k), descriptor(tile, KEYS, k, false), 1);
#else
    EACH_SCORE scores[i] = 0;
    UNROLL for (int k = 0; k < DEPTH; k += 16)
        warp_product(scores, KEYS, fragments_at(queries, k), tile, KEYS, k, false);
#endif
    COMMIT_PRODUCTS;
}

HELPER void multiply_values(float *sums, const uint *weights, uint tile) {
    BEGIN_PRODUCTS;
    UNROLL for (int k = 0; k < KEYS; k += 16)
#if CAPABILITY == 9
        VALUES_PRODUCT(sums, fragments_at(weights, k), descriptor(tile, KEYS, k, true), 1);
#else
        warp_product(sums, VALUE_DEPTH, fragments_at(weights, k), tile, KEYS, k, true);
#endif
    COMMIT_PRODUCTS;
}

/* Starts to copy the keys from `first` on, and the values before them. */
HELPER void load_stage(const Sizes p, local uchar *stage, global const ushort *key, global const ushort *value,
                       Queries it, int first) {
    if (first < it.stop || first == it.start)
        copy_tile(stage, KEYS, DEPTH, key + min(first, p.keys - 1) * p.depth, p.depth, it.stop - first, p.depth);
    if (first > it.start)
        copy_tile(stage + KEY_BYTES, KEYS, VALUE_DEPTH, value + min(first - KEYS, p.keys - 1) * p.value_depth,
                  p.value_depth, it.stop - (first - KEYS), p.value_depth);
    COMMIT_COPIES;
}

/* Past this, every warp is also done with the other stage. */
HELPER void await_stage(void) {
    AWAIT_COPIES(0);
    PUBLISH_COPIES;
    barrier(CLK_LOCAL_MEM_FENCE);
}

/* Turns the products with the keys from `first` on into weights. */
HELPER void weigh(const Sizes p, global const MASK *mask, Queries it, const int2 *ranges, int first, float *scores,
                  Softmax *rows) {
    PIN_SUMS(scores, KEYS / 2);
    if (!p.plain)
        EACH_SCORE scores[i] = score_of(p, mask, it, it.top + row_of_sum(i), first + column_of_sum(i), scores[i]);
    if (first < ranges[1].x || first + KEYS > ranges[0].y)
        EACH_SCORE {
            int key = first + column_of_sum(i);
            if (key < ranges[QUERY_OF(i)].x || key >= ranges[QUERY_OF(i)].y) scores[i] = -INFINITY;
        }
    float peaks[2] = {rows[0].peak, rows[1].peak}, factor = LATE_SCALE * M_LOG2E_F;
    EACH_SCORE peaks[QUERY_OF(i)] = fmax(peaks[QUERY_OF(i)], scores[i]);
    EACH_QUERY {
        peaks[q] = fmax(peaks[q], from_partner(peaks[q], 1));
        peaks[q] = fmax(peaks[q], from_partner(peaks[q], 2));
        rows[q].kept = fast_exp2((rows[q].peak - baseline(peaks[q])) * factor);
        rows[q].peak = peaks[q], rows[q].total *= rows[q].kept;
    }
    EACH_SCORE {
        scores[i] = fast_exp2((scores[i] - baseline(peaks[QUERY_OF(i)])) * factor);
        rows[QUERY_OF(i)].total += scores[i];
    }
    PIN_SUMS(scores, KEYS / 2);
}

HELPER void round_weights(uint *weights, const float *scores) {
    UNROLL for (int i = 0; i < KEYS / 4; i++) {
        weights[i] = two_halves(scores[2 * i], scores[2 * i + 1]);
        asm volatile("" : "+r"(weights[i])::"memory");
    }
}

KERNEL tensor_core_attention(global const ushort *restrict query, global const ushort *restrict key,
                             global const ushort *restrict value, global ushort *restrict output,
                             global const int2 *ranges, global const MASK *mask, global const SINK *sinks,
                             global float *log_sum_exp, Sizes given) {
    const Sizes p = SIZES;
    local uchar block[2 * STAGE_BYTES + PANEL_ALIGNMENT] __attribute__((aligned(16)));
    local uchar *stages = aligned_for_panels(block);
    Queries it = find_queries(p, ranges);
    key += it.first_key * p.depth, value += it.first_key * p.value_depth;
    load_stage(p, stages, key, value, it, it.start);

    int2 own_ranges[2];
    EACH_QUERY own_ranges[q] = ranges[min(it.top + row_of_sum(2 * q), p.queries - 1)];
    uint queries[DEPTH / 4], weights[KEYS / 4];
    UNROLL for (int i = 0; i < DEPTH / 4; i++) {
        int row = it.first_row + min(it.top + row_of_sum(2 * i), p.queries - 1), d = column_of_sum(2 * i);
        queries[i] = d < p.depth ? *(global const uint *)(query + (row * p.depth + d)) : 0;
    }
    float scores[KEYS / 2], sums[VALUE_DEPTH / 2];
    EACH_SCORE scores[i] = 0;
    UNROLL for (int i = 0; i < VALUE_DEPTH / 2; i++) sums[i] = 0;
    Softmax rows[2] = {{-INFINITY, 0, 0}, {-INFINITY, 0, 0}};

    await_stage();
    multiply_keys(scores, queries, LOCAL_ADDRESS(stages));
    uint stage = STAGE_BYTES;
    load_stage(p, stages + stage, key, value, it, it.start + KEYS);
    AWAIT_PRODUCTS(0);
    weigh(p, mask, it, own_ranges, it.start, scores, rows);
    round_weights(weights, scores);
    PIN_SUMS(sums, VALUE_DEPTH / 2);
    _Pragma("unroll 1") for (int first = it.start + KEYS; first < it.stop; first += KEYS) {
        await_stage();
        multiply_keys(scores, queries, LOCAL_ADDRESS(stages) + stage);
        multiply_values(sums, weights, LOCAL_ADDRESS(stages) + stage + KEY_BYTES);
        stage = STAGE_BYTES - stage;
        load_stage(p, stages + stage, key, value, it, first + KEYS);
        AWAIT_PRODUCTS(1);
        weigh(p, mask, it, own_ranges, first, scores, rows);
        AWAIT_PRODUCTS(0);
        PIN_SUMS(sums, VALUE_DEPTH / 2);
        UNROLL for (int i = 0; i < VALUE_DEPTH / 2; i++) sums[i] *= rows[QUERY_OF(i)].kept;
        PIN_SUMS(sums, VALUE_DEPTH / 2);
        round_weights(weights, scores);
    }
    await_stage();
    multiply_values(sums, weights, LOCAL_ADDRESS(stages) + stage + KEY_BYTES);
    AWAIT_PRODUCTS(0);
    PIN_SUMS(sums, VALUE_DEPTH / 2);

    EACH_QUERY {
        float total = rows[q].total + from_partner(rows[q].total, 1);
        total += from_partner(total, 2);
        int row = it.top + row_of_sum(2 * q);
        bool writes = row < p.queries && !column_of_sum(0);
        float factor = finish_query(p, sinks, log_sum_exp, it, row, rows[q].peak * LATE_SCALE, total, writes);
        UNROLL for (int i = 2 * q; i < VALUE_DEPTH / 2; i += 4)
            if (row < p.queries && column_of_sum(i) < p.value_depth)
                *(global uint *)(output + ((it.first_row + row) * p.value_depth + column_of_sum(i))) =
                    two_halves(sums[i] * factor, sums[i + 1] * factor);
    }
}
