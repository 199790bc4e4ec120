/* Pooling over [item, depth, height, width, channel]. A work item makes LANES channels of RUN pixels in a column. */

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

/* For each lane, the maximum, the sum or the sum of squares of its values times its scale. */
HELPER void fold_window(const Sizes p, global const T_BITS *restrict source, uint item, const int *start, int pack,
                        const Sum *scales, Sum *sums) {
    EACH_LANE sums[lane] = p.kind == MAXIMUM ? p.lowest : 0;
    UNROLL_IF_FIXED for (int k = 0; k < p.window[0]; k++)
        UNROLL_IF_FIXED for (int j = 0; j < p.window[1]; j++) {
            uint z = start[0] + k * p.dilation[0], y = start[1] + j * p.dilation[1];
            /* Summing each line apart keeps a large window accurate. */
            Sum line[LANES];
            EACH_LANE line[lane] = 0;
            UNROLL_IF_FIXED for (int i = 0; i < p.window[2]; i++) {
                uint x = start[2] + i * p.dilation[2];
                bool inside = z < p.size[0] && y < p.size[1] && x < p.size[2];
                /* A load that does not depend on a branch can be issued together with the others. */
                PACK(T) cell;
                uint at = (((item * p.size[0] + z) * p.size[1] + y) * p.size[2] + x) * p.packs + pack;
                cell.bits = source[inside ? at : 0];
                EACH_LANE {
                    Sum value = T_LOAD(cell.at[lane]) * scales[lane];
                    if (inside && p.kind == MAXIMUM) sums[lane] = maximum(sums[lane], value);
                    else if (inside) line[lane] += p.kind == L2 ? value * value : value;
                }
            }
            if (p.kind != MAXIMUM) EACH_LANE sums[lane] += line[lane];
        }
}

HELPER T_BITS pool_window(const Sizes p, global const T_BITS *restrict source, uint item, const int *start, int pack) {
    int divisor = 1, cells = 1;
    UNROLL for (int axis = 0; axis < 3; axis++) {
        divisor *= taps_within(start[axis], p.window[axis], p.dilation[axis], p.counted_from[axis], p.counted_to[axis]);
        cells *= taps_within(start[axis], p.window[axis], p.dilation[axis], 0, p.size[axis]);
    }

    Sum sums[LANES], scales[LANES];
    EACH_LANE scales[lane] = 1;
    fold_window(p, source, item, start, pack, scales, sums);
    /* A float32 sum that has left its range is taken again, of values scaled so that it cannot. */
    if (sizeof(T) == 4 && p.kind != MAXIMUM) {
        bool again = false;
        EACH_LANE {
            float sum = sums[lane];
            scales[lane] = !isfinite(sum) ? 0x1p-80f : p.kind == L2 && sum < 0x1p-80f ? 0x1p90f : 1;
            again |= scales[lane] != 1;
        }
        if (again) fold_window(p, source, item, start, pack, scales, sums);
    }

    PACK(T) result;
    EACH_LANE {
#if QUANTIZED
        bool picks = p.kind == MAXIMUM;
        long steps = sums[lane] - (long)p.zero * (picks ? 1 : p.stored_padding ? divisor : cells);
        double scaled = steps * p.scale / ((picks ? 1 : max(divisor, 1)) * p.output_scale);
        int inside = p.zero_inside ? p.output_zero : 0;
        result.at[lane] = picks && p.same_scale ? sums[lane]
                                                : stored(whole(scaled + inside, p.rounding), p.output_zero - inside,
                                                    p.low);
#else
        float mean = p.kind != MAXIMUM && p.divides ? sums[lane] / max(divisor, 1) : sums[lane];
        result.at[lane] = T_STORE((p.kind == L2 ? sqrt(mean) : mean) / scales[lane]);
#endif
    }
    return result.bits;
}

KERNEL pool(global const T_BITS *restrict source, global T_BITS *restrict target, Sizes given) {
    const Sizes p = SIZES;
    uint index = get_global_id(0);
    if (index >= p.count) return;
    int pack = next_digit(&index, p.packs), x = next_digit(&index, p.windows[2]);
    int top = next_digit(&index, (p.windows[1] + RUN - 1) / RUN) * RUN, z = next_digit(&index, p.windows[0]);
    T_BITS results[RUN];
    UNROLL for (int run = 0; run < RUN; run++) {
        int start[3] = {z * p.stride[0] - p.before[0], top * p.stride[1] + (run * p.stride[1] - p.before[1]),
                        x * p.stride[2] - p.before[2]};
        results[run] = pool_window(p, source, index, start, pack);
    }
    uint line = (index * p.windows[0] + z) * p.windows[1] + top;
    UNROLL for (int run = 0; run < RUN; run++)
        if (top + run < p.windows[1]) target[((line + run) * p.windows[2] + x) * p.packs + pack] = results[run];
}
