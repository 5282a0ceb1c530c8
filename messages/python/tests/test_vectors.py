"""The Rust tests hold the same files against the Rust types."""

import types
import typing
from pathlib import Path

import pytest

from neap import types as messages
from neap import wire

VECTORS = sorted((Path(__file__).parents[2] / "vectors").glob("*.msgpack"))
# Each vector that holds a typed value: the way to it, its type, and the keys that the type leaves out, if few.
TYPED = {
    "submit": ([], messages.JobSpec, {"request"}),
    "orders": (["orders", 0, "ask"], messages.Ask, set()),
    "set_node": (["set"], messages.NodeSettings, set()),
    "set_queue": ([], messages.QueueSettings, {"request", "queue"}),
    "job": ([], messages.Job, set()),
    "task_page": (["tasks", 0], messages.Task, set()),
    "queue_page": (["queues", 0], messages.Queue, set()),
    "ask_page": (["tasks", 0], messages.WaitingTask, set()),
    "node_page": (["nodes", 0], messages.Node, None),
    "event_page": (["events", -1], messages.Event, None),
}


def conforms(value, kind):
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if typing.is_typeddict(kind):
        hints = typing.get_type_hints(kind)
        return kind.__required_keys__ <= value.keys() and all(
            conforms(value[k], hints[k]) for k in hints.keys() & value
        )
    if origin in (types.UnionType, typing.Union):
        return type(None) in arguments if value is None else any(conforms(value, option) for option in arguments)
    if origin is typing.Literal:
        return value in arguments
    if origin is dict:
        return all(conforms(key, arguments[0]) and conforms(item, arguments[1]) for key, item in value.items())
    if origin is list:
        return all(conforms(item, arguments[0]) for item in value)
    return kind is typing.Any or type(value) is kind or (kind, type(value)) == (float, int)


@pytest.mark.parametrize("path", VECTORS, ids=lambda path: path.stem)
def test_a_message_is_written_back_byte_for_byte(path):
    assert wire.encode(wire.decode(path.read_bytes())) == path.read_bytes()


@pytest.mark.parametrize("name", TYPED)
def test_the_types_describe_the_messages(name):
    keys, kind, others = TYPED[name]
    value = wire.decode(next(path for path in VECTORS if path.stem == name).read_bytes())
    for key in keys:
        value = value[key]
    assert conforms(value, kind)
    assert others is None or value.keys() - others == typing.get_type_hints(kind).keys()
