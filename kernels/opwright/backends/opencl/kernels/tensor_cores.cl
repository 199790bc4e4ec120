/* The FP16 product on NVIDIA's tensor cores. A stage of the pipeline holds 64 values of the depth: a tile of the
   source, and then one of the weights. Those lie as [column, depth] or, with DEPTH_FIRST, as [depth, column]. */

#include "output_stage.cl"
#include "gathering.cl"
#include "ptx.cl"

#define WEIGHT_LINES (DEPTH_FIRST ? 64 : TILE_COLUMNS)
#define STAGE_BYTES ((TILE_ROWS + TILE_COLUMNS) * 128)
#define AHEAD (STAGES - 1 - IN_FLIGHT)
#define LINES_AT_ONCE (GROUP / CHUNKS)
#define PITCH (TILE_COLUMNS + 8)
#define RESULT_BYTES (TILE_ROWS * PITCH * 2)
#define LOCAL_BYTES (KEPT * STAGE_BYTES > RESULT_BYTES ? KEPT * STAGE_BYTES : RESULT_BYTES)

typedef union { uint4 bits; ushort at[8]; } Chunk;

HELPER void load_stage(const Sizes p, local uchar *stage, global const ushort *source, global const ushort *weights,
                       const Place *corners, int left, int step) {
    uint chunk = get_local_id(0) % CHUNKS, first = get_local_id(0) / CHUNKS, k = step * 64 + chunk * 8;
    UNROLL for (int turn = 0; turn < TILE_ROWS / LINES_AT_ONCE; turn++) {
        local uchar *to = stage + swizzled(first, chunk) + turn * LINES_AT_ONCE * 128;
#if WHOLE_SOURCE
        Place place = corners[turn] + tap_of(p, k);
        bool exists = k < p.depth && is_inside(p, place);
        copy_chunk(to, source + (exists ? place.w : 0), exists);
#else
        Chunk values;
        UNROLL for (int i = 0; i < 8; i++) {
            Place place = corners[turn] + tap_of(p, k + i);
            values.at[i] = k + i < p.depth && is_inside(p, place) ? source[place.w] : 0;
        }
        *(local uint4 *)to = values.bits;
#endif
    }
#if DEPTH_FIRST
    copy_tile(stage + TILE_ROWS * 128, 64, TILE_COLUMNS, weights + (step * 64 * p.columns + left), p.columns,
              p.depth % 64 ? p.depth - step * 64 : 64, p.columns % TILE_COLUMNS ? p.columns - left : TILE_COLUMNS);
#elif WHOLE_WEIGHTS && CHUNKS == 8
    copy_tile(stage + TILE_ROWS * 128, TILE_COLUMNS, 64, weights + (left * p.depth + step * 64), p.depth,
              p.columns % TILE_COLUMNS ? p.columns - left : TILE_COLUMNS, p.depth % 64 ? p.depth - step * 64 : 64);
#else
    UNROLL for (int line = 0; line < TILE_COLUMNS; line += LINES_AT_ONCE) {
        if (LINES_AT_ONCE > TILE_COLUMNS && first >= TILE_COLUMNS) break;
        local uchar *to = stage + swizzled(first, chunk) + (TILE_ROWS + line) * 128;
        uint from = min(left + line + (int)first, p.columns - 1) * p.depth + k;
#if WHOLE_WEIGHTS
        copy_chunk(to, weights + (k < p.depth ? from : 0), k < p.depth);
#else
        Chunk values;
        UNROLL for (int i = 0; i < 8; i++) values.at[i] = k + i < p.depth ? weights[from + i] : 0;
        *(local uint4 *)to = values.bits;
#endif
    }
#endif
}

