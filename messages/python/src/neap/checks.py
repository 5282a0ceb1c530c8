"""Checking a message against its type, and filling in what a size leaves out."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin, get_type_hints, is_typeddict

from .wire import MIB, OPEN_MEM, Refused

_DEFAULT_CPU_MILLIS = 1000
_DEFAULT_MEM_BYTES = 256 * MIB
#: The only numbers that may be negative.
_SIGNED_KEYS = ("priority",)


@contextmanager
def checked(value: Mapping[str, Any], kind: type) -> Iterator[None]:
    """Refuses unknown keys. If the message then cannot be sent or read, this names the key that has the wrong type.

    Types are not checked beforehand, because services take more than the hints say, such as a number for a name.
    """
    _check_keys(value, kind)
    try:
        yield
    except (Refused, TypeError, OverflowError) as error:
        if isinstance(error, Refused) and error.code != "invalid":
            raise
        if problem := _wrong_type(value, kind, ""):
            raise Refused("invalid", f"{problem} ({error})") from None
        raise


def whole_size(size: Any) -> Any:
    """As on the command line, CPU defaults to one, and memory to a range from 256 MiB with an open top."""
    if not isinstance(size, Mapping):
        return size
    whole = dict(size)
    if "cpu_millis" not in whole:
        whole["cpu_millis"] = _at_most(_DEFAULT_CPU_MILLIS, whole.get("max_cpu_millis"))
    if "mem_bytes" not in whole:
        whole["mem_bytes"] = _at_most(_DEFAULT_MEM_BYTES, whole.setdefault("max_mem_bytes", OPEN_MEM))
    return whole


def with_whole_size(ask: Mapping[str, Any]) -> Mapping[str, Any]:
    return {**ask, "size": whole_size(ask["size"])} if "size" in ask else ask


def _at_most(default: int, maximum: object) -> int:
    return min(default, maximum) if isinstance(maximum, int) else default


def _check_keys(value: Mapping[str, Any], kind: type) -> None:
    """Services ignore keys that they do not know, so a misspelt one would be lost without a word."""
    hints = get_type_hints(kind)
    for key, item in value.items():
        if key not in hints:
            raise Refused("invalid", f"{kind.__name__} has no key {key!r}: choose from {', '.join(hints)}")
        if is_typeddict(hints[key]) and isinstance(item, Mapping):
            _check_keys(item, hints[key])


def _wrong_type(value: object, hint: Any, path: str) -> str | None:
    """Describes the first part of `value` that does not have the type `hint`. `path` names the value."""
    if get_origin(hint) in (Union, UnionType):
        if value is None and NoneType in get_args(hint):
            return None
        problems = [_wrong_type(value, choice, path) for choice in get_args(hint) if choice is not NoneType]
        return None if None in problems else problems[0]
    if wanted := _wanted_instead(value, hint, path):
        return f"{path} is {value!r:.80}, and must be {wanted}"

    parts: list[tuple[object, Any, str]] = []
    if isinstance(value, Mapping) and is_typeddict(hint):
        hints = get_type_hints(hint)
        parts = [(item, hints[key], f"{path}.{key}" if path else key) for key, item in value.items()]
    elif isinstance(value, Mapping) and get_origin(hint) is dict:
        parts = [(item, get_args(hint)[1], f"{path}[{key!r}]") for key, item in value.items()]
    elif isinstance(value, list | tuple) and get_origin(hint) is list:
        parts = [(item, get_args(hint)[0], f"{path}[{index}]") for index, item in enumerate(value)]
    for part in parts:
        if problem := _wrong_type(*part):
            return problem
    return None


def _wanted_instead(value: object, hint: Any, path: str) -> str | None:
    """What `value` should be, if it is not that. The items of a list or a dictionary are not looked at."""
    if get_origin(hint) is Literal:
        return None if value in get_args(hint) else f"one of {', '.join(map(repr, get_args(hint)))}"
    if is_typeddict(hint) or get_origin(hint) is dict:
        return None if isinstance(value, Mapping) else "a dict"
    if get_origin(hint) is list:
        return None if isinstance(value, list | tuple) else "a list"
    if hint is int:
        if not isinstance(value, int) or isinstance(value, bool):
            return "an int"
        return None if value >= 0 or path in _SIGNED_KEYS else "0 or more"
    if hint is float:
        return None if isinstance(value, int | float) else "a number"
    if hint in (str, bool):
        return None if isinstance(value, hint) else f"a {hint.__name__}"
    return None
