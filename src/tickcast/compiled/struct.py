"""Structs: named scalars and array pointers that reach compiled code as one address.

Numba's dispatch costs time per array argument, and its arrays are slow to compile. A struct avoids
both. Declare fields as annotations, build one in Python, and hand `.address` to an `entry`::

    class Totals(Struct):
        count: int
        values: F64

    @entry
    def add(totals: Totals, value: float) -> None:
        totals.values[totals.count] = value
        totals.count += 1

    add(Totals(count=0, values=np.zeros(8)).address, 1.5)

In compiled code an array field is a bare pointer: it has no length and no bounds check, and is indexed
flat. In Python it is the array itself, which the struct keeps alive. A field `list[SomeStruct]`, or a
list of arrays, is indexed in the same way. A field `Code` holds an `entry`, for `call_at`. A field of the
plain type `Struct` holds any struct, to be handed on. All but numbers may be None: test with `given`.
"""

from collections.abc import Iterable
from typing import Any, ClassVar, Self, get_args, get_origin, get_type_hints

import numpy as np
from llvmlite import ir
from numba import from_dtype, types
from numba.core import cgutils
from numba.core.imputils import lower_getattr_generic, lower_setattr_generic
from numba.core.typing.templates import AttributeTemplate, infer_getattr
from numba.extending import NativeValue, intrinsic, models, register_model, unbox
from numpy.typing import NDArray

F32 = NDArray[np.float32]
F64 = NDArray[np.float64]
I32 = NDArray[np.int32]
I64 = NDArray[np.int64]

_SLOT = 8  # bytes per field


class Code:
    """Machine code that compiled code can call through its address."""

    address: int


_SCALARS = {
    Code: types.int64,
    int: types.int64,
    float: types.float64,
    bool: types.boolean,
    type(None): types.void,
}
# Looked up whole, since what `NDArray` is made of differs between NumPy's releases.
_ARRAYS = {F32: np.dtype("f4"), F64: np.dtype("f8"), I32: np.dtype("i4"), I64: np.dtype("i8")}


class StructType(types.Type):
    """Numba's type for a pointer to a `Struct`."""

    def __init__(self, name: str, fields: dict[str, Any]) -> None:
        self.fields = fields
        super().__init__(f"Struct({name})")


def numba_type(annotation: Any) -> Any:
    """Numba's type for `int`, `float`, `bool`, `None`, an array alias, a struct class or a list of one."""
    if annotation in _SCALARS:
        return _SCALARS[annotation]
    if annotation in _ARRAYS:
        return types.CPointer(from_dtype(_ARRAYS[annotation]))
    if get_origin(annotation) is list:
        return types.CPointer(numba_type(get_args(annotation)[0]))
    return annotation.numba_type


def addresses(items: Iterable[Struct | NDArray[Any]]) -> I64:
    """What to pass to an `entry` for a list of structs or of arrays. The caller keeps them alive."""
    return np.array([x.address if isinstance(x, Struct) else x.ctypes.data for x in items], np.int64)