HELPER void multiply_stage(uint stage, float *sums) {
    uint weights = stage + TILE_ROWS * 128, item = get_local_id(0);
    BEGIN_PRODUCTS;
    UNROLL for (int k = 0; k < CHUNKS * 8; k += 16) {
#if CAPABILITY == 9
        ulong rows = descriptor(stage + item / 128 * 64 * 128, TILE_ROWS, k, false);
        WARPGROUP_PRODUCT(sums, rows, descriptor(weights, WEIGHT_LINES, k, DEPTH_FIRST), 1);
#else
        uint4 rows = load_fragments(stage, TILE_ROWS, item / 32 * 16, k, false);
        warp_product(sums, TILE_COLUMNS, rows, weights, WEIGHT_LINES, k, DEPTH_FIRST);
#endif
    }
    COMMIT_PRODUCTS;
}

KERNEL tensor_cores(global const ushort *restrict source, global const ushort *restrict weights,
                    global T *restrict target, global const int4 *matrices, STAGE_ARGUMENTS, Sizes given) {
    const Sizes p = SIZES;
    local uchar block[LOCAL_BYTES + PANEL_ALIGNMENT] __attribute__((aligned(16)));
    local uchar *stages = aligned_for_panels(block);
    int top, left, item = get_local_id(0), steps = (p.depth + 63) / 64;
    int4 matrix = find_tile(p, matrices, TILE_ROWS, TILE_COLUMNS, &top, &left);
    source += matrix.x, weights += matrix.y, target += matrix.z;
    Place corners[TILE_ROWS / LINES_AT_ONCE];
    UNROLL for (int turn = 0; turn < TILE_ROWS / LINES_AT_ONCE; turn++)
        corners[turn] = corner_of(p, min(top + item / CHUNKS + turn * LINES_AT_ONCE, p.count - 1));

    float sums[TILE_COLUMNS / 2];
    UNROLL for (int i = 0; i < TILE_COLUMNS / 2; i++) sums[i] = 0;
    UNROLL for (int step = 0; step < AHEAD; step++) {
        if (step < steps) load_stage(p, stages + step * STAGE_BYTES, source, weights, corners, left, step);
        COMMIT_COPIES;
    }
    _Pragma("unroll 1") for (uint step = 0; step < steps; step++) {
        AWAIT_COPIES(AHEAD - 1);
        PUBLISH_COPIES;
        /* Past this, every warp is also done with the stage that is loaded next. */
        barrier(CLK_LOCAL_MEM_FENCE);
        multiply_stage(LOCAL_ADDRESS(stages) + step % STAGES * STAGE_BYTES, sums);
        if (step + AHEAD < steps)
            load_stage(p, stages + (step + AHEAD) % STAGES * STAGE_BYTES, source, weights, corners, left, step + AHEAD);
        COMMIT_COPIES;
        AWAIT_PRODUCTS(IN_FLIGHT);
    }
    AWAIT_PRODUCTS(0);
    PIN_SUMS(sums, TILE_COLUMNS / 2);

    local ushort *results = (local ushort *)stages;
    barrier(CLK_LOCAL_MEM_FENCE);
    UNROLL for (int i = 0; i < TILE_COLUMNS / 2; i += 2) {
        int y = row_of_sum(i), x = column_of_sum(i), row = top + y;
        T pair[2];
        UNROLL for (int j = 0; j < 2; j++) {
            int column = left + x + j, channel = p.columns % TILE_COLUMNS ? min(column, p.columns - 1) : column;
            pair[j] = finish(p, bias, terms, sums[i + j], min(row, p.count - 1), matrix.w + channel);
            if (!WHOLE_TARGET && row < p.count && column < p.columns) target[target_offset(p, row, column)] = pair[j];
        }
#if WHOLE_TARGET
        *(local uint *)(results + y * PITCH + x) = upsample(pair[1], pair[0]);
#endif
    }
#if WHOLE_TARGET
    barrier(CLK_LOCAL_MEM_FENCE);
    UNROLL for (int turn = 0; turn < TILE_ROWS * TILE_COLUMNS / 8 / GROUP; turn++) {
        uint chunk = turn * GROUP + item, y = chunk / (TILE_COLUMNS / 8), x = chunk % (TILE_COLUMNS / 8) * 8;
        if (top + y < p.count && left + x < p.columns)
            *(global uint4 *)(target + target_offset(p, top + y, left + x)) = *(local uint4 *)(results + y * PITCH + x);
    }
#endif
}
