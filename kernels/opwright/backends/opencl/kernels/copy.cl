/* Copies between strided views. Axes are listed innermost first. */

#ifdef KERNEL_COPY
/* Each cell has a row and a column. One outside the picture is filled, or else skipped. */
KERNEL copy(global const T *restrict source, global T *restrict target, Sizes given) {
    const Sizes p = SIZES;
    union { int words[4]; T value; } fill = {{p.fill[0], p.fill[1], p.fill[2], p.fill[3]}};
    T values[EACH];
    int places[EACH];
    UNROLL for (int turn = 0; turn < EACH; turn++) {
        uint index = (get_group_id(0) * EACH + turn) * GROUP + get_local_id(0);
        bool exists = index < p.count;
        uint from = p.start[0], to = p.start[1], row = -p.picture[0], column = -p.picture[1];
        UNROLL for (int axis = 0; axis < 8; axis++) {
            uint digit = next_digit(&index, p.size[axis]);
            from += digit * p.source[axis], to += digit * p.target[axis];
            row += digit * p.row[axis], column += digit * p.column[axis];
        }
        bool inside = exists && row < p.picture[2] && column < p.picture[3];
        values[turn] = fill.value;
        if (inside) values[turn] = source[from];
        places[turn] = inside || (exists && p.fills) ? to : -1;
    }
    UNROLL for (int turn = 0; turn < EACH; turn++)
        if (places[turn] >= 0) target[places[turn]] = values[turn];
}
#endif

#ifdef KERNEL_TRANSPOSE
#define PACKS (TILE / LANES)
/* A tile goes through local memory, so that both sides are accessed in whole lines. */
KERNEL transpose(global const T *restrict source, global T *restrict target, Sizes given) {
    const Sizes p = SIZES;
    /* Eight-byte elements fill the least local memory that a device may have. Others get a word between rows. */
    local T tile[TILE][TILE + 4 / sizeof(T)];
    uint index = get_group_id(0);
    int top = next_digit(&index, (p.rows + TILE - 1) / TILE) * TILE;
    int left = next_digit(&index, (p.columns + TILE - 1) / TILE) * TILE;
    int from = p.start[0], to = p.start[1];
    UNROLL for (int axis = 0; axis < 8; axis++) {
        int digit = next_digit(&index, p.size[axis]);
        from += digit * p.source[axis], to += digit * p.target[axis];
    }
    PACK(T) packs[TILE * PACKS / GROUP];
    int line = get_local_id(0) / PACKS, along = get_local_id(0) % PACKS * LANES;
    UNROLL for (int turn = 0; turn < TILE * PACKS / GROUP; turn++) {
        int row = top + line + turn * (GROUP / PACKS);
        packs[turn].bits = 0;
        if (row < p.rows && left + along < p.columns)
            packs[turn].bits = *(global const T_BITS *)(source + (from + row * p.row_stride + left + along));
    }
    UNROLL for (int turn = 0; turn < TILE * PACKS / GROUP; turn++)
        EACH_LANE tile[line + turn * (GROUP / PACKS)][along + lane] = packs[turn].at[lane];
    barrier(CLK_LOCAL_MEM_FENCE);
    UNROLL for (int turn = 0; turn < TILE * PACKS / GROUP; turn++) {
        int column = line + turn * (GROUP / PACKS);
        PACK(T) pack;
        EACH_LANE pack.at[lane] = tile[along + lane][column];
        if (left + column < p.columns && top + along < p.rows)
            *(global T_BITS *)(target + (to + (left + column) * p.column_stride + top + along)) = pack.bits;
    }
}
#endif
