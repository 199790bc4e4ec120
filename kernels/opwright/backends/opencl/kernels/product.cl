/* The portable product. A group makes a tile of 64 x 64, and each of its work items 4 x 4 of that. */

#include "output_stage.cl"
#include "gathering.cl"

#define TILE 64
#define STEP 16

KERNEL product(global const A *restrict source, global const B *restrict weights, global T *restrict target,
               global const int4 *matrices, STAGE_ARGUMENTS, Sizes given) {
    const Sizes p = SIZES;
    local Sum rows[STEP][TILE + 4] __attribute__((aligned(16))), columns[STEP][TILE + 4] __attribute__((aligned(16)));
    int top, left, low = get_local_id(0) % 16, high = get_local_id(0) / 16;
    int4 matrix = find_tile(p, matrices, TILE, TILE, &top, &left);
    Place corners[4];
    UNROLL for (int i = 0; i < 4; i++) corners[i] = corner_of(p, min(top + high + 16 * i, p.count - 1));

    Sum sums[4][4] = {{0}};
    for (int done = 0; done < p.depth; done += STEP) {
        int k = done + low;
        Place tap = tap_of(p, k);
        UNROLL for (int i = 0; i < 4; i++) {
            Place place = corners[i] + tap;
            int line = high + 16 * i, column = min(left + line, p.columns - 1);
            rows[low][line] = k < p.depth && is_inside(p, place) ? SOURCE_VALUE(source[matrix.x + place.w]) : 0;
            columns[low][line] = k < p.depth ? WEIGHT_VALUE(weights[matrix.y + column *
                p.depth + k], matrix.w + column) : 0;
        }
        barrier(CLK_LOCAL_MEM_FENCE);
        UNROLL_IF_FIXED for (int step = 0; step < STEP; step++)
            UNROLL for (int i = 0; i < 4; i++)
                UNROLL for (int j = 0; j < 4; j++) sums[i][j] += rows[step][4 * high + i] * columns[step][4 * low + j];
        barrier(CLK_LOCAL_MEM_FENCE);
    }

    UNROLL_IF_FIXED for (int i = 0; i < 4; i++)
        UNROLL_IF_FIXED for (int j = 0; j < 4; j++) {
            int row = top + 4 * high + i, column = left + 4 * low + j;
            if (row < p.count && column < p.columns)
                target[matrix.z + target_offset(p, row, column)] =
                    finish(p, bias, terms, sums[i][j], row, matrix.w + column);
        }
}
