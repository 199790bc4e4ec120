/* Element-wise operators on two operands that broadcast. A unary one is given its input twice. */

typedef PACK(A) First;
typedef PACK(B) Second;

HELPER void load_operands(const Sizes p, global const A *first, global const B *second, First *a, Second *b) {
    uint index = get_global_id(0) * LANES, from_first = 0, from_second = 0;
    UNROLL for (int axis = 0; axis < 8; axis++) {
        int digit = next_digit(&index, p.size[axis]);
        from_first += digit * p.first[axis], from_second += digit * p.second[axis];
    }
    if (p.first[0]) a->bits = *(global const A_BITS *)(first + from_first);
    else EACH_LANE a->at[lane] = first[from_first];
    if (p.second[0]) b->bits = *(global const B_BITS *)(second + from_second);
    else EACH_LANE b->at[lane] = second[from_second];
}

#ifdef KERNEL_FORMULA
#include "activation.cl"

KERNEL formula(global const A *first, global const B *second, global T_BITS *target, Sizes given) {
    const Sizes p = SIZES;
    if (get_global_id(0) >= p.count) return;
    First left;
    Second right;
    load_operands(p, first, second, &left, &right);
    PACK(T) result;
    EACH_LANE {
        float a = A_LOAD(left.at[lane]), b = B_LOAD(right.at[lane]);
        result.at[lane] = T_STORE(activate(FORMULA, p.a, p.b));
    }
    target[get_global_id(0)] = result.bits;
}
#endif

#ifdef KERNEL_LOOK_UP
KERNEL look_up(global const A *first, global const B *second, global T_BITS *target, global const T *table,
               Sizes given) {
    const Sizes p = SIZES;
    if (get_global_id(0) >= p.count) return;
    First left;
    Second right;
    load_operands(p, first, second, &left, &right);
    PACK(T) result;
    EACH_LANE result.at[lane] = table[right.at[lane] * p.table_row + left.at[lane]];
    target[get_global_id(0)] = result.bits;
}
#endif
