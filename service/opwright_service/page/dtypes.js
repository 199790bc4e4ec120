// Element types. Those that JavaScript has no array for are kept as their bits, with a table of their values.

/** `top` says what the highest codes are: infinity and NaN as in IEEE 754, one NaN, or ordinary numbers. */
function floats(exponentBits, fractionBits, { top = "numbers", unsignedZero = false } = {}) {
  const [sign, highest] = [1 << (exponentBits + fractionBits), (1 << exponentBits) - 1];
  const bias = (highest >> 1) + unsignedZero;
  return Float32Array.from({ length: Math.max(2 * sign, 256) }, (_, bits) => {
    const [exponent, fraction] = [(bits >> fractionBits) & highest, (bits % (1 << fractionBits)) / (1 << fractionBits)];
    if ((unsignedZero && bits === sign) || (top === "nan" && bits % sign === sign - 1)) return NaN;
    const size = exponent ? (1 + fraction) * 2 ** (exponent - bias) : fraction * 2 ** (1 - bias);
    const special = top === "ieee" && exponent === highest && (fraction ? NaN : Infinity);
    return (bits & sign ? -1 : 1) * (special === false ? size : special);
  });
}

const integers = (width, signed) =>
  Int8Array.from({ length: 256 }, (_, bits) => (signed ? (bits << (32 - width)) >> (32 - width) : bits % (1 << width)));
const plain = (code, safetensors, Values) => ({ code, safetensors, Values });
const narrow = (safetensors, table) => ({ code: "V1", safetensors, Values: Uint8Array, table });

/** `code` is the type's name in an npy header, and `safetensors` in that format's. */
export const DTYPES = {
  float32: plain("f4", "F32", Float32Array),
  float16: { ...plain("f2", "F16", Uint16Array), table: floats(5, 10, { top: "ieee" }) },
  bfloat16: { ...plain("V2", "BF16", Uint16Array), table: floats(8, 7, { top: "ieee" }) },
  float64: plain("f8", "F64", Float64Array),
  uint8: plain("u1", "U8", Uint8Array),
  int8: plain("i1", "I8", Int8Array),
  uint16: plain("u2", "U16", Uint16Array),
  int16: plain("i2", "I16", Int16Array),
  uint32: plain("u4", "U32", Uint32Array),
  int32: plain("i4", "I32", Int32Array),
  uint64: plain("u8", "U64", BigUint64Array),
  int64: plain("i8", "I64", BigInt64Array),
  bool: plain("b1", "BOOL", Uint8Array),
  float8_e4m3fn: narrow("F8_E4M3", floats(4, 3, { top: "nan" })),
  float8_e4m3fnuz: narrow("F8_E4M3FNUZ", floats(4, 3, { unsignedZero: true })),
  float8_e5m2: { ...narrow("F8_E5M2", floats(5, 2, { top: "ieee" })), code: "f1" },
  float8_e5m2fnuz: narrow("F8_E5M2FNUZ", floats(5, 2, { unsignedZero: true })),
  float8_e8m0fnu: narrow(
    "F8_E8M0",
    Float32Array.from({ length: 256 }, (_, bits) => (bits < 255 ? 2 ** (bits - 127) : NaN)),
  ),
  float6_e2m3fn: narrow("", floats(2, 3)),
  float6_e3m2fn: narrow("", floats(3, 2)),
  float4_e2m1fn: narrow("", floats(2, 1)),
  int4: narrow("", integers(4, true)),
  uint4: narrow("", integers(4, false)),
  int2: narrow("", integers(2, true)),
  uint2: narrow("", integers(2, false)),
};

export const isQuantizable = (dtype) => /^u?int(4|8|16)$/.test(dtype);

/** Whether a file's values of type `found` may be the bits of values of type `stated`. */
export const holdsBitsOf = (found, stated) =>
  Boolean(DTYPES[stated]?.table) && /^uint(8|16)$/.test(found) && DTYPES[found].Values === DTYPES[stated].Values;

export function limitsOf(dtype) {
  const count = 2 ** Number(/\d+/.exec(dtype));
  return dtype.startsWith("u") ? [0, count - 1] : [-count / 2, count / 2 - 1];
}
