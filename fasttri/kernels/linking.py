"""Numba pipelines that optimise each function once, as a part of the kernel that Python calls.

Numba optimises each function together with all its callees and emits machine code for them, so
code at call depth n is compiled n times. A function that Python never calls needs only LLVM IR.
"""

from typing import Any

import llvmlite.binding as llvm
from numba.core import codegen, compiler


class _KernelLibrary(codegen.JITCodeLibrary):
    """Links a kernel, its Python wrapper and its callees, and optimises them together.

    Callees must keep their weak linkage. LLVM changes the arguments of an internal function, and
    its JIT would bind a later module's weak symbol of the same name to that function.
    """

    def _optimize_functions(self, ll_module: Any) -> None:
        ll_module.data_layout = self._codegen._data_layout

    def _optimize_final_module(self) -> None:
        """Optimise in one run. Numba's preliminary run serves only to prune reference counts."""
        manager, builder = self._codegen._module_pass_manager()
        manager.run(self._final_module, builder)


class _DeferredLibrary(codegen.JITCodeLibrary):
    """Holds the IR of a function and its callees, which the calling kernel links and optimises."""

    def _optimize_functions(self, ll_module: Any) -> None:
        """Simplify the defined functions. Numba also builds a pipeline for each declaration."""
        ll_module.data_layout = self._codegen._data_layout
        for function in ll_module.functions:
            if not function.is_declaration:
                manager, builder = self._codegen._function_pass_manager()
                manager.run(function, builder)

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalize_dynamic_globals()
        self._finalized = True
        self._get_module_for_linking()
        # Numba stores the function's environment in a global variable, which must have an address.
        names = [v.name for v in self._final_module.global_variables if "NumbaEnv" in v.name]
        self._final_module = llvm.parse_assembly(
            "\n".join(f'@"{name}" = common global ptr null' for name in names)
        )
        super()._finalize_final_module()


class KernelCompiler(compiler.Compiler):
    """The `pipeline_class` of functions that Python calls."""

    _library_type: type[codegen.JITCodeLibrary] = _KernelLibrary

    def __init__(self, typing_context: Any, target_context: Any, _: Any, *arguments: Any) -> None:
        library = self._library_type(target_context.codegen(), "kernel")
        library.enable_object_caching()
        super().__init__(typing_context, target_context, library, *arguments)


class DeferredCompiler(KernelCompiler):
    """The `pipeline_class` of functions that are compiled without a Python wrapper."""

    _library_type = _DeferredLibrary
