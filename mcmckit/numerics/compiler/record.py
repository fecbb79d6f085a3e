"""Records: Python objects whose fields and methods compiled code can use.

A record is declared like a dataclass. A kernel receives it as one pointer, and may read any field and
assign to the scalar ones. A method is called through an address stored in the record, so a sampler that
is compiled once against a base class runs every subclass. That is why a new model needs no compiler.

A field is an `int`, `float` or `bool`, an array annotated as in `arrays`, another record, or a
`list` of records. A name that starts with an underscore is an attribute for Python's use alone.
With `NUMBA_DISABLE_JIT=1` a record is an ordinary object.

Examples
--------
>>> class Counter(Record):
...     total: float = 0.0
...     @kernel
...     def add(self, amount: float) -> None:
...         self.total += amount
>>> counter = Counter()
>>> counter.add(2.0)
>>> float(counter.total)
2.0
"""

import functools
import typing
from collections.abc import Callable
from typing import Any, ClassVar, dataclass_transform

import numba
import numpy as np
from numba.core import types
from numba.core.dispatcher import Dispatcher

from mcmckit.numerics.compiler.record_type import RecordType, declare_method
from mcmckit.numerics.jit import JIT_ENABLED, Function, kernel

__all__ = ["Record", "kernel", "virtual", "zeros"]

SCALARS = {int: types.int64, float: types.float64, bool: types.boolean, type(None): types.none}


class Slot:
    """Where a field or a method's address lies in a record, in 8-byte words, and its Numba type."""

    def __init__(self, offset: int, kind: Any) -> None:
        self.offset, self.type = offset, kind
        self.is_record, self.is_float = isinstance(kind, RecordType), kind is types.float64
        self.is_list = isinstance(kind, types.Array) and isinstance(kind.dtype, RecordType)
        self.is_array = isinstance(kind, types.Array) and not self.is_list
        self.is_scalar = not (self.is_record or self.is_list or self.is_array)
        self._dtype = np.dtype(kind.dtype.name) if self.is_array else None

    def __repr__(self) -> str:
        return f"{self.offset}: {self.type}"

    def store(self, record: Any, name: str, value: Any) -> None:
        """Write a field's words, and keep alive whatever they point to."""
        if self.is_scalar:
            (record._floats if self.is_float else record._words)[self.offset] = value
        elif self.is_record:
            record._words[self.offset] = _address(value, self.type)
            record.__dict__[name] = value
        elif self.is_list:
            addresses = np.array([_address(item, self.type.dtype) for item in value], np.int64)
            self._point(record, addresses)
            record.__dict__.update({name: list(value), f"_{name}_addresses": addresses})
        else:
            array = np.ascontiguousarray(value, self._dtype)
            if array.ndim != self.type.ndim:
                raise TypeError(f"{type(record).__name__}.{name} needs {self.type.ndim} axes, not {array.ndim}.")
            self._point(record, array)
            record.__dict__[name] = array

    def _point(self, record: Any, array: Any) -> None:
        for place, word in enumerate((array.ctypes.data, *array.shape), self.offset):
            record._words[place] = word


def _address(record: Any, kind: RecordType) -> int:
    if not isinstance(record, kind.cls):
        raise TypeError(f"Expected a {kind.cls.__name__}, not a {type(record).__name__}.")
    return record._address


def virtual(method: Function) -> Function:
    """Declare a method that each subclass supplies as a `@kernel` with the same annotations."""
    method.is_virtual = True  # type: ignore[attr-defined]
    return method


def zeros(names: str, *shape: int) -> dict[str, Any]:
    """An array of zeros for each of some fields, whose names are separated by spaces."""
    return {name: np.zeros(shape) for name in names.split()}


def _numba_type(annotation: Any) -> Any:
    if annotation in SCALARS:
        return SCALARS[annotation]
    if annotation is np.random.Generator:
        return numba.typeof(np.random.default_rng(0))
    if typing.get_origin(annotation) is typing.Annotated:
        dtype, rank = annotation.__metadata__
        return types.Array(numba.from_dtype(np.dtype(dtype)), rank, "C")
    if typing.get_origin(annotation) is list:
        return types.Array(typing.get_args(annotation)[0]._numba_type_, 1, "C")
    return annotation._numba_type_


def _signature(method: Callable[..., Any]) -> Any:
    hints = typing.get_type_hints(getattr(method, "py_func", method), include_extras=True)
    return _numba_type(hints.pop("return"))(*map(_numba_type, hints.values()))


