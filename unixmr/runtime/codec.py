"""Typed values as JSON and back: the one codec for messages, journals and manifests.

A NamedTuple is an object of its fields, with "type" added where a union needs it. Bytes are
Latin-1 text. Whatever does not fit the declared type raises Garbled, and nothing else does.

A terse codec writes a NamedTuple as a list, and a union's member as [name, list]. That is several
times as fast for tasks that name thousands of files, but both ends must have the same version.
"""

from __future__ import annotations

import json
import sys
from collections.abc import Callable, Mapping
from functools import cache
from itertools import compress
from typing import Any, Generic, Literal, NamedTuple, TypeVar, Union, get_args, get_origin

from unixmr.runtime.errors import Garbled

T = TypeVar("T")
Json = Any

_ENCODER = json.JSONEncoder(separators=(",", ":"), check_circular=False)


class _Converter(NamedTuple):
    write: Callable[[Any], Json]
    read: Callable[[Json], Any]


class Codec(Generic[T]):
    def __init__(self, kind: Any, is_terse: bool = False) -> None:
        self._kind, self._is_terse = kind, is_terse

    def warm_up(self) -> None:
        """Does now what the first use of each type would, so that forked processes inherit it."""
        for member in get_args(self._kind) or [self._kind]:
            _converter(member, self._is_terse)

    def to_json(self, value: T) -> Json:
        return _converter(self._kind, self._is_terse).write(value)

    def from_json(self, data: Json) -> T:
        try:
            value: T = _converter(self._kind, self._is_terse).read(data)
        except (ValueError, TypeError) as error:
            raise Garbled(str(error)) from None
        return value

    def dumps(self, value: T) -> bytes:
        return _ENCODER.encode(self.to_json(value)).encode()

    def loads(self, text: bytes) -> T:
        try:
            return self.from_json(json.loads(text))
        except ValueError as error:
            raise Garbled(str(error)) from None


def annotated_type(annotation: Any, module: str) -> Any:
    """The type that an annotation in that module means, also where Python 3.9 lacks its `|`."""
    source = getattr(annotation, "__forward_arg__", annotation)
    return _evaluated(source, module) if isinstance(source, str) else source


@cache
def _evaluated(source: str, module: str) -> Any:
    names = vars(sys.modules[module])
    if sys.version_info >= (3, 10) or "|" not in source:
        return eval(source, names)
    import ast

    class Unions(ast.NodeTransformer):
        def visit_BinOp(self, node: ast.BinOp) -> ast.expr:
            left, right = (ast.unparse(self.visit(side)) for side in (node.left, node.right))
            return ast.parse(f"Union[{left}, {right}]", mode="eval").body

    return eval(ast.unparse(Unions().visit(ast.parse(source))), {**names, "Union": Union})


def _expect(data: Json, *kinds: type) -> Any:
    if type(data) not in kinds:
        raise ValueError(f"expected {kinds[0].__name__}, received {str(data)[:60]!r}")
    return data


def _as_it_is(value: Any) -> Any:
    return value


@cache
def _converter(kind: Any, is_terse: bool) -> _Converter:
    origin, arguments = get_origin(kind), get_args(kind)
    if kind is Any:
        return _Converter(_as_it_is, _as_it_is)
    if kind is bytes:
        return _Converter(
            lambda b: b.decode("latin-1"), lambda s: _expect(s, str).encode("latin-1")
        )
    if kind is None or kind in (bool, int, float, str, type(None)):
        kinds = (float, int) if kind is float else (kind or type(None),)
        return _Converter(_as_it_is, lambda data: _expect(data, *kinds))
    if origin is None:
        return _terse_record(kind) if is_terse else _record(kind)
    if origin is Literal:
        return _Converter(_as_it_is, lambda data: arguments[arguments.index(data)])
    if origin in (dict, Mapping):
        write, read = _converter(arguments[1], is_terse)
        return _Converter(
            lambda items: {key: write(value) for key, value in items.items()},
            lambda data: {key: read(value) for key, value in _expect(data, dict).items()},
        )
    if origin in (list, frozenset) or (origin is tuple and arguments[1:] == (...,)):
        write, read = _converter(arguments[0], is_terse)
        is_json = is_terse and write is _as_it_is and origin is not frozenset
        return _Converter(
            _as_it_is if is_json else lambda items: list(map(write, items)),
            lambda data: origin(map(read, _expect(data, list))),
        )
    return _union(arguments, is_terse)


def _record(kind: Any) -> _Converter:
    """Ignores unknown fields, so that stored data stays readable after a field is removed."""
    fields = {
        name: _converter(annotated_type(annotation, kind.__module__), False)
        for name, annotation in kind.__annotations__.items()
    }
    writers = [(name, field.write) for name, field in fields.items()]

    def read(data: Json) -> Any:
        present = _expect(data, dict).keys() & fields.keys()
        return kind(**{name: fields[name].read(data[name]) for name in present})

    return _Converter(lambda value: {n: write(v) for (n, write), v in zip(writers, value)}, read)


def _terse_record(kind: Any) -> _Converter:
    """For speed, converts only fields that JSON has no type for, and omits trailing defaults."""
    kinds = [annotated_type(each, kind.__module__) for each in kind.__annotations__.values()]
    fields = list(enumerate(_converter(each, True) for each in kinds))
    is_plain = [each in (bool, int, str) for each in kinds]
    plain_kinds = list(compress(kinds, is_plain))
    writers = [(index, field.write) for index, field in fields if field.write is not _as_it_is]
    readers = [(index, field.read) for index, field in fields if not is_plain[index]]
    defaults = list(kind._field_defaults.values())
    required = len(kinds) - len(defaults)

    def converted(values: list[Any], steps: list[tuple[int, Callable[[Any], Any]]]) -> list[Any]:
        for index, convert in steps:
            if index >= len(values):
                break
            values[index] = convert(values[index])
        return values

    def write(record: Any) -> Json:
        values = list(record)
        for default in reversed(defaults):
            if type(values[-1]) is not type(default) or values[-1] != default:
                break
            values.pop()
        return converted(values, writers)

    def read(data: Json) -> Any:
        found = list(map(type, compress(_expect(data, list), is_plain)))
        if not required <= len(data) <= len(kinds) or found != plain_kinds[: len(found)]:
            raise ValueError(f"{str(data)[:60]!r} is no {kind.__name__}")
        return kind(*converted(list(data), readers))

    return _Converter(write if writers else _as_it_is, read)


def _union(members: tuple[Any, ...], is_terse: bool) -> _Converter:
    others = tuple(member for member in members if member is not type(None))
    if others != members:
        only = len(others) == 1
        write, read = _converter(others[0], is_terse) if only else _union(others, is_terse)
        return _Converter(
            write if write is _as_it_is else lambda value: None if value is None else write(value),
            lambda data: None if data is None else read(data),
        )
    by_name = {member.__name__: member for member in members}

    def write_member(value: Any) -> Json:
        name, fields = type(value).__name__, _converter(value.__class__, is_terse).write(value)
        return [name, fields] if is_terse else {"type": name, **fields}

    def read_member(data: Json) -> Any:
        name, fields = _expect(data, list) if is_terse else (_expect(data, dict).get("type"), data)
        if name not in by_name:
            raise ValueError(f"{str(name)[:60]!r} is no known type here")
        return _converter(by_name[name], is_terse).read(fields)

    return _Converter(write_member, read_member)
