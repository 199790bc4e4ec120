/* A convolution as a matrix product: a row is an output pixel, and its values are a window's taps and channels.
   A plain matrix is the case of one pixel for each item. */

/* A window's corner or a tap within it: depth, height and width, and in w the offset in the source. */
typedef uint4 Place;

HELPER Place corner_of(const Sizes p, uint row) {
    uint x = next_digit(&row, p.windows[2]) * p.stride[2] - p.before[2];
    uint y = next_digit(&row, p.windows[1]) * p.stride[1] - p.before[1];
    uint z = next_digit(&row, p.windows[0]) * p.stride[0] - p.before[0];
    return (Place)(z, y, x, row * p.source[0] + z * p.source[1] + y * p.source[2] + x * p.source[3]);
}

HELPER Place tap_of(const Sizes p, uint k) {
    uint channel = p.channels == p.depth ? k : next_digit(&k, p.channels);
    uint x = next_digit(&k, p.window[2]) * p.dilation[2];
    uint y = next_digit(&k, p.window[1]) * p.dilation[1];
    uint z = next_digit(&k, p.window[0]) * p.dilation[0];
    return (Place)(z, y, x, z * p.source[1] + y * p.source[2] + x * p.source[3] + channel * p.source[4]);
}

HELPER bool is_inside(const Sizes p, Place place) {
    return place.x < p.size[0] && place.y < p.size[1] && place.z < p.size[2];
}

HELPER uint target_offset(const Sizes p, uint row, uint column) {
    uint pixel = next_digit(&row, p.windows[0] * p.windows[1] * p.windows[2]);
    return row * p.target[0] + pixel * p.target[1] + column * p.target[2];
}

/* This group's tile, and its matrix's offsets in the source, the weights, the target and the channels. */
HELPER int4 find_tile(const Sizes p, global const int4 *matrices, int rows, int columns, int *top, int *left) {
    uint index = get_group_id(0);
    *left = next_digit(&index, (p.columns + columns - 1) / columns) * columns;
    *top = (p.batched ? next_digit(&index, (p.count + rows - 1) / rows) : index) * rows;
    return p.batched ? matrices[index] : (int4)0;
}