class _Method:
    """A kernel as Python sees it on a record: it checks its arguments first, which compiled callers need not."""

    def __init__(self, name: str, compiled: Any) -> None:
        self.name, self.compiled = name, compiled

    def __get__(self, record: Any, cls: Any = None) -> Any:
        if record is None:
            return self.compiled

        def call(*arguments: Any) -> Any:
            record.check_call(self.name, *arguments)
            return self.compiled(record, *arguments)

        return call


@functools.cache
def _method_address(cls: Any, name: str) -> int:
    owner = next(base for base in cls.__mro__ if name in vars(base))
    method, signature = getattr(owner, name), cls._methods[name].type
    if not isinstance(method, Dispatcher):
        raise TypeError(f"{cls.__name__} must define {name}() as a @kernel.")
    arguments = (owner._numba_type_, *signature.args)
    method.compile(signature.return_type(*arguments))
    result = method.overloads[arguments]
    return int(result.library.get_pointer_to_function(result.fndesc.llvm_func_name))


@functools.cache
def _blank(cls: Any) -> Any:
    """The words of a record whose fields are still to be written."""
    words = np.zeros(cls._length, np.int64)
    for name, slot in cls._methods.items() if JIT_ENABLED else []:
        words[slot.offset] = _method_address(cls, name)
    return words


@dataclass_transform(kw_only_default=True)
class Record:
    """The base of all records. Fields are given by keyword."""

    _fields: ClassVar[dict[str, Slot]] = {}
    _methods: ClassVar[dict[str, Slot]] = {}
    _defaults: ClassVar[dict[str, Any]] = {}
    _length: ClassVar[int] = 0
    _numba_type_: ClassVar[Any]
    if typing.TYPE_CHECKING:
        _words: ClassVar[Any]
        _floats: ClassVar[Any]

    def __init_subclass__(cls) -> None:
        # A subclass's layout extends its parent's, so a pointer to it is also a pointer to the parent.
        cls._fields, cls._methods, cls._defaults = dict(cls._fields), dict(cls._methods), dict(cls._defaults)
        for name, annotation in typing.get_type_hints(cls, include_extras=True).items():
            if name not in cls._fields and name[0] != "_" and typing.get_origin(annotation) is not ClassVar:
                kind = _numba_type(annotation)
                cls._fields[name] = Slot(cls._length, kind)
                cls._length += 1 + (kind.ndim if isinstance(kind, types.Array) else 0)
        for name, member in list(vars(cls).items()):
            if name in cls._fields:
                cls._defaults[name] = member
                delattr(cls, name)
            elif name not in cls._methods and (isinstance(member, Dispatcher) or hasattr(member, "is_virtual")):
                cls._methods[name] = Slot(cls._length, _signature(member))
                cls._length += 1
                declare_method(name)
            if name in cls._methods and not hasattr(member, "is_virtual"):
                setattr(cls, name, _Method(name, member))
        cls._numba_type_ = RecordType(cls)

    def __init__(self, **fields: Any) -> None:
        fields = self._defaults | fields
        if wrong := [name for name in fields.keys() ^ self._fields.keys() if name[0] != "_"]:
            raise TypeError(f"{type(self).__name__} has missing or unknown fields: {sorted(wrong)}.")
        words = _blank(typing.cast(Any, type(self))).copy()
        vars(self).update(_words=words, _floats=words.view(np.float64), _address=words.ctypes.data)
        for name, slot in self._fields.items():
            slot.store(self, name, fields.pop(name))
        vars(self).update(fields)

    def check_call(self, method: str, *arguments: Any) -> None:
        """Raise an error if Python is about to call a compiled method with arguments that it can't safely take."""

    if not typing.TYPE_CHECKING:

        def __setattr__(self, name: str, value: Any) -> None:
            if name in self._fields:
                self._fields[name].store(self, name, value)
            else:
                vars(self)[name] = value

        def __getattr__(self, name: str) -> Any:
            if name not in self._fields:
                raise AttributeError(f"{type(self).__name__} has no field {name!r}.")
            offset, kind = self._fields[name].offset, self._fields[name].type
            if kind is types.float64:
                return self._floats[offset]
            return (bool if kind is types.boolean else int)(self._words[offset])

    def __reduce__(self) -> Any:
        raise TypeError("A record holds addresses, so it can't be copied or pickled: build another.")
