/* Depthwise convolution over [item, height, width, channel], with weights as [tap, channel]. A work item makes LANES
   channels of RUN neighbouring pixels. With channels first, each item is one plane. */

#include "output_stage.cl"

KERNEL depthwise(global const A_BITS *restrict source, global const B_BITS *restrict weights,
                 global T_BITS *restrict target,
                 global const A_BITS *restrict padding, STAGE_ARGUMENTS, Sizes given) {
    const Sizes p = SIZES;
    uint index = get_global_id(0);
    if (index >= p.count) return;
    int pack = next_digit(&index, p.packs), left = next_digit(&index, (p.windows[2] + RUN - 1) / RUN) * RUN;
    int top = next_digit(&index, p.windows[1]), own = pack + index % p.planes;

    Sum sums[RUN][LANES] = {{0}};
    UNROLL_IF_FIXED for (int j = 0; j < p.window[1]; j++) {
        uint y = top * p.stride[1] - p.before[1] + j * p.dilation[1], line = (index * p.size[1] + y) * p.size[2];
        UNROLL_IF_FIXED for (int i = 0; i < p.window[2]; i++) {
            PACK(B) weight;
            weight.bits = weights[(j * p.window[2] + i) * p.packs * p.planes + own];
            UNROLL for (int run = 0; run < RUN; run++) {
                /* Written so that the compiler sees which loads neighbouring windows share. */
                uint x = left * p.stride[2] + (run * p.stride[2] + i * p.dilation[2] - p.before[2]);
                PACK(A) cell;
                cell.bits = *(y < p.size[1] && x < p.size[2] ? source + ((line + x) * p.packs + pack) : padding);
                EACH_LANE sums[run][lane] += SOURCE_VALUE(cell.at[lane]) * WEIGHT_VALUE(weight.at[lane], own *
                    LANES + lane);
            }
        }
    }

    UNROLL for (int run = 0; run < RUN; run++) {
        PACK(T) result;
        EACH_LANE result.at[lane] = finish(p, bias, terms, sums[run][lane], 0, own * LANES + lane);
        if (left + run < p.windows[2])
            target[((index * p.windows[1] + top) * p.windows[2] + left + run) * p.packs + pack] = result.bits;
    }
}
