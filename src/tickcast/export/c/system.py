"""What the library's Numba code takes from libc, the CPU and the linker. An address is a plain `int` here."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from tickcast.compiled.struct import numba_type

_I8, _I32, _I64 = (ir.IntType(bits) for bits in (8, 32, 64))
_WIDE, _INT = types.int64, types.int32  # pointers and sizes pass as 64-bit integers do
THREAD_LOCAL = "thread_local(initialexec)"  # needs no call into the dynamic loader


def _libc(name: str, result: Any, *arguments: Any) -> Any:
    """A C function that takes any integers, and gives an `int`. With no `result` it gives nothing of use."""

    @intrinsic
    def call(_: Any, *given: Any) -> Any:
        def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
            operands = zip(cgutils.unpack_tuple(builder, values[0]), given, arguments, strict=True)
            cast = [context.cast(builder, *operand) for operand in operands]
            returned = context.get_value_type(result) if result else ir.VoidType()
            kind = ir.FunctionType(returned, [value.type for value in cast])
            value = builder.call(cgutils.get_or_insert_function(builder.module, kind, name), cast)
            return context.cast(builder, value, result, _WIDE) if result else _I64(0)

        return _WIDE(types.StarArgTuple.from_types(given)), emit

    return call


malloc = _libc("malloc", _WIDE, _WIDE)
aligned_alloc = _libc("aligned_alloc", _WIDE, _WIDE, _WIDE)
free = _libc("free", None, _WIDE)
madvise = _libc("madvise", _INT, _WIDE, _WIDE, _INT)
memset = _libc("memset", _WIDE, _WIDE, _INT, _WIDE)
strlen = _libc("strlen", _WIDE, _WIDE)
strcmp = _libc("strcmp", _INT, _WIDE, _WIDE)
strcpy = _libc("strcpy", _WIDE, _WIDE, _WIDE)
fopen = _libc("fopen", _WIDE, _WIDE, _WIDE)
fread = _libc("fread", _WIDE, _WIDE, _WIDE, _WIDE, _WIDE)
fclose = _libc("fclose", _INT, _WIDE)
fileno = _libc("fileno", _INT, _WIDE)
statx = _libc("statx", _INT, _INT, _WIDE, _INT, _INT, _WIDE)
lock = _libc("pthread_mutex_lock", _INT, _WIDE)
unlock = _libc("pthread_mutex_unlock", _INT, _WIDE)


def pointer_to(annotation: Any) -> Any:
    """`cast(address)`: in compiled code, the struct or the array of this type at an address."""
    kind = numba_type(annotation)

    @intrinsic
    def cast(_: Any, address: Any) -> Any:
        def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
            return builder.inttoptr(values[0], context.get_value_type(kind))

        return kind(_WIDE), emit

    return cast


@intrinsic
def address_of(_: Any, pointer: Any) -> Any:
    """The address of a struct or an array."""
    return _WIDE(pointer), lambda context, builder, _, values: builder.ptrtoint(values[0], _I64)


@intrinsic
def byte_at(_: Any, address: Any) -> Any:
    """The unsigned byte at an address."""

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        return builder.zext(builder.load(builder.inttoptr(values[0], _I8.as_pointer())), _I64)

    return _WIDE(_WIDE), emit


class Symbol:
    """Words that the linker defines. In compiled code, `words()` gives them."""

    def __init__(self, name: str, storage: str = "") -> None:
        self.name, self.storage = f"tickcast.{name}", storage

        @intrinsic
        def words(_: Any) -> Any:
            def emit(context: Any, builder: Any, *_: Any) -> Any:
                if (variable := builder.module.globals.get(self.name)) is None:
                    variable = ir.GlobalVariable(builder.module, _I64, self.name)
                    variable.storage_class = storage
                return variable

            return types.CPointer(_WIDE)(), emit

        self.words = words


def constant(text: str) -> Any:
    """`address()`: in compiled code, the address of `text` as a C string."""

    @intrinsic
    def address(_: Any) -> Any:
        def emit(context: Any, builder: Any, *_: Any) -> Any:
            return builder.ptrtoint(context.insert_const_string(builder.module, text), _I64)

        return _WIDE(), emit

    return address


def scratch(count: int) -> Any:
    """`words()`: in compiled code, so many words on the stack, which last until the function returns."""

    @intrinsic
    def words(_: Any) -> Any:
        def emit(context: Any, builder: Any, *_: Any) -> Any:
            with builder.goto_entry_block():
                return builder.alloca(_I64, count)

        return types.CPointer(_WIDE)(), emit

    return words


def _instruction(builder: Any, text: str, outputs: list[str], inputs: dict[str, Any]) -> list[Any]:
    kind = ir.FunctionType(ir.LiteralStructType([_I32] * len(outputs)), [_I32] * len(inputs))
    constraints = ",".join([*(f"={{{name}}}" for name in outputs), *(f"{{{name}}}" for name in inputs)])
    given = [builder.trunc(value, _I32) for value in inputs.values()]
    result = builder.asm(kind, text, constraints, given, side_effect=True)
    return [builder.zext(builder.extract_value(result, k), _I64) for k in range(len(outputs))]


@intrinsic
def cpuid(_: Any, leaf: Any, subleaf: Any) -> Any:
    """EAX, EBX, ECX and EDX after CPUID."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        registers = _instruction(
            builder, "cpuid", ["ax", "bx", "cx", "dx"], {"ax": values[0], "cx": values[1]}
        )
        return context.make_tuple(builder, signature.return_type, registers)

    return types.UniTuple(_WIDE, 4)(_WIDE, _WIDE), emit


@intrinsic
def saved_registers(_: Any) -> Any:
    """The low half of XCR0. Only a CPU that reports OSXSAVE has the instruction."""
    return _WIDE(), lambda context, builder, *_: _instruction(
        builder, "xgetbv", ["ax", "dx"], {"cx": _I64(0)}
    )[0]
