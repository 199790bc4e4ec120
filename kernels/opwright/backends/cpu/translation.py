"""From a kernel's Python to machine code. Numba types and lowers it; LLVM then optimises it once, for `target`.

Numba would optimise each function several times over and load it, which is slower and works for this machine only.
"""

from functools import cache
from typing import Any

import llvmlite.binding as llvm
import numba
from numba.core import codegen, compiler, lowering, registry, typed_passes
from numba.core.compiler_lock import global_compiler_lock
from numba.core.compiler_machinery import register_pass
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import lower_builtin

from opwright.backends.cpu import target
from opwright.backends.cpu.vector.control import keep_as_written
from opwright.core.collector import collector_paused
from opwright.core.forking import hold_during_fork

ENTRY = "opwright_kernel"
"""The one symbol that a kernel's machine code exports."""

hold_during_fork(global_compiler_lock, llvm.ffi.lib._lock)


class _Lower(lowering.Lower):  # type: ignore[misc]
    def lower_inst(self, instruction: Any) -> None:
        super().lower_inst(instruction)
        if isinstance(instruction, numba.core.ir.Jump | numba.core.ir.Branch):
            keep_as_written(self.builder.block.terminator)


@register_pass(mutates_CFG=True, analysis_only=False)
class _Lowering(typed_passes.NativeLowering):  # type: ignore[misc]
    _name = "opwright_lowering"
    lowering_class = _Lower


class _Pipeline(compiler.CompilerBase):  # type: ignore[misc]
    """Numba's own, except that loops stay as they are written."""

    def define_pipelines(self) -> list[Any]:
        manager = compiler.DefaultPassBuilder.define_nopython_pipeline(self.state)
        manager.passes = [(_Lowering if it is typed_passes.NativeLowering else it, text) for it, text in manager.passes]
        return [manager]


class _Library(codegen.CPUCodeLibrary):  # type: ignore[misc]
    """Only collects a function's LLVM text, and that of all that it calls."""

    def __init__(self) -> None:
        super().__init__(registry.cpu_target.target_context.codegen(), "kernel")
        self.ours: dict[str, None] = {}
        self.builtins: dict[str, None] = {}

    def add_ir_module(self, module: Any) -> None:
        self.ours[str(module)] = None

    def add_linking_library(self, library: Any) -> None:
        if isinstance(library, _Library):
            self.ours |= library.ours
            self.builtins |= library.builtins
        else:
            self.builtins[str(library._get_module_for_linking())] = None


def _lowered(function: Any, kinds: tuple[Any, ...], *, is_kernel: bool) -> Any:
    flags, cpu = compiler.Flags(), registry.cpu_target
    flags.error_model, flags.nrt = "numpy", False
    flags.no_compile = flags.no_rewrites = flags.no_cpython_wrapper = True
    flags.forceinline = flags.no_cfunc_wrapper = not is_kernel
    result = numba.types.void if is_kernel else None
    return compiler.compile_extra(
        cpu.typing_context, cpu.target_context, function, kinds, result, flags, {}, _Library(), _Pipeline
    )


def subroutine(function: Any) -> Any:
    """A part of a kernel that has loops of its own. Straight-line code compiles faster as `vec.inline`."""

    @cache
    def compiled(kinds: tuple[Any, ...]) -> Any:
        return _lowered(function, kinds, is_kernel=False)

    class Template(AbstractTemplate):  # type: ignore[misc]
        key = function

        def generic(self, kinds: Any, keywords: Any) -> Any:
            return compiled(tuple(map(numba.types.unliteral, kinds))).signature

    @lower_builtin(function, numba.types.VarArg(numba.types.Any))  # type: ignore[untyped-decorator]
    def call(context: Any, builder: Any, typed: Any, natives: Any) -> Any:
        callee = compiled(typed.args)
        context.add_linking_libs([callee.library])
        return context.call_internal(builder, callee.fndesc, typed, natives)

    infer_global(function, numba.types.Function(Template))
    return function


@cache
def _machine() -> Any:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    return llvm.Target.from_triple(target.TRIPLE).create_target_machine(
        target.CPU_NAME, target.FEATURE_LIST, opt=3, reloc="static" if target.X86 else "default", jit=True
    )


def _optimised(kernel: Any) -> Any:
    lowered = _lowered(kernel, (numba.types.int64,) * 3, is_kernel=True)
    # Numba's builtins come last, since the linker drops those that nothing before them calls.
    whole, *parts = map(llvm.parse_assembly, [*lowered.library.ours, *lowered.library.builtins])
    for part in (whole, *parts):
        part.triple, part.data_layout = target.TRIPLE, str(_machine().target_data)
    for part in parts:
        whole.link_in(part)
    whole.get_function(lowered.fndesc.llvm_cfunc_wrapper_name).name = ENTRY
    for function in whole.functions:
        if function.is_declaration:
            assert not function.name.startswith("_ZN"), f"{function.name} was not linked"
        elif function.name != ENTRY:
            function.linkage = "internal"
    whole.verify()
    passes = llvm.create_pass_builder(_machine(), llvm.create_pipeline_tuning_options(speed_level=3))
    passes.getModulePassManager().run(whole, passes)
    return whole


def machine_code(kernel: Any) -> bytes:
    """An object file."""
    with collector_paused(), global_compiler_lock:
        return bytes(_machine().emit_object(_optimised(kernel)))


def assembly(kernel: Any) -> str:
    with global_compiler_lock:
        return str(_machine().emit_assembly(_optimised(kernel)))
