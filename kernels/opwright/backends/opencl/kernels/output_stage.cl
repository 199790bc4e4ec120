/* From a sum of products to a stored value. `terms` has, for each channel of an 8-bit product, the multiplier and
   the shift (or the bits of a float factor) in x and y, and the weights' zero point in w. */

#define STAGE_ARGUMENTS global const BIAS *restrict bias, global const int4 *restrict terms

#if QUANTIZED
#include "integers.cl"

enum { RAW_SUM = -1, DOUBLE_ROUNDING, SINGLE_ROUNDING, ALSO_SINGLE_ROUNDING, TRUNCATION, IN_FLOAT32, IN_FLOAT64 };

/* Unsigned, so that a sum wraps as the CPU's does. */
typedef uint Sum;
#define SOURCE_VALUE(stored) ((int)(stored) - p.zero)
#define WEIGHT_VALUE(stored, channel) ((int)(stored) - terms[channel].w)

HELPER T finish(const Sizes p, STAGE_ARGUMENTS, Sum products, int row, int channel) {
    int sum = products + (p.biased ? bias[channel * p.bias_column] : 0);
    if (p.mode == RAW_SUM) return sum;
    int4 term = terms[channel];
    int right = 31 - term.y;
    long steps;
    if (p.mode == DOUBLE_ROUNDING) steps = scale_rounding_twice(sum, term.x, term.y);
    else if (p.mode == IN_FLOAT32) steps = (long)rint((float)sum * as_float(term.x));
    else if (p.mode == IN_FLOAT64) steps = whole(scaled(sum, as_ulong(term.xy)), HALF_AWAY);
    else steps = ((long)sum * term.x + (p.mode == TRUNCATION ? 0 : 1L << right >> 1)) >> right;
    return clamp(steps + p.output_zero, (long)p.low, (long)p.high);
}
#else
#include "activation.cl"

typedef float Sum;
#define SOURCE_VALUE(stored) A_LOAD(stored)
#define WEIGHT_VALUE(stored, channel) B_LOAD(stored)

HELPER T finish(const Sizes p, STAGE_ARGUMENTS, Sum products, int row, int channel) {
    float sum = p.alpha * products;
    if (p.biased) sum += p.beta * BIAS_LOAD(bias[row * p.bias_row + channel * p.bias_column]);
    return T_STORE(activate(sum, p.a, p.b));
}
#endif
