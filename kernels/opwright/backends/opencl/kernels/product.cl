/* The portable product. A group makes a tile of 64 x 64, and each of its STEP x STEP work items EACH x EACH of that. */

#include "output_stage.cl"
#include "gathering.cl"

#define TILE 64
#define STEP (GROUP == 256 ? 16 : 8)
#define EACH (TILE / STEP)

KERNEL product(global const A *restrict source, global const B *restrict weights, global T *restrict target,
               global const int4 *matrices, STAGE_ARGUMENTS, Sizes given) {
    const Sizes p = SIZES;
    local Sum rows[STEP][TILE + 4] __attribute__((aligned(16))), columns[STEP][TILE + 4] __attribute__((aligned(16)));
    int top, left, low = get_local_id(0) % STEP, high = get_local_id(0) / STEP;
    int4 matrix = find_tile(p, matrices, TILE, TILE, &top, &left);
    Place corners[EACH];
    UNROLL for (int i = 0; i < EACH; i++) corners[i] = corner_of(p, min(top + high + STEP * i, p.count - 1));

    Sum sums[EACH][EACH] = {{0}};
    for (int done = 0; done < p.depth; done += STEP) {
        int k = done + low;
        Place tap = tap_of(p, k);
        UNROLL for (int i = 0; i < EACH; i++) {
            Place place = corners[i] + tap;
            int line = high + STEP * i, column = min(left + line, p.columns - 1);
            rows[low][line] = k < p.depth && is_inside(p, place) ? SOURCE_VALUE(source[matrix.x + place.w]) : 0;
            columns[low][line] =
                k < p.depth ? WEIGHT_VALUE(weights[matrix.y + column * p.depth + k], matrix.w + column) : 0;
        }
        barrier(CLK_LOCAL_MEM_FENCE);
        UNROLL_IF_FIXED for (int step = 0; step < STEP; step++)
            UNROLL for (int i = 0; i < EACH; i++)
                UNROLL for (int j = 0; j < EACH; j++)
                    sums[i][j] += rows[step][EACH * high + i] * columns[step][EACH * low + j];
        barrier(CLK_LOCAL_MEM_FENCE);
    }

    UNROLL_IF_FIXED for (int i = 0; i < EACH; i++)
        UNROLL_IF_FIXED for (int j = 0; j < EACH; j++) {
            int row = top + EACH * high + i, column = left + EACH * low + j;
            if (row < p.count && column < p.columns)
                target[matrix.z + target_offset(p, row, column)] =
                    finish(p, bias, terms, sums[i][j], row, matrix.w + column);
        }
}
