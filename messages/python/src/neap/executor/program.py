"""The program that runs in a worker's task, and the frames in which it talks to the caller.

The caller sends this file's text to the worker, so it may import only the standard library and cloudpickle.

It runs as two processes. The *runner* makes the calls, one at a time. The *supervisor* holds the calls that wait, and
passes results and output on. So it can still answer while a call holds the GIL, and it sees how the runner dies.
"""

import io
import os
import pickle
import select
import signal
import struct
import sys
import time
import traceback
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from enum import IntEnum
from typing import Any, NamedTuple, NoReturn

import cloudpickle

#: The largest pickle of a function, of a call's arguments, or of a result.
PICKLE_BYTES = 256 << 20
#: The frames begin after this. What comes before it was printed by Python's start-up files.
READY = b"\0neap worker ready\0"
#: A call that has waited in a worker for this many seconds is given back, for another worker to take.
GIVE_BACK_AFTER = 0.2

_HEADER = struct.Struct("!BQdQ")
#: This is all that a pipe holds by default, so one read empties it.
_READ_BYTES = 64 << 10
#: The runner's output is left unread while this much waits for the caller.
_UNSENT_BYTES = 1 << 20


class Kind(IntEnum):
    #: To the worker: the function of the calls that follow, and the arguments of one call.
    FUNCTION = 1
    CALL = 2
    #: To the caller: how a call has ended, or that it has not begun.
    RESULT = 3
    EXCEPTION = 4
    GIVEN_BACK = 5
    #: To the caller: what the runner has printed.
    STDOUT = 6
    STDERR = 7
    #: To the caller, as the last frame. The body of `DIED` is the runner's exit code, or its signal with a minus.
    DIED = 8
    TIMED_OUT = 9


class Frame(NamedTuple):
    kind: int
    call: int = 0
    #: How long the call took.
    seconds: float = 0
    body: bytes = b""

    def append_to(self, buffer: bytearray) -> None:
        buffer += _HEADER.pack(self.kind, self.call, self.seconds, len(self.body))
        buffer += self.body


def take_frames(buffer: bytearray) -> Iterator[Frame]:
    """Removes each whole frame from the start of the buffer."""
    while len(buffer) >= _HEADER.size:
        kind, call, seconds, length = _HEADER.unpack_from(buffer)
        end = _HEADER.size + length
        if len(buffer) < end:
            return
        with memoryview(buffer) as view:
            body = bytes(view[_HEADER.size : end])
        del buffer[:end]
        yield Frame(kind, call, seconds, body)


def check_size(pickled: bytes, what: str) -> None:
    if len(pickled) > PICKLE_BYTES:
        size = f"{len(pickled)} bytes as a pickle, and the limit is {PICKLE_BYTES >> 20} MiB"
        raise ValueError(f"{what} would take {size}: pass large data in a file")


class _Answer:
    """Makes one call, and pickles what comes of it."""

    def __init__(self) -> None:
        #: The caller's ids for the classes that it has sent by value, by their ids here.
        self._class_ids: dict[int, int] = {}
        self._classes: list[type] = []

    def make(self, function: bytes, arguments: bytes) -> tuple[Kind, bytes]:
        try:
            # The function is unpickled for each call, so that no call sees what another has done to its closure.
            target = self._load(function)
            args, kwargs = self._load(arguments)
        except BaseException as error:
            error.add_note("The worker could not unpickle the call. It needs the same modules as the caller.")
            return Kind.EXCEPTION, self._describe(error)
        try:
            result = target(*args, **kwargs)
        except BaseException as error:
            return Kind.EXCEPTION, self._describe(error)
        try:
            pickled = self._dump(result)
            check_size(pickled, "the result")
        except BaseException as error:
            error.add_note("The call has returned, but its result cannot be sent back.")
            return Kind.EXCEPTION, self._describe(error)
        return Kind.RESULT, pickled

    def _load(self, pickled: bytes) -> Any:
        unpickler = pickle.Unpickler(io.BytesIO(pickled))
        value = unpickler.load()
        for callers_id, sent_class in unpickler.load().items():
            self._class_ids[id(sent_class)] = callers_id
            self._classes.append(sent_class)
        return value

    def _dump(self, value: object) -> bytes:
        """The caller's classes go back as ids. By value, cloudpickle would overwrite their methods with copies."""
        if not self._class_ids:
            return bytes(cloudpickle.dumps(value))
        class_ids = self._class_ids

        class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
            def persistent_id(self, part: object) -> int | None:
                return class_ids.get(id(part))

        file = io.BytesIO()
        Pickler(file).dump(value)
        return file.getvalue()

    def _describe(self, error: BaseException) -> bytes:
        """The exception as text, as a pickle, and as a pickle of its parts. Either pickle may be missing."""
        frames = error.__traceback__.tb_next if error.__traceback__ else None
        report = traceback.TracebackException(type(error), error, frames)
        message = None
        with suppress(Exception):
            message = str(error)
        pickles: list[bytes | None] = []
        for form in [error, (type(error), error.args, vars(error))]:
            try:
                pickled = self._dump(form)
                check_size(pickled, "the exception")
                pickles.append(pickled)
            except Exception:
                pickles.append(None)
        return pickle.dumps(("".join(report.format()), type(error).__qualname__, message, *pickles))


