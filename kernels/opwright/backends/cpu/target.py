"""The CPU that kernels are compiled for: Numba's target, which is the host unless NUMBA_CPU_NAME says otherwise."""

import llvmlite.binding as llvm
from numba.core import config
from numba.core.codegen import get_host_cpu_features

_AVX2 = {"avx2", "fma", "f16c"}
_AVX512 = _AVX2 | {"avx512bw", "avx512vl"}
# What a CPU's name implies, for when NUMBA_CPU_FEATURES does not spell it out.
_IMPLIED = {
    **dict.fromkeys(("haswell", "broadwell", "skylake", "znver1", "znver2", "znver3", "x86-64-v3"), _AVX2),
    **dict.fromkeys(("skylake-avx512", "x86-64-v4"), _AVX512),
    **dict.fromkeys(("cascadelake", "icelake-server"), _AVX512 | {"avx512vnni"}),
    **dict.fromkeys(("sapphirerapids", "znver4", "znver5"), _AVX512 | {"avx512vnni", "avx512bf16"}),
    "neoverse-n1": {"dotprod"},
    **dict.fromkeys(("neoverse-n2", "neoverse-v1", "neoverse-v2"), frozenset({"dotprod", "bf16"})),
}

TRIPLE: str = llvm.get_process_triple()
CPU_NAME: str = config.CPU_NAME or llvm.get_host_cpu_name()
# A named CPU gets its own features. With the host's, its kernels would be of no use to other machines.
_USUAL_FEATURES = "" if config.CPU_NAME else get_host_cpu_features()
FEATURE_LIST: str = _USUAL_FEATURES if config.CPU_FEATURES is None else config.CPU_FEATURES


def _features() -> set[str]:
    flags = FEATURE_LIST.split(",")
    enabled = {*_IMPLIED.get(CPU_NAME, ()), *(flag[1:] for flag in flags if flag.startswith("+"))}
    if "avx512bw" in enabled:
        enabled |= _AVX2
    disabled = {flag[1:] for flag in flags if flag.startswith("-")}
    # Turning a base extension off turns off those built on it.
    if disabled & {"avx512f", "avx2", "avx"}:
        disabled |= {name for name in enabled if name.startswith("avx512")}
    return enabled - disabled - ({*_AVX2, "avxvnni"} if "avx" in disabled else set())


_FEATURES = _features()
X86 = TRIPLE.startswith("x86_64")
ARM = TRIPLE.startswith(("aarch64", "arm64"))
AVX512 = X86 and {"avx512bw", "avx512vl"} <= _FEATURES
AVX2 = X86 and "avx2" in _FEATURES
FMA = ARM or "fma" in _FEATURES
HALF_CONVERSION = ARM or "f16c" in _FEATURES
VNNI = "avx512vnni" in _FEATURES if AVX512 else AVX2 and "avxvnni" in _FEATURES
SDOT = ARM and "dotprod" in _FEATURES
BFLOAT16_DOT = "bf16" in _FEATURES if ARM else AVX512 and "avx512bf16" in _FEATURES

VECTOR_BYTES = 64 if AVX512 else 32 if AVX2 else 16
LANES = VECTOR_BYTES // 4
"""The float32 values in one register."""
REGISTERS = 32 if AVX512 or ARM else 16
