/* Operators in which an element needs its channel's constants, or its neighbours. */

#define CHANNEL (index / (uint)p.inner % (uint)p.channels)

#ifdef KERNEL_QUANTIZE
#include "integers.cl"

KERNEL quantize(global const A *source, global T *target, global const SCALE *scales, global const ZERO *zeros,
                Sizes given) {
    const Sizes p = SIZES;
    uint index = get_global_id(0);
    if (index >= p.count) return;
    float value = A_LOAD(source[index]), scale = SCALE_LOAD(scales[CHANNEL]);
    float steps = p.divides ? exact_quotient(value, scale) : value * exact_quotient(1, scale);
    target[index] = stored(whole(f64_from_float(steps), p.rounding), zeros[CHANNEL], p.low);
}
#endif

#ifdef KERNEL_DEQUANTIZE
KERNEL dequantize(global const A *source, global T *target, global const SCALE *scales, global const ZERO *zeros,
                  Sizes given) {
    const Sizes p = SIZES;
    uint index = get_global_id(0);
    if (index >= p.count) return;
    float steps = source[index] - zeros[CHANNEL], scale = SCALE_LOAD(scales[CHANNEL]), real = steps * scale;
    /* Rounding to odd on the way makes the rounding to float16 the only one. */
    float error = fma(steps, scale, -real);
    if (sizeof(T) == 2 && isfinite(real) && error != 0)
        real = as_float((as_uint(real) - ((error < 0) != (real < 0))) | 1);
    target[index] = T_STORE(real);
}
#endif

#ifdef KERNEL_BATCH_NORM
#include "activation.cl"

KERNEL batch_norm(global const T *source, global T *target, global const MEAN *mean, global const VARIANCE *variance,
                  global const GAMMA *gamma, global const BETA *beta, Sizes given) {
    const Sizes p = SIZES;
    uint index = get_global_id(0), channel = CHANNEL;
    if (index >= p.count) return;
    float factor = (gamma ? GAMMA_LOAD(gamma[channel]) : 1) / sqrt(VARIANCE_LOAD(variance[channel]) + p.epsilon);
    float value = (T_LOAD(source[index]) - MEAN_LOAD(mean[channel])) * factor + (beta ? BETA_LOAD(beta[channel]) : 0);
    target[index] = T_STORE(activate(value, p.a, p.b));
}
#endif

#ifdef KERNEL_LOCAL_RESPONSE
#define EACH_NEIGHBOUR \
    for (int j = -min(p.before, y); j <= min(p.after, p.size[1] - 1 - y); j++) \
        for (int i = -min(p.before, x); i <= min(p.after, p.size[0] - 1 - x); i++)
#define NEIGHBOUR T_LOAD(source[index + j * p.stride[1] + i * p.stride[0]])

KERNEL local_response(global const T *source, global T *target, Sizes given) {
    const Sizes p = SIZES;
    if (get_global_id(0) >= p.count) return;
    int index = get_global_id(0), x = index / p.stride[0] % p.size[0], y = index / max(p.stride[1], 1) % p.size[1];
    float sum = 0, peak = sqrt(fabs(p.kappa)), value = T_LOAD(source[index]);
    EACH_NEIGHBOUR sum += NEIGHBOUR * NEIGHBOUR, peak = fmax(peak, fabs(NEIGHBOUR));
    if (peak > 0x1p-20f && peak < 0x1p20f) {
        target[index] = T_STORE(value / pow(p.kappa + p.alpha * sum, p.beta));
        return;
    }
    /* The squares or their power may have left float32's range. Scaled by 2^e, the result lacks 2^(2 e beta - e). */
    float scale = unit_scale(peak), lacking = ilogb(scale) * (2 * p.beta - 1);
    sum = 0;
    EACH_NEIGHBOUR sum += (NEIGHBOUR * scale) * (NEIGHBOUR * scale);
    float scaled = value * scale / pow(p.kappa * scale * scale + p.alpha * sum, p.beta);
    target[index] = T_STORE(ldexp(scaled * exp2(lacking - floor(lacking)), convert_int_sat(floor(lacking))));
}
#endif
