"""Typed values as JSON and back: the one codec for messages, journals and manifests.

A NamedTuple is an object of its fields, with "type" added where a union needs it. Bytes are
Latin-1 text. Whatever does not fit the declared type raises Garbled, and nothing else does.
"""

from __future__ import annotations

import json
import sys
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any, Generic, Literal, NamedTuple, TypeVar, Union, get_args, get_origin

from unixmr.host.errors import Garbled

T = TypeVar("T")
Json = Any


class _Converter(NamedTuple):
    write: Callable[[Any], Json]
    read: Callable[[Json], Any]


class Codec(Generic[T]):
    def __init__(self, kind: Any) -> None:
        self._kind = kind

    def warm_up(self) -> None:
        """Does now what the first use of each type would, so that forked processes inherit it."""
        for member in get_args(self._kind):
            _converter(member)

    def to_json(self, value: T) -> Json:
        return _converter(self._kind).write(value)

    def from_json(self, data: Json) -> T:
        try:
            value: T = _converter(self._kind).read(data)
        except (ValueError, TypeError) as error:
            raise Garbled(str(error)) from None
        return value

    def dumps(self, value: T) -> bytes:
        return json.dumps(self.to_json(value), separators=(",", ":")).encode()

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
def _converter(kind: Any) -> _Converter:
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
        return _record(kind)
    if origin is Literal:
        return _Converter(_as_it_is, lambda data: arguments[arguments.index(data)])
    if origin in (dict, Mapping):
        write, read = _converter(arguments[1])
        return _Converter(
            lambda items: {key: write(value) for key, value in items.items()},
            lambda data: {key: read(value) for key, value in _expect(data, dict).items()},
        )
    if origin in (list, frozenset) or (origin is tuple and arguments[1:] == (...,)):
        write, read = _converter(arguments[0])
        return _Converter(
            lambda items: list(map(write, items)),
            lambda data: origin(map(read, _expect(data, list))),
        )
    return _union(arguments)


def _record(kind: Any) -> _Converter:
    """Fields that the type lacks are passed over, so that stored data outlives them."""
    fields = {
        name: _converter(annotated_type(annotation, kind.__module__))
        for name, annotation in kind.__annotations__.items()
    }
    writers = [(name, field.write) for name, field in fields.items()]

    def read(data: Json) -> Any:
        present = _expect(data, dict).keys() & fields.keys()
        return kind(**{name: fields[name].read(data[name]) for name in present})

    return _Converter(lambda value: {n: write(v) for (n, write), v in zip(writers, value)}, read)


def _union(members: tuple[Any, ...]) -> _Converter:
    others = tuple(member for member in members if member is not type(None))
    if others != members:
        write, read = _converter(others[0]) if len(others) == 1 else _union(others)
        return _Converter(
            lambda value: None if value is None else write(value),
            lambda data: None if data is None else read(data),
        )
    by_name = {member.__name__: member for member in members}

    def read_member(data: Json) -> Any:
        if (name := _expect(data, dict).get("type")) not in by_name:
            raise ValueError(f"{str(name)[:60]!r} is no known type here")
        return _converter(by_name[name]).read(data)

    return _Converter(
        lambda value: {"type": type(value).__name__, **_converter(value.__class__).write(value)},
        read_member,
    )
