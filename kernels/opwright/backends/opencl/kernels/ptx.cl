/* NVIDIA's tensor cores through inline PTX: wgmma on Hopper, and otherwise mma.sync.

   A tile of float16 lies in local memory as panels that are 64 values wide. A panel's line is eight chunks of 16
   bytes, swizzled as wgmma expects. A warp sums 16 rows of a product in float32. Of every eight columns, a work item
   holds two neighbours in one row, and then the same two in the row eight further on. */

#define PANEL_ALIGNMENT 1024
#define LOCAL_ADDRESS(pointer) ((uint)(size_t)(pointer))

HELPER local uchar *aligned_for_panels(local uchar *block) {
    return block + (-LOCAL_ADDRESS(block) & (PANEL_ALIGNMENT - 1));
}

HELPER uint swizzled(uint line, uint chunk) { return line * 128 + ((chunk ^ line) & 7) * 16; }

/* Where this work item's sum `i` lies in the group's product. */
HELPER int row_of_sum(int i) { return get_local_id(0) / 32 * 16 + get_local_id(0) % 32 / 4 + i / 2 % 2 * 8; }
HELPER int column_of_sum(int i) { return i / 4 * 8 + get_local_id(0) % 4 * 2 + i % 2; }

/* It does not wait. A chunk that does not exist becomes zeros. */
HELPER void copy_chunk(local uchar *to, global const ushort *from, bool exists) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;"
                 ::"r"(LOCAL_ADDRESS(to)), "l"(from), "r"(exists ? 16 : 0) : "memory");
}

#define COMMIT_COPIES asm volatile("cp.async.commit_group;" ::: "memory")
#define AWAIT_COPIES(pending) asm volatile("cp.async.wait_group %0;" ::"n"(pending) : "memory")

/* A tile of `lines` x `width` from a matrix, of which `lines_left` x `width_left` lie from there on. */
HELPER void copy_tile(local uchar *tile, int lines, int width, global const ushort *from, uint pitch, int lines_left,
                      int width_left) {
    uint chunks = width / 8;
    int chunk = (uint)get_local_id(0) % chunks, first = (uint)get_local_id(0) / chunks;
    tile += chunk / 8 * lines * 128 + swizzled(first, chunk);
    UNROLL for (int line = 0; line < lines; line += GROUP / chunks) {
        bool exists = first + line < lines_left && chunk * 8 < width_left;
        copy_chunk(tile + line * 128, from + (exists ? (first + line) * pitch + chunk * 8 : 0), exists);
    }
}

/* Keeps the compiler from moving a use of these registers across an asynchronous product. */
#define PIN_SUMS(sums, count) UNROLL for (int i = 0; i < (count); i++) asm volatile("" : "+f"(sums[i])::"memory")

#if CAPABILITY == 9
/* The part of a tile for the depths from k to k + 16. The depth runs along the lines, or else across them. */
HELPER ulong descriptor(uint tile, int lines, int k, bool across) {
    uint offset = across ? k * 128 : k / 64 * lines * 128 + k % 64 * 2, next_panel = across ? lines * 128 : 16;
    return ((tile & 0x3FFFF) >> 4) + (offset >> 4) | (ulong)(next_panel >> 4) << 16 | 64UL << 32 | 1UL << 62;
}

#define PUBLISH_COPIES asm volatile("fence.proxy.async.shared::cta;" ::: "memory")
#define BEGIN_PRODUCTS asm volatile("//sm_90a wgmma.fence.sync.aligned;" ::: "memory")
#define COMMIT_PRODUCTS asm volatile("//sm_90a wgmma.commit_group.sync.aligned;" ::: "memory")
#define AWAIT_PRODUCTS(pending) asm volatile("//sm_90a wgmma.wait_group.sync.aligned %0;" ::"n"(pending) : "memory")
#else
/* 16 x 16 values of a tile, from a line and a column on. */
HELPER uint4 load_fragments(uint tile, int lines, int line, int column, bool transposed) {
    uint a, b, c, d, item = get_local_id(0);
    uint address = tile + column / 64 * lines * 128 + swizzled(line + item % 16, column / 8 + item / 16 % 2);
    if (transposed)
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0,%1,%2,%3}, [%4];"
                     : "=r"(a), "=r"(b), "=r"(c), "=r"(d) : "r"(address) : "memory");
    else
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0,%1,%2,%3}, [%4];"
                     : "=r"(a), "=r"(b), "=r"(c), "=r"(d) : "r"(address) : "memory");
    return (uint4)(a, b, c, d);
}

HELPER void multiply_fragments(float *sums, uint4 a, uint first, uint second) {
    asm volatile("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0,%1,%2,%3},{%4,%5,%6,%7},{%8,%9},{%0,%1,%2,%3};"
                 : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
                 : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(first), "r"(second));
}

/* Adds `a` times a tile's depths from k to k + 16. The depth runs along the tile's lines, or else across them. */
HELPER void warp_product(float *sums, int columns, uint4 a, uint tile, int lines, int k, bool across) {
    UNROLL for (int column = 0; column < columns; column += 16) {
        uint4 b = load_fragments(tile, lines, across ? k : column, across ? column : k, across);
        multiply_fragments(sums + column / 2, a, b.x, across ? b.y : b.z);
        multiply_fragments(sums + column / 2 + 4, a, across ? b.z : b.y, b.w);
    }
}

#define PUBLISH_COPIES
#define BEGIN_PRODUCTS
#define COMMIT_PRODUCTS
#define AWAIT_PRODUCTS(pending)
#endif