class Struct:
    """Base of all structs. Fields are `int`, `float`, an array alias such as `F32`, a struct or a list."""

    numba_type: ClassVar[StructType] = StructType("Struct", {})
    _fields: ClassVar[dict[str, tuple[int, Any]]]  # slot, and int, float, list, a dtype or a struct class
    _slots: I64
    address: int

    def __init_subclass__(cls) -> None:
        own = get_type_hints(Struct)
        hints = {name: hint for name, hint in get_type_hints(cls).items() if name not in own}
        cls._fields = {
            name: (slot, _ARRAYS.get(hint, get_origin(hint) or hint))
            for slot, (name, hint) in enumerate(hints.items())
        }
        fields = {name: numba_type(hint) for name, hint in hints.items()}
        cls.numba_type = StructType(f"{cls.__module__}.{cls.__qualname__}", fields)

    def __init__(self, **values: Any) -> None:
        if values.keys() != self._fields.keys():
            raise TypeError(f"{type(self).__name__} differs in {sorted(values.keys() ^ self._fields.keys())}")
        slots = np.zeros(len(values), np.int64)
        numbers = {int: slots.data, float: slots.view(np.float64).data}  # far quicker to index than arrays
        vars(self).update(_slots=slots, _numbers=numbers, address=slots.ctypes.data)
        for name, value in values.items():
            setattr(self, name, value)

    @classmethod
    def blank(cls, **values: Any) -> Self:
        """A struct with these fields. The others are 0, or None."""
        empty = {name: 0 if kind is int or kind is float else None for name, (_, kind) in cls._fields.items()}
        return cls(**empty | values)

    def __setattr__(self, name: str, value: Any) -> None:
        slot, kind = self._fields[name]
        if value is None and kind is not int and kind is not float:
            self._slots[slot], vars(self)[name] = 0, None
        elif isinstance(kind, np.dtype):
            if value.dtype != kind or not value.flags.c_contiguous:
                raise TypeError(f"{type(self).__name__}.{name} must be a contiguous {kind} array")
            self._slots[slot], vars(self)[name] = value.ctypes.data, value
        elif kind in (int, float):
            self._numbers[kind][slot] = kind(value)
        elif kind is list:
            table = vars(self)[f"_{name}_addresses"] = addresses(value)
            self._slots[slot], vars(self)[name] = table.ctypes.data, tuple(value)
        elif isinstance(value, kind):
            self._slots[slot], vars(self)[name] = value.address, value
        else:
            raise TypeError(f"{type(self).__name__}.{name} must be a {kind.__name__}")

    def __getattr__(self, name: str) -> Any:
        # Only scalars come here. Compiled code may have changed them, so read the memory.
        if name not in self._fields:
            raise AttributeError(name)
        slot, kind = self._fields[name]
        return self._numbers[kind][slot]

    def views(self) -> dict[str, NDArray[Any]]:
        """Each field with a number as an array that shares its memory."""
        numbers = {int: self._slots, float: self._slots.view(np.float64)}
        return {
            name: numbers[kind][slot, ...] if kind is int or kind is float else vars(self)[name]
            for name, (slot, kind) in self._fields.items()
        }

    def __reduce__(self) -> Any:
        raise TypeError(f"{type(self).__name__} holds addresses, so it cannot be copied or pickled")


@register_model(StructType)
class _StructModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: StructType) -> None:
        super().__init__(manager, kind, ir.IntType(8).as_pointer())


@infer_getattr
class _StructAttribute(AttributeTemplate):
    key = StructType

    def generic_resolve(self, kind: StructType, name: str) -> Any:
        return kind.fields.get(name)


def _field(context: Any, builder: Any, kind: StructType, struct: Any, name: str) -> Any:
    at = builder.gep(struct, [ir.IntType(64)(_SLOT * list(kind.fields).index(name))])
    return builder.bitcast(at, context.get_value_type(kind.fields[name]).as_pointer())


@lower_getattr_generic(StructType)
def _get(context: Any, builder: Any, kind: StructType, struct: Any, name: str) -> Any:
    return builder.load(_field(context, builder, kind, struct, name))


@lower_setattr_generic(StructType)
def _set(context: Any, builder: Any, signature: Any, args: Any, name: str) -> None:
    kind, given = signature.args
    value = context.cast(builder, args[1], given, kind.fields[name])
    builder.store(value, _field(context, builder, kind, args[0], name))


@unbox(StructType)
def _from_address(kind: Any, address: Any, c: Any) -> Any:
    pointer = c.builder.bitcast(c.pyapi.long_as_voidptr(address), c.context.get_value_type(kind))
    return NativeValue(pointer, is_error=c.pyapi.c_api_error())


@unbox(types.CPointer)
def _from_array(kind: Any, array: Any, c: Any) -> Any:
    builder, pointer = c.builder, c.context.get_value_type(kind)
    result = cgutils.alloca_once_value(builder, pointer(None))
    with builder.if_then(builder.icmp_unsigned("!=", array, c.pyapi.borrow_none())):
        # What NumPy's PyArray_DATA reads: the first field after the object's header.
        field = builder.gep(builder.bitcast(array, cgutils.voidptr_t), [cgutils.intp_t(object.__basicsize__)])
        builder.store(builder.load(builder.bitcast(field, pointer.as_pointer())), result)
    return NativeValue(builder.load(result))


@intrinsic
def given(_: Any, pointer: Any) -> Any:
    """In compiled code, whether an argument or a field holds an array or a struct, rather than None."""
    return types.boolean(pointer), lambda context, builder, _, args: cgutils.is_not_null(builder, args[0])


@intrinsic
def shifted(_: Any, pointer: Any, count: Any) -> Any:
    """In compiled code, the pointer `count` elements further on."""
    return pointer(pointer, types.intp), lambda context, builder, _, args: builder.gep(args[0], [args[1]])


@intrinsic
def null_like(_: Any, pointer: Any) -> Any:
    """In compiled code, None for an argument of this type."""
    return pointer(pointer), lambda context, builder, _, args: args[0].type(None)
