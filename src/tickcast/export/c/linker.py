"""From Numba's LLVM modules to a shared library.

There are two objects: the entries that Python runs too, for the target's instructions, and the functions of
the header, for any x86-64. Neither depends on the model, so one library serves every model of its version.
"""

import hashlib
import inspect
import shutil
import subprocess
import tempfile
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, get_type_hints

import numba
import numpy as np
from llvmlite import binding as llvm
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import cpu_target

from tickcast.compiled.cache import cache_folder, source_hash
from tickcast.compiled.jit import entry
from tickcast.compiled.struct import numba_type
from tickcast.engine.advance import advance
from tickcast.engine.cpu import PATH
from tickcast.errors import ConfigError, TickcastError
from tickcast.export.c import api, codes, loader
from tickcast.export.c.levels import BASELINE, Level
from tickcast.export.c.system import Symbol
from tickcast.features.kind import kind_named
from tickcast.files import load_tensors, save_tensors
from tickcast.serving.series import _stamp
from tickcast.serving.step import step
from tickcast.serving.stream import forecast_now, push_row

KINDS = ("bars", "ticks")  # of the models that a library serves
FUNCTIONS = {name: own for name, own in vars(api).items() if name.startswith("tickcast_")}
_LINKERS = ("cc", "gcc", "clang", "ld")
_I32, _I64 = ir.IntType(32), ir.IntType(64)


class Entries:
    """The entries in a library, by number: those of every kind of model, and then any that a model adds."""

    def __init__(self) -> None:
        kinds = [kind_named(kind).stages() for kind in KINDS]
        stages = [getattr(own, name) for own in kinds for name in own._fields]
        self.entries: list[entry] = [push_row, forecast_now, step, advance, _stamp, *stages]

    def number(self, code: entry) -> int:
        """An entry's place in the library's table."""
        if code not in self.entries:
            self.entries.append(code)
        return self.entries.index(code)

    @property
    def build(self) -> int:
        """A number that differs between libraries that cannot run each other's data."""
        functions: list[Any] = [own.function for own in self.entries]
        sources = [source_hash(Path(inspect.getfile(own))) for own in [*functions, api]]
        text = f"{PATH}{[own.__qualname__ for own in functions]}{sources}"
        return int.from_bytes(hashlib.sha256(text.encode()).digest()[:8], signed=True)


def find_linker() -> str:
    """A program that links shared libraries."""
    if linker := next(filter(None, map(shutil.which, _LINKERS)), None):
        return linker
    raise ConfigError(
        f"a C export needs a linker, and none of {', '.join(_LINKERS)} is on PATH: install binutils"
    )


def link(entries: Entries, level: Level) -> bytes:
    """The shared library. It needs libc and libm, and binds them as it loads, so that no push has to."""
    with tempfile.TemporaryDirectory() as folder:
        objects = {f"{name}.o": content for name, content in _objects(entries, level).items()}
        for name, content in objects.items():
            Path(folder, name).write_bytes(content.tobytes())
        options = [
            "-z",
            "defs",
            "-z",
            "now",
            "-z",
            "relro",
            "-z",
            "noexecstack",
            "-l:libm.so.6",
            "-l:libc.so.6",
        ]
        command = [find_linker(), "-shared", "-o", "library", *objects, *options]
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace")
        if done.returncode:
            raise ConfigError(f"{command[0]} could not link the library: {done.stderr.strip()}")
        return Path(folder, "library").read_bytes()


def _objects(entries: Entries, level: Level) -> dict[str, Any]:
    """Each object file's bytes. They take seconds to make, so they are kept beside Numba's own."""
    cpu = cpu_target.target_context.codegen().magic_tuple()[1]
    key = entries.build, source_hash(Path(__file__)), numba.__version__, cpu, sorted(level.features)
    path = cache_folder() / f"c-{hashlib.sha256(repr(key).encode()).hexdigest()[:20]}.safetensors"
    with suppress(TickcastError, OSError):
        return load_tensors(path, "library")[1]
    made = {"entries": _entries_object(entries, cpu, level), "api": _api_object(entries, level)}
    objects = {name: np.frombuffer(content, np.uint8) for name, content in made.items()}
    with suppress(TickcastError, OSError):
        save_tensors(path, "library", {}, objects)
    return objects


