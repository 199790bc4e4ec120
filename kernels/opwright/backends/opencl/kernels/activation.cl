/* The activation functions. ACTIVATION names one, and p.a and p.b are its constants. */

HELPER float sigmoid(float x) { return 1 / (1 + exp(-x)); }
HELPER float softplus(float x) { return (x > 0 ? x : 0) + log1p(exp(-fabs(x))); }
HELPER float within(float x, float low, float high) { return x < low ? low : x > high ? high : x; }
/* The limit is 0 where an infinite x meets a closed gate. */
HELPER float gated(float x, float gate) { return isinf(x) && gate == 0 ? 0 : x * gate; }

#define apply_clamped(x, a, b) within(x, a, b)
#define apply_linear(x, a, b) (a * x + b)
#define apply_leaky_relu(x, a, b) (x > 0 ? x : a * x)
#define apply_soft_relu(x, a, b) softplus(x)
#define apply_elu(x, a, b) (x > 0 ? x : a * expm1(x))
#define apply_logistic(x, a, b) sigmoid(x)
#define apply_tanh(x, a, b) (a * tanh(b * x))
#define apply_abs(x, a, b) fabs(x)
#define apply_square(x, a, b) (x * x)
#define apply_sqrt(x, a, b) sqrt(x)
#define apply_hard_swish(x, a, b) gated(x, within(x + 3, 0, 6) / 6)
#define apply_swish(x, a, b) gated(x, sigmoid(a * x))
#define apply_gelu(x, a, b) gated(x, erfc(-x * M_SQRT1_2_F) / 2)
#define apply_gelu_tanh(x, a, b) gated(x, sigmoid(1.5957691216f * (x + 0.044715f * x * x * x)))
#define apply_hard_sigmoid(x, a, b) within(a * x + b, 0, 1)
#define apply_selu(x, a, b) (b * apply_elu(x, a, b))
#define apply_celu(x, a, b) (x > 0 ? x : a * expm1(x / a))
#define apply_mish(x, a, b) gated(x, tanh(softplus(x)))
#define apply_softsign(x, a, b) (isinf(x) ? sign(x) : x / (1 + fabs(x)))
#define apply_thresholded_relu(x, a, b) (x <= a ? 0 : x)

HELPER float activate(float x, float a, float b) { return ACTIVATION(x, a, b); }
