/* Pooling over [item, depth, height, width, channel]. A work item makes LANES channels of one output pixel. */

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

KERNEL pool(global const T_BITS *restrict source, global T_BITS *restrict target, Sizes given) {
    const Sizes p = SIZES;
    uint index = get_global_id(0);
    if (index >= p.count) return;
    int pack = next_digit(&index, p.packs), start[3], divisor = 1, cells = 1;
    UNROLL for (int axis = 2; axis >= 0; axis--) {
        start[axis] = next_digit(&index, p.windows[axis]) * p.stride[axis] - p.before[axis];
        divisor *= taps_within(start[axis], p.window[axis], p.dilation[axis], p.counted_from[axis], p.counted_to[axis]);
        cells *= taps_within(start[axis], p.window[axis], p.dilation[axis], 0, p.size[axis]);
    }

    Sum sums[LANES];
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
                cell.bits = source[inside ? (((index * p.size[0] + z) * p.size[1] + y) * p.size[2] + x) * p.packs + pack : 0];
                EACH_LANE {
                    Sum value = T_LOAD(cell.at[lane]);
                    if (p.kind == MAXIMUM) sums[lane] = inside && (value > sums[lane] || value != value) ? value : sums[lane];
                    else if (inside) line[lane] += p.kind == L2 ? value * value : value;
                }
            }
            if (p.kind != MAXIMUM) EACH_LANE sums[lane] += line[lane];
        }

    PACK(T) result;
    EACH_LANE {
#if QUANTIZED
        bool picks = p.kind == MAXIMUM;
        long steps = sums[lane] - (long)p.zero * (picks ? 1 : p.stored_padding ? divisor : cells);
        double scaled = steps * p.scale / ((picks ? 1 : max(divisor, 1)) * p.output_scale);
        int inside = p.zero_inside ? p.output_zero : 0;
        result.at[lane] = picks && p.same_scale ? sums[lane]
                                                : stored(whole(scaled + inside, p.rounding), p.output_zero - inside, p.low);
#else
        float mean = p.kind != MAXIMUM && p.divides ? sums[lane] / max(divisor, 1) : sums[lane];
        result.at[lane] = T_STORE(p.kind == L2 ? sqrt(mean) : mean);
#endif
    }
    target[get_global_id(0)] = result.bits;
}
