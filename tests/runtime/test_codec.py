"""Every message survives the codec, and whatever is not one is an error in one place."""

import ast
import json
import typing
from collections import Counter

import pytest
from harness import ROOT

from unixmr.cli.master import main as master
from unixmr.plan.job import ClusterOptions, CommonOptions, ResultOptions
from unixmr.runtime import protocol as p
from unixmr.runtime.codec import _converter, annotated_type
from unixmr.runtime.errors import Garbled
from unixmr.runtime.graph import Plan
from unixmr.runtime.sources.framing import Framing
from unixmr.runtime.worker.requests import QUESTIONS, codec_of_answer


def example_of(kind, choice):
    """A value of that type, with each union's `choice`th member."""
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    plain = {int: 7, float: 0.5, str: "é\udcff", bytes: b"\0\xff\n", bool: True, typing.Any: [1]}
    if kind in plain or kind in (None, type(None)):
        return plain.get(kind)
    if origin is None:
        fields = (annotated_type(a, kind.__module__) for a in kind.__annotations__.values())
        return kind(*(example_of(field, choice) for field in fields))
    if origin is typing.Literal:
        return arguments[choice % len(arguments)]
    if origin is dict:
        return {"key": example_of(arguments[1], choice)}
    if origin in (list, tuple, frozenset):
        return origin([example_of(arguments[0], choice)])
    return example_of(arguments[choice % len(arguments)], choice)


@pytest.mark.parametrize("codec", [p.TO_WORKER, p.TO_MASTER, p.ON_STREAM, QUESTIONS])
def test_every_message_comes_back_as_it_went(codec):
    for kind in typing.get_args(codec._kind):
        for choice in range(5):
            message = example_of(kind, choice)
            assert repr(codec.loads(codec.dumps(message))) == repr(message)
            if codec is QUESTIONS:
                assert _converter(codec_of_answer(message)._kind, False)


@pytest.mark.parametrize(
    "data",
    [
        {"type": "Launch"},
        {"type": ["Stop"]},
        {"keep_runs": True},
        {"type": "Stop"},
        {"type": "Stop", "keep_runs": 1},
        {"type": "Release", "task": [0, 1]},
        {"type": "ShuffleUpdates", "items": [{"type": "Stop", "keep_runs": True}]},
        {"type": "AttemptEnded", "attempt": True},
        ["Launch", []],
        [["Stop"], [True]],
        ["Stop", []],
        ["Stop", [1]],
        ["Stop", [True, True]],
        ["Stop", [True], []],
        ["Release", [[0, "1"]]],
        ["ShuffleUpdates", [[["Stop", [True]]]]],
        [],
        None,
    ],
)
def test_what_is_no_message_is_garbled(data):
    for text in (json.dumps(data).encode(), b"\xff", b'{"type": "Stop", '):
        for codec in (p.TO_WORKER, p.TO_MASTER):
            with pytest.raises(Garbled):
                codec.loads(text)


def test_each_class_name_means_one_thing():
    trees = (ast.parse(path.read_text()) for path in ROOT.glob("unixmr/**/*.py"))
    names = Counter(
        node.name for tree in trees for node in tree.body if isinstance(node, ast.ClassDef)
    )
    assert [name for name, count in names.items() if count > 1] == []


def test_each_option_is_in_a_spec_or_goes_into_the_plan():
    in_specs = {
        name
        for spec in (Plan, ResultOptions, CommonOptions, ClusterOptions)
        for name in spec._fields
    }
    stages = {
        "mapper",
        "combiner",
        "reducer",
        "per_key",
        "reducers",
        "partition",
        "keys",
        "separator",
        "blanks",
        "with_filename",
    }
    others = {
        "files",
        "verbose",
        "quiet",
        "spark",
        "check",
        "version",
        *set(Framing._fields) - {"boundaries", "line_group"},
    }
    assert {option.name for option in master.params} - in_specs == stages | others