def _run_calls(calls: int, answers: int) -> NoReturn:
    """The runner's whole life."""
    pid = os.getpid()
    function = b""
    received = bytearray()
    try:
        while chunk := os.read(calls, _READ_BYTES):
            received += chunk
            for frame in take_frames(received):
                if frame.kind == Kind.FUNCTION:
                    function = frame.body
                    continue
                kind, body = _Answer().make(function, frame.body)
                for stream in (sys.stdout, sys.stderr):
                    with suppress(Exception):
                        stream.flush()
                # A function that forks returns twice.
                if os.getpid() != pid:
                    os._exit(0)
                unsent = bytearray()
                Frame(kind, frame.call, body=body).append_to(unsent)
                del frame, body
                while unsent:
                    del unsent[: os.write(answers, unsent)]
    except BaseException:
        traceback.print_exc()
        os._exit(1)
    os._exit(0)


class _Waiting(NamedTuple):
    frame: Frame
    function: bytes
    since: float


class _Supervisor:
    def __init__(self, time_limit: float | None) -> None:
        self._time_limit = time_limit
        self._from_caller = bytearray()
        self._to_caller = bytearray(READY)
        self._from_runner = bytearray()
        self._to_runner = bytearray()
        self._waiting: deque[_Waiting] = deque()
        self._latest_function = b""
        self._runners_function = b""
        #: When the runner was given its call, if it has one.
        self._began: float | None = None
        self._fork_runner()

    def _fork_runner(self) -> None:
        calls, self._calls = os.pipe()
        self._answers, answers = os.pipe()
        stdout, runners_stdout = os.pipe()
        stderr, runners_stderr = os.pipe()
        self._outputs = {stdout: Kind.STDOUT, stderr: Kind.STDERR}
        own_ends = [self._calls, self._answers, stdout, stderr]
        self._runner = os.fork()
        if self._runner == 0:
            nothing = os.open(os.devnull, os.O_RDONLY)
            for standard, descriptor in enumerate([nothing, runners_stdout, runners_stderr]):
                os.dup2(descriptor, standard)
            for descriptor in [*own_ends, nothing, runners_stdout, runners_stderr]:
                os.close(descriptor)
            for stream in (sys.stdout, sys.stderr):
                assert isinstance(stream, io.TextIOWrapper)
                stream.reconfigure(encoding="utf-8", errors="backslashreplace")
                # Whole lines are written, so that those of several workers do not cut into each other.
                stream.reconfigure(line_buffering=True, write_through=False)
            _run_calls(calls, answers)
        for descriptor in [calls, answers, runners_stdout, runners_stderr]:
            os.close(descriptor)

        # The runner's children may keep its pipes open, so only SIGCHLD tells of its death.
        self._signals, wake_up = os.pipe()
        for descriptor in [*own_ends, sys.stdout.fileno(), self._signals, wake_up]:
            os.set_blocking(descriptor, False)
        signal.set_wakeup_fd(wake_up)
        signal.signal(signal.SIGCHLD, lambda *_: None)

    def run(self) -> NoReturn:
        has_signal = True
        while True:
            self._flush()
            if has_signal:
                self._end_if_runner_died()
            self._watch_the_time()
            # A call begins only once the result before it is in the pipe, which outlives this task. So after a death
            # the caller knows that the first call without a result is the one that ran.
            if self._began is None and self._waiting and not self._to_caller:
                self._begin(self._waiting.popleft())
            self._flush()

            readable = self._select()
            has_signal = self._signals in readable and bool(_read(self._signals))
            if sys.stdin.fileno() in readable:
                self._read_calls()
            if self._answers in readable:
                self._read_answer()
            elif any(output in readable for output in self._outputs):
                self._read_output()

    def _select(self) -> list[int]:
        reads = [sys.stdin.fileno(), self._signals]
        if self._answers >= 0:
            reads.append(self._answers)
        if len(self._to_caller) < _UNSENT_BYTES:
            reads += self._outputs
        writes = []
        if self._to_caller:
            writes.append(sys.stdout.fileno())
        if self._to_runner:
            writes.append(self._calls)
        deadlines = []
        if self._began is not None and self._waiting:
            deadlines.append(self._waiting[0].since + GIVE_BACK_AFTER)
        if self._began is not None and self._time_limit is not None:
            deadlines.append(self._began + self._time_limit)
        timeout = max(0, min(deadlines) - time.monotonic()) if deadlines else None
        return select.select(reads, writes, [], timeout)[0]

    def _flush(self) -> None:
        for descriptor, unsent in [(sys.stdout.fileno(), self._to_caller), (self._calls, self._to_runner)]:
            try:
                if unsent:
                    del unsent[: os.write(descriptor, unsent)]
            except BlockingIOError:
                pass
            except BrokenPipeError:
                unsent.clear()

    def _read_calls(self) -> None:
        chunk = os.read(sys.stdin.fileno(), _READ_BYTES)
        if not chunk:
            os.kill(self._runner, signal.SIGKILL)
            os.waitpid(self._runner, 0)
            os._exit(0)
        self._from_caller += chunk
        for frame in take_frames(self._from_caller):
            if frame.kind == Kind.FUNCTION:
                self._latest_function = frame.body
            else:
                self._waiting.append(_Waiting(frame, self._latest_function, time.monotonic()))

    def _begin(self, call: _Waiting) -> None:
        if call.function is not self._runners_function:
            Frame(Kind.FUNCTION, body=call.function).append_to(self._to_runner)
            self._runners_function = call.function
        call.frame.append_to(self._to_runner)
        self._began = time.monotonic()

    def _read_answer(self) -> None:
        chunk = _read(self._answers)
        if chunk == b"":
            self._answers = -1
        self._from_runner += chunk or b""
        for frame in take_frames(self._from_runner):
            assert self._began is not None
            # What the call has printed goes before its result.
            self._read_output()
            frame._replace(seconds=time.monotonic() - self._began).append_to(self._to_caller)
            self._began = None

    def _read_output(self) -> None:
        for descriptor, kind in list(self._outputs.items()):
            chunk = _read(descriptor)
            if chunk:
                Frame(kind, body=chunk).append_to(self._to_caller)
            elif chunk is not None:
                del self._outputs[descriptor]

    def _watch_the_time(self) -> None:
        if self._began is None:
            return
        now = time.monotonic()
        if self._waiting and now >= self._waiting[0].since + GIVE_BACK_AFTER:
            for call in self._waiting:
                Frame(Kind.GIVEN_BACK, call.frame.call).append_to(self._to_caller)
            self._waiting.clear()
        if self._time_limit is not None and now >= self._began + self._time_limit:
            os.kill(self._runner, signal.SIGKILL)
            self._end(Frame(Kind.TIMED_OUT))

    def _end_if_runner_died(self) -> None:
        pid, status = os.waitpid(self._runner, os.WNOHANG)
        if pid:
            if self._answers >= 0:
                self._read_answer()
            self._end(Frame(Kind.DIED, body=str(os.waitstatus_to_exitcode(status)).encode()))

    def _end(self, last: Frame) -> NoReturn:
        self._read_output()
        last.append_to(self._to_caller)
        self._to_runner.clear()
        while self._to_caller:
            select.select([], [sys.stdout.fileno()], [])
            self._flush()
        os._exit(1)


def _read(descriptor: int) -> bytes | None:
    """None means that the pipe is empty, and no bytes that it has ended."""
    try:
        return os.read(descriptor, _READ_BYTES)
    except BlockingIOError:
        return None


def main(version: tuple[int, int], path: list[str], time_limit: float | None) -> NoReturn:
    """`version` is that of the caller's Python, and `path` goes before this Python's own `sys.path`."""
    if sys.version_info[:2] != version:
        own = "{}.{}".format(*sys.version_info)
        sys.exit("{} is Python {}, and the caller's is {}.{}".format(sys.executable, own, *version))
    sys.path[:] = dict.fromkeys(path + sys.path)
    sys.stdout.flush()
    _Supervisor(time_limit).run()
