"""Functions that reach machine code only as part of their callers.

Numba optimizes and assembles every function together with all that it calls, so a kernel five calls
deep is built six times. These stay LLVM IR until an ordinary Numba function links them in.
"""

from typing import Any

from numba import types
from numba.core import codegen, compiler
from numba.core.registry import CPUDispatcher


class _Library(codegen.JITCodeLibrary):
    def add_ir_module(self, module: Any) -> None:
        # The loops here are short, and those that matter are vectorized by hand. Asked for small code,
        # LLVM does not unroll them, which is faster both to compile and to run.
        for function in module.functions:
            if function.blocks:
                function.attributes.add("optsize")
        super().add_ir_module(module)

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalize_dynamic_globals()
        self._finalized = True


class _Pipeline(compiler.Compiler):
    def compile_extra(self, function: Any) -> Any:
        context = self.state.targetctx
        self.state.flags.no_compile = True
        self.state.library = _Library(context.codegen(), function.__qualname__)
        result = super().compile_extra(function)._replace(entry_point=object())
        # Numba finds a callee by its entry point, of which only the identity matters here.
        context.insert_user_function(result.entry_point, result.fndesc, [result.library])
        return result


class Deferred(CPUDispatcher):
    """A Numba function that only compiled code can call."""

    def __init__(self, function: Any, **options: Any) -> None:
        super().__init__(function, targetoptions=options, pipeline_class=_Pipeline)

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        raise TypeError(f"{self.py_func.__name__} can be called from compiled code only")

    def add_overload(self, result: Any) -> None:
        self.overloads[tuple(result.signature.args)] = result

    def get_call_template(self, arguments: Any, keywords: Any) -> Any:
        # Otherwise each constant argument would get a copy of the function to itself.
        plain = {name: types.unliteral(kind) for name, kind in dict(keywords).items()}
        return super().get_call_template(tuple(map(types.unliteral, arguments)), plain)
