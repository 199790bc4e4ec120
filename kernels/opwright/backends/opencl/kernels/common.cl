/* Comes before every kernel, after the launch's defines.

   A kernel's last argument is `Sizes given`, a struct with the members that its planner names. The kernel reads it as
   `const Sizes p = SIZES`, which for a large launch is a constant that the compiler folds. */

#if HAS_FLOAT64
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
#endif

#define KERNEL kernel __attribute__((reqd_work_group_size(GROUP, 1, 1))) void
#define HELPER static inline __attribute__((always_inline))
#define UNROLL _Pragma("unroll")
#define EACH_LANE UNROLL for (int lane = 0; lane < LANES; lane++)

/* LANES values that move as one access. */
#define PACK(type) union { type##_BITS bits; type at[LANES]; }

/* float16 is stored as its bits and computed in float32, since NVIDIA's OpenCL has no half arithmetic. */
HELPER float from_half(ushort bits) { return vload_half(0, (private const half *)&bits); }

HELPER ushort to_half(float value) {
    ushort bits;
    vstore_half_rte(value, 0, (private half *)&bits);
    return bits;
}

/* Unlike fmax and fmin, these keep a NaN. */
#define larger(a, b) ((a) > (b) || (a) != (a) ? (a) : (b))
#define smaller(a, b) ((a) < (b) || (a) != (a) ? (a) : (b))

/* The power of two that brings a positive number near 1, where neither its square nor a long sum leaves float32. */
HELPER float unit_scale(float size) {
    return size > 0 && isfinite(size) ? ldexp(1.0f, -clamp(ilogb(size), -126, 126)) : 1;
}

/* Takes the innermost digit off an index. */
HELPER int next_digit(uint *index, uint size) {
    if (size == 1) return 0;
    uint digit = *index % size;
    *index /= size;
    return digit;
}
