/* The FP16 product on NVIDIA's tensor cores, through inline PTX: wgmma on Hopper, and otherwise mma.sync.

   A stage of the pipeline holds 64 values of the depth for the tile's rows and then for its columns. Each line is
   eight chunks of 16 bytes, swizzled as wgmma expects. A warp sums 16 rows of the tile in float32. */

#include "output_stage.cl"
#include "gathering.cl"

#define STAGE_BYTES ((TILE_ROWS + TILE_COLUMNS) * 128)
#define AHEAD (STAGES - 1 - IN_FLIGHT)
#define LINES_AT_ONCE (GROUP / CHUNKS)
#define PITCH (TILE_COLUMNS + 8)
#define RESULT_BYTES (TILE_ROWS * PITCH * 2)
#define LOCAL_BYTES (KEPT * STAGE_BYTES > RESULT_BYTES ? KEPT * STAGE_BYTES : RESULT_BYTES)

typedef union { uint4 bits; ushort at[8]; } Chunk;

HELPER uint swizzled(uint line, uint chunk) { return line * 128 + ((chunk ^ line) & 7) * 16; }

HELPER void copy_chunk(local uchar *to, global const ushort *from, bool exists) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"((uint)(size_t)to), "l"(from), "r"(exists ? 16 :
        0) : "memory");
}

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
}

#ifdef WARPGROUP_PRODUCT
/* Lines of 128 bytes, swizzled, in groups of eight that lie 1024 bytes apart. */
HELPER ulong descriptor(uint address) { return (address & 0x3FFFF) >> 4 | 1UL << 16 | 64UL << 32 | 1UL << 62; }

HELPER void multiply_stage(uint stage, float *sums) {
    ulong rows = descriptor(stage + get_local_id(0) / 128 * 64 * 128), columns = descriptor(stage + TILE_ROWS * 128);
    asm volatile("//sm_90a wgmma.fence.sync.aligned;" ::: "memory");
    UNROLL for (int chunk = 0; chunk < CHUNKS; chunk += 2) WARPGROUP_PRODUCT(rows + chunk, columns + chunk);
    asm volatile("//sm_90a wgmma.commit_group.sync.aligned;" ::: "memory");
}

#define PUBLISH_STAGE asm volatile("fence.proxy.async.shared::cta;" ::: "memory")
#define AWAIT_PRODUCTS(pending) asm volatile("//sm_90a wgmma.wait_group.sync.aligned %0;" ::"n"(pending) : "memory")
#else
HELPER uint4 load_fragments(uint address) {
    uint a, b, c, d;
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0,%1,%2,%3}, [%4];"
                 : "=r"(a), "=r"(b), "=r"(c), "=r"(d) : "r"(address) : "memory");
    return (uint4)(a, b, c, d);
}

HELPER void multiply_fragments(float *sums, uint4 a, uint first, uint second) {
    asm volatile("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0,%1,%2,%3},{%4,%5,%6,%7},{%8,%9},{%0,%1,%2,%3};"
                 : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
                 : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(first), "r"(second));
}

HELPER void multiply_stage(uint stage, float *sums) {
    uint warp = get_local_id(0) / 32, line = get_local_id(0) % 16, upper = get_local_id(0) / 16 % 2;
    UNROLL for (int chunk = 0; chunk < CHUNKS; chunk += 2) {
        uint4 a = load_fragments(stage + swizzled(warp * 16 + line, chunk + upper));
        UNROLL for (int column = 0; column < TILE_COLUMNS; column += 16) {
            uint4 b = load_fragments(stage + swizzled(TILE_ROWS + column + line, chunk + upper));
            multiply_fragments(sums + column / 2, a, b.x, b.z);
            multiply_fragments(sums + column / 2 + 4, a, b.y, b.w);
        }
    }
}

#define PUBLISH_STAGE
#define AWAIT_PRODUCTS(pending)
#endif

KERNEL tensor_cores(global const ushort *restrict source, global const ushort *restrict weights,
                    global T *restrict target,
                    global const int4 *matrices, STAGE_ARGUMENTS, Sizes given) {
    const Sizes p = SIZES;
    local uchar block[LOCAL_BYTES + 1024] __attribute__((aligned(16)));
    local uchar *stages = block + (-(uint)(size_t)block & 1023);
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
        asm volatile("cp.async.commit_group;" ::: "memory");
    }
    _Pragma("unroll 1") for (uint step = 0; step < steps; step++) {
        asm volatile("cp.async.wait_group %0;" ::"n"(AHEAD - 1) : "memory");
        PUBLISH_STAGE;
        /* Past this, every warp is also done with the stage that is loaded next. */
        barrier(CLK_LOCAL_MEM_FENCE);
        multiply_stage((uint)(size_t)stages + step % STAGES * STAGE_BYTES, sums);
        if (step + AHEAD < steps)
            load_stage(p, stages + (step + AHEAD) % STAGES * STAGE_BYTES, source, weights, corners, left, step + AHEAD);
        asm volatile("cp.async.commit_group;" ::: "memory");
        AWAIT_PRODUCTS(IN_FLIGHT);
    }
    AWAIT_PRODUCTS(0);
    UNROLL for (int i = 0; i < TILE_COLUMNS / 2; i++) asm volatile("" : "+f"(sums[i])::"memory");

    /* A work item holds pairs of neighbouring columns, in two rows that lie eight apart. */
    local ushort *results = (local ushort *)stages;
    barrier(CLK_LOCAL_MEM_FENCE);
    UNROLL for (int i = 0; i < TILE_COLUMNS / 2; i += 2) {
        int y = item / 32 * 16 + item % 32 / 4 + i / 2 % 2 * 8, x = i / 4 * 8 + item % 4 * 2, row = top + y;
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
