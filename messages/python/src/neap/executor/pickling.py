"""The caller's side of pickling: functions and arguments go out, and results and exceptions come back."""

import io
import linecache
import marshal
import pickle
import pkgutil
import re
import sys
from contextlib import suppress
from types import CodeType
from typing import Any, NamedTuple

import cloudpickle

from .program import check_size

#: In later versions the bytes depend on reference counts, so one function would not always give the same pickle.
_MARSHAL_VERSION = 2
#: The functions of these modules are methods of one hidden generator of random numbers.
_RANDOM_MODULES = ("random", "numpy.random")
_FRAME_WITHOUT_SOURCE = re.compile(r'^  File "(.+)", line (\d+), in .+\n(?!    )', re.MULTILINE)


class RemoteError(Exception):
    """Stands for an exception that could not be pickled. It has that exception's type and message as its text."""


class RemoteTraceback(Exception):
    """The `__cause__` of a call's exception. Its text is the traceback in the worker."""


class Pickled(NamedTuple):
    content: bytes
    #: The classes that it holds by value, such as those of `__main__`, by their ids. Results refer to them by those.
    classes: dict[int, type]


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.classes: dict[int, type] = {}
        self._generator_names = _hidden_generators()

    def reducer_override(self, value: object) -> Any:
        # cloudpickle would drop the name of the code's file, which a traceback needs.
        if isinstance(value, CodeType):
            return marshal.loads, (marshal.dumps(value, _MARSHAL_VERSION),)
        # A call uses the worker's own generator. With a copy of the caller's, all calls would draw the same numbers.
        if name := self._generator_names.get(id(value)):
            return pkgutil.resolve_name, (name,)
        reduced = super().reducer_override(value)
        if reduced is not NotImplemented and isinstance(value, type):
            self.classes[id(value)] = value
        return reduced


def _hidden_generators() -> dict[int, str]:
    """The names by which a worker finds its own generators, by the ids of this process's."""
    names = {}
    for module in _RANDOM_MODULES:
        with suppress(KeyError, AttributeError):
            names[id(sys.modules[module].random.__self__)] = f"{module}:random.__self__"
    return names


class _Unpickler(pickle.Unpickler):
    def __init__(self, content: bytes, classes: dict[int, type]) -> None:
        super().__init__(io.BytesIO(content))
        self._classes = classes

    def persistent_load(self, class_id: int) -> type:
        return self._classes[class_id]


def dump(value: object, what: str) -> Pickled:
    """`what` names the value in an error."""
    file = io.BytesIO()
    pickler = _Pickler(file)
    try:
        pickler.dump(value)
    except Exception as error:
        error.add_note(f"The call was not sent, because {what} cannot be pickled.")
        raise
    pickler.dump(dict(pickler.classes))
    content = file.getvalue()
    check_size(content, what)
    return Pickled(content, pickler.classes)


def load(content: bytes, classes: dict[int, type]) -> Any:
    return _Unpickler(content, classes).load()


def load_exception(content: bytes, classes: dict[int, type], worker: str) -> BaseException:
    report, type_name, message, whole, parts = pickle.loads(content)
    error = _rebuild(whole, parts, message, classes)
    if error is None:
        error = RemoteError(f"{type_name}: {message}")
    report = _FRAME_WITHOUT_SOURCE.sub(_with_source, report)
    # A frozen dataclass refuses a plain assignment.
    object.__setattr__(error, "__cause__", RemoteTraceback(f"in {worker}\n{report.rstrip()}"))
    return error


def _with_source(frame: re.Match[str]) -> str:
    """Only the caller has the lines of a notebook's cell, or of a script that is not on the node."""
    line = linecache.getline(frame[1], int(frame[2])).strip()
    return f"{frame[0]}    {line}\n" if line else frame[0]


def _rebuild(
    whole: bytes | None, parts: bytes | None, message: str | None, classes: dict[int, type]
) -> BaseException | None:
    """Unpickling passes `args` to `__init__`, which fails or garbles the message if that takes other arguments."""
    unpickled = None
    with suppress(Exception):
        if whole and isinstance(loaded := load(whole, classes), BaseException):
            unpickled = loaded
            if str(unpickled) == message:
                return unpickled
    with suppress(Exception):
        if parts:
            kind, args, attributes = load(parts, classes)
            rebuilt: BaseException = kind.__new__(kind, *args)
            vars(rebuilt).update(attributes)
            if unpickled is None or str(rebuilt) == message:
                return rebuilt
    return unpickled
