/* Pooling over [item, depth, height, width, channel]. A work item makes a pack of LANES values in each of RUN
   lines. A pack is the channels of one pixel or, with channels first, PIXELS neighbours in a line. */

#if QUANTIZED
#include "integers.cl"
typedef int Sum;
#else
typedef float Sum;
#endif

enum { MAXIMUM, AVERAGE, L2 };

/* How many taps of a window that starts at `start` lie in the cells from `low` to `high`. */
HELPER int taps_within(int start, int window, int dilation, int low, int high) {
    int first = min((max(low - start, 0) + dilation - 1) / dilation, window);
    return min((max(high - start, 0) + dilation - 1) / dilation, window) - first;
}

HELPER Sum maximum(Sum a, Sum b) {
#if CAPABILITY >= 8 && !QUANTIZED
    /* One instruction in place of three, without which float16 is bound by arithmetic. */
    asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
    return a;
#else
    return larger(a, b);
#endif
}

HELPER Sum joined(const Sizes p, Sum sum, Sum value) {
    return p.kind == MAXIMUM ? maximum(sum, value) : sum + (p.kind == L2 ? value * value : value);
}

/* A pack's values, or outside the picture ones that change no result. */
HELPER void load_pack(const Sizes p, global const T_BITS *restrict source, uint at, bool inside, Sum *values) {
    /* A load that does not depend on a branch can be issued together with the others. */
    PACK(T) cell;
    cell.bits = source[inside ? at : 0];
    EACH_LANE values[lane] = T_LOAD(cell.at[lane]);
    EACH_LANE values[lane] = inside ? values[lane] : p.kind == MAXIMUM ? (Sum)p.lowest : 0;
}

/* Joins the taps in one line to `sums`. `x` counts the output's packs along the width. */
HELPER void fold_line(const Sizes p, global const T_BITS *restrict source, uint line, bool inside, int x, int pack,
                      const Sum *scales, Sum *sums) {
#if PIXELS > 1
    /* The windows of all lanes lie within SPAN packs, from LEAD cells into the first. */
    Sum values[SPAN * PIXELS];
    UNROLL for (int i = 0; i < SPAN; i++) {
        uint width = p.size[2] / PIXELS, column = x * p.stride[2] + i - (p.before[2] + LEAD) / PIXELS;
        load_pack(p, source, line * width + column, inside && column < width, values + i * PIXELS);
    }
    UNROLL for (int i = 0; i < p.window[2]; i++)
        EACH_LANE {
            Sum value = values[LEAD + lane * p.stride[2] + i * p.dilation[2]];
            sums[lane] = joined(p, sums[lane], value * scales[lane]);
        }
#else
    UNROLL_IF_FIXED for (int i = 0; i < p.window[2]; i++) {
        uint column = x * p.stride[2] + i * p.dilation[2] - p.before[2];
        Sum values[LANES];
        load_pack(p, source, (line * p.size[2] + column) * p.packs + pack, inside && column < p.size[2], values);
        EACH_LANE sums[lane] = joined(p, sums[lane], values[lane] * scales[lane]);
    }
#endif
}

/* For each lane, the maximum, the sum or the sum of squares of its values times its scale. */
HELPER void fold_window(const Sizes p, global const T_BITS *restrict source, uint item, const int *start, int x,
                        int pack, const Sum *scales, Sum *sums) {
    EACH_LANE sums[lane] = p.kind == MAXIMUM ? p.lowest : 0;
    UNROLL_IF_FIXED for (int k = 0; k < p.window[0]; k++)
        UNROLL_IF_FIXED for (int j = 0; j < p.window[1]; j++) {
            uint z = start[0] + k * p.dilation[0], y = start[1] + j * p.dilation[1];
            uint line = (item * p.size[0] + z) * p.size[1] + y;
            /* Summing each line apart keeps a large window accurate. */
            Sum own[LANES];
            EACH_LANE own[lane] = p.kind == MAXIMUM ? sums[lane] : 0;
            fold_line(p, source, line, z < p.size[0] && y < p.size[1], x, pack, scales, own);
            EACH_LANE sums[lane] = p.kind == MAXIMUM ? own[lane] : sums[lane] + own[lane];
        }
}

HELPER T finish(const Sizes p, const int *start, Sum sum, Sum scale) {
    int divisor = 1, cells = 1;
    UNROLL for (int axis = 0; axis < 3; axis++) {
        divisor *= taps_within(start[axis], p.window[axis], p.dilation[axis], p.counted_from[axis], p.counted_to[axis]);
        cells *= taps_within(start[axis], p.window[axis], p.dilation[axis], 0, p.size[axis]);
    }
#if QUANTIZED
    bool picks = p.kind == MAXIMUM;
    if (picks && p.same_scale) return sum;
    long steps = sum - (long)p.zero * (picks ? 1 : p.stored_padding ? divisor : cells);
    Float64 mean = f64_div(scaled(steps, p.scale), scaled(picks ? 1 : max(divisor, 1), p.output_scale));
    int inside = p.zero_inside ? p.output_zero : 0;
    return stored(whole(f64_add(mean, f64_from_long(inside)), p.rounding), p.output_zero - inside, p.low);
#else
    float mean = p.kind != MAXIMUM && p.divides ? sum / max(divisor, 1) : sum;
    return T_STORE((p.kind == L2 ? sqrt(mean) : mean) / scale);
#endif
}

HELPER T_BITS pool_pack(const Sizes p, global const T_BITS *restrict source, uint item, int *start, int x, int pack) {
    Sum sums[LANES], scales[LANES];
    EACH_LANE scales[lane] = 1;
    fold_window(p, source, item, start, x, pack, scales, sums);
    /* A float32 sum that has left its range is taken again, of values scaled so that it cannot. */
    if (sizeof(T) == 4 && p.kind != MAXIMUM) {
        bool again = false;
        EACH_LANE {
            float sum = sums[lane];
            scales[lane] = !isfinite(sum) ? 0x1p-80f : p.kind == L2 && sum < 0x1p-80f ? 0x1p90f : 1;
            again |= scales[lane] != 1;
        }
        if (again) fold_window(p, source, item, start, x, pack, scales, sums);
    }

    PACK(T) result;
    EACH_LANE {
        start[2] = (x * PIXELS + lane % PIXELS) * p.stride[2] - p.before[2];
        result.at[lane] = finish(p, start, sums[lane], scales[lane]);
    }
    return result.bits;
}

KERNEL pool(global const T_BITS *restrict source, global T_BITS *restrict target, Sizes given) {
    const Sizes p = SIZES;
    uint index = get_global_id(0), width = p.windows[2] / PIXELS;
    if (index >= p.count) return;
    int pack = next_digit(&index, p.packs), x = next_digit(&index, width);
    int top = next_digit(&index, (p.windows[1] + RUN - 1) / RUN) * RUN, z = next_digit(&index, p.windows[0]);
    T_BITS results[RUN];
    UNROLL for (int run = 0; run < RUN; run++) {
        int start[3] = {z * p.stride[0] - p.before[0], top * p.stride[1] + (run * p.stride[1] - p.before[1])};
        results[run] = pool_pack(p, source, index, start, x, pack);
    }
    uint line = (index * p.windows[0] + z) * p.windows[1] + top;
    UNROLL for (int run = 0; run < RUN; run++)
        if (top + run < p.windows[1]) target[((line + run) * width + x) * p.packs + pack] = results[run];
}
