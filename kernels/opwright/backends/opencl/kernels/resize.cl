/* Resizes the middle axis of [outer, size, inner]. `cells` has p.taps indices for each output position. */

#ifdef KERNEL_PICK
KERNEL pick(global const T *source, global T *target, global const int *cells, Sizes given) {
    const Sizes p = SIZES;
    uint index = get_global_id(0);
    if (index >= p.count) return;
    int inner = next_digit(&index, p.inner), position = next_digit(&index, p.resized);
    target[get_global_id(0)] = source[(index * p.size + cells[position * p.taps]) * p.inner + inner];
}
#endif

#ifdef KERNEL_INTERPOLATE
#pragma OPENCL FP_CONTRACT OFF

/* `starts` is the border's share of each position. A weight of 0 reads nothing, not even a NaN. */
KERNEL interpolate(global const A *source, global T *target, global const int *cells, global const float *weights,
                   global const float *starts, Sizes given) {
    const Sizes p = SIZES;
    uint index = get_global_id(0);
    if (index >= p.count) return;
    int inner = next_digit(&index, p.inner), position = next_digit(&index, p.resized);
    float sum = starts[position];
    for (int tap = position * p.taps; tap < (position + 1) * p.taps; tap++) {
        float value = A_LOAD(source[(index * p.size + cells[tap]) * p.inner + inner]);
        if (weights[tap] != 0) sum += value * weights[tap];
    }
    target[get_global_id(0)] = T_STORE(sum);
}
#endif

#ifdef KERNEL_INTERPOLATE_QUANTIZED
#include "integers.cl"

/* The first pass reads 8 bits and the last writes them. Between passes the values are Float64. */
KERNEL interpolate_quantized(global const A *source, global T *target, global const int *cells,
                             global const Float64 *weights, global const Float64 *starts, Sizes given) {
    const Sizes p = SIZES;
    uint index = get_global_id(0);
    if (index >= p.count) return;
    int inner = next_digit(&index, p.inner), position = next_digit(&index, p.resized);
    Float64 sum = starts[position];
    for (int tap = position * p.taps; tap < (position + 1) * p.taps; tap++) {
        A cell = source[(index * p.size + cells[tap]) * p.inner + inner];
        Float64 value = sizeof(A) == 1 ? scaled(cell - p.zeros[0], p.scale) : cell;
        if (weights[tap] & ~F64_SIGN) sum = f64_add(sum, f64_mul(value, weights[tap]));
    }
    if (sizeof(T) > 1) target[get_global_id(0)] = sum;
    else target[get_global_id(0)] = stored(whole(f64_div(sum, p.output_scale), p.rounding), p.zeros[1], p.low);
}
#endif

#ifdef KERNEL_FLOAT32_BILINEAR
#pragma OPENCL FP_CONTRACT OFF

/* Two axes at once. p.table says for each axis whether it is the first (1) or the second (2) of them. */
KERNEL float32_bilinear(global const uchar *source, global uchar *target, global const int *rows,
                        global const float *row_weights,
                        global const int *columns, global const float *column_weights, Sizes given) {
    const Sizes p = SIZES;
    uint index = get_global_id(0);
    if (index >= p.count) return;
    int start = 0, row = 0, column = 0;
    UNROLL for (int axis = 0; axis < 8; axis++) {
        int digit = next_digit(&index, p.size[axis]);
        if (p.table[axis] == 1) row = 2 * digit;
        else if (p.table[axis] == 2) column = 2 * digit;
        else start += digit * p.stride[axis];
    }
    float sum = 0;
    for (int x = column; x < column + 2; x++)
        for (int y = row; y < row + 2; y++) sum += source[start + rows[y] + columns[x]] * row_weights[y] *
            column_weights[x];
    target[get_global_id(0)] = convert_uchar_sat(sum + 0.5f);
}
#endif