def _entries_object(entries: Entries, cpu: str, level: Level) -> bytes:
    """The entries as Numba optimized them, with no further pass."""
    results = [_result(own) for own in entries.entries]
    glue, names = _new_module(), [result.fndesc.llvm_func_name for result in results]
    functions = [cgutils.get_or_insert_function(glue, ir.FunctionType(_I32, []), name) for name in names]
    _define(glue, loader.ENTRIES, [function.ptrtoint(_I64) for function in functions])
    module = _joined(glue, results, {loader.ENTRIES.name: llvm.Visibility.hidden})
    unused = set(llvm.get_host_cpu_features()) - level.features - BASELINE
    features = [*(f"-{name}" for name in sorted(unused)), *(f"+{name}" for name in sorted(level.features))]
    machine, passes = _machine(cpu, features), llvm.create_new_module_pass_manager()
    passes.add_global_dead_code_eliminate_pass()  # of Python's wrappers
    passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options()))
    return machine.emit_object(module)


def _result(code: entry) -> Any:
    code.native  # noqa: B018
    (result,) = code.dispatcher.overloads.values()
    return result


@global_compiler_lock
def _api_object(entries: Entries, level: Level) -> bytes:
    glue, context = _new_module(), cpu_target.target_context
    results = [_wrap(glue, name, function) for name, function in FUNCTIONS.items()]
    texts = [
        (code, context.insert_const_string(glue, text).ptrtoint(_I64)) for code, text in codes.CODES.values()
    ]
    _define(glue, api.TEXTS, [len(texts), *(word for pair in texts for word in pair)])
    _define(glue, api.FAULT, [0], constant=False)
    _define(glue, loader.BUILD, [entries.build])
    _define(glue, loader.NEEDS, [len(level.bits), *(word for bit in level.bits for word in bit)])
    _define(glue, loader.LOADED, [0] * loader.LOADED_WORDS, constant=False)
    module, machine = (
        _joined(glue, results, dict.fromkeys(FUNCTIONS, llvm.Visibility.default)),
        _machine("x86-64"),
    )
    builder = llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(speed_level=2))
    builder.getModulePassManager().run(module, builder)
    llvm.initialize_native_asmparser()  # for CPUID
    return machine.emit_object(module)


def _wrap(module: ir.Module, name: str, function: Any) -> Any:
    """Compile one of the header's functions, with C's calling convention. An exception is an overflow."""
    context, hints = cpu_target.target_context, get_type_hints(function.py_func, include_extras=True)
    *arguments, result = map(numba_type, get_type_hints(function.py_func).values())
    function.compile(result(*arguments))
    compiled = function.overloads[tuple(arguments)]

    def c_type(hint: Any, kind: Any) -> Any:
        return (
            _I32
            if hint == api.CInt
            else ir.VoidType()
            if kind == types.void
            else context.get_value_type(kind)
        )

    *given, returned = map(c_type, hints.values(), [*arguments, result], strict=True)
    wrapper = ir.Function(module, ir.FunctionType(returned, given), name)
    builder = ir.IRBuilder(wrapper.append_basic_block())
    values = [builder.sext(value, _I64) if value.type == _I32 else value for value in wrapper.args]
    callee = context.declare_function(module, compiled.fndesc)
    status, value = context.call_conv.call_function(builder, callee, result, arguments, values)
    if result == types.void:
        builder.ret_void()
    elif returned == _I32:
        builder.ret(builder.select(status.is_error, _I32(codes.OVERFLOW), builder.trunc(value, _I32)))
    else:
        builder.ret(builder.select(status.is_error, returned(None), value))
    return compiled


def _new_module() -> ir.Module:
    return cpu_target.target_context.create_module("tickcast")


def _define(module: ir.Module, symbol: Symbol, words: Sequence[Any], *, constant: bool = True) -> None:
    variable = ir.GlobalVariable(module, ir.ArrayType(_I64, len(words)), symbol.name)
    variable.initializer, variable.storage_class = variable.value_type(list(words)), symbol.storage
    variable.global_constant, variable.align = constant, 8


def _joined(glue: ir.Module, results: Iterable[Any], exported: dict[str, Any]) -> Any:
    """`glue` with the functions that it names. No other name is seen outside, so libraries never clash."""
    module = llvm.parse_assembly(str(glue))
    for result in results:
        module.link_in(result.library._get_module_for_linking(), preserve=True)
    for value in (*module.functions, *module.global_variables):
        if value.name in exported:
            value.visibility = exported[value.name]
        elif not value.is_declaration and not value.name.startswith("llvm."):
            value.linkage = llvm.Linkage.internal
    module.verify()
    return module


def _machine(cpu: str, features: Sequence[str] = ()) -> Any:
    target = llvm.Target.from_triple(llvm.get_process_triple())
    return target.create_target_machine(cpu, ",".join(features), opt=3, reloc="pic", codemodel="small")
