"""The caller's side of one worker, which is one attempt of one of the pool's tasks."""

import asyncio
import codecs
import inspect
import os
import pickle
import sys
from collections.abc import Callable
from contextlib import suppress
from enum import Enum, auto
from pathlib import Path

from ..client import Client
from ..types import Event
from ..wire import Refused
from . import deaths, program
from .calls import Call, Delivery
from .pace import Pace
from .program import Frame, Kind
from .stream import RemoteCommand

#: The task's first process only keeps its room. It is Python, so that neap passes over a node that lacks that.
_PLACEHOLDER = "import signal as s; s.pthread_sigmask(s.SIG_BLOCK, [s.SIGUSR1]); s.sigwait([s.SIGUSR1])"
#: Reads the text of `program` and the arguments of its `main`.
_BOOTSTRAP = (
    "import pickle, sys; text, settings = pickle.load(sys.stdin.buffer); "
    "names = {'__name__': 'neap_worker'}; exec(compile(text, '<neap worker>', 'exec'), names); names['main'](*settings)"
)

#: The most that is sent ahead to a worker that has a call already.
_AHEAD_BYTES = 1 << 20
#: Seconds. A node gives a launch as long.
_START_WITHIN = 300
_SIGNAL_AGAIN_AFTER = 2
_HANG_UP_WITHIN = 2
#: This much of the end of what a worker prints before it is ready is kept, to explain a failure.
_START_OUTPUT_BYTES = 2000


class State(Enum):
    STARTING = auto()
    READY = auto()
    #: It takes no more calls, and ends when it has none.
    LEAVING = auto()
    #: Its process has ended. Its task may not have yet.
    GONE = auto()


class Launch:
    """How each worker is started. All are started alike, even if the caller changes its folder or `sys.path` later."""

    def __init__(self, python: str, *, is_shipped: bool, time_limit: float | None) -> None:
        """`is_shipped` says that a worker runs among shipped files. `time_limit` is for each call, in seconds."""
        self.python = python
        self.placeholder = [python, "-I", "-S", "-c", _PLACEHOLDER]
        settings = (sys.version_info[:2], _import_path(python, is_shipped), time_limit)
        #: The first input of a worker, which `_BOOTSTRAP` reads.
        self.greeting = pickle.dumps((inspect.getsource(program), settings))


def _import_path(python: str, is_shipped: bool) -> list[str]:
    path = [os.path.abspath(entry) for entry in sys.path if isinstance(entry, str)]
    if python != sys.executable:
        # Another interpreter has its own standard library and packages.
        prefixes = [sys.prefix, sys.base_prefix]
        path = [entry for entry in path if not any(Path(entry).is_relative_to(prefix) for prefix in prefixes)]
    if is_shipped:
        # The shipped files are in the worker's current folder.
        path.insert(0, "")
    return path


class Worker:
    def __init__(self, client: Client, started: Event, launch: Launch, delivery: Delivery) -> None:
        assert started["index"] is not None
        self.job = started["job"]
        self.index = started["index"]
        self.attempt = started["attempt"]
        self.name = f"worker {self.job}/{self.index} on {started['node']}"
        self.state = State.STARTING
        self.was_ready = False
        #: The calls that it has been sent and has not answered, in the order in which it makes them.
        self.calls: dict[int, Call] = {}
        self.pace = Pace()
        self.ready_at = 0.0
        self.idle_since = 0.0
        #: Why its task has ended.
        self.task_reason: asyncio.Future[str] = asyncio.get_running_loop().create_future()
        #: Why it did not become ready.
        self.start_problem = ""

        self._client = client
        self._command = RemoteCommand(client, self.job, self.index, self.attempt)
        self._launch = launch
        self._delivery = delivery
        self._unsent = bytearray(launch.greeting)
        self._has_news = asyncio.Event()
        self._function = b""
        self._has_answered = False
        self._argument_bytes = 0
        self._status: int | None = None
        self._has_timed_out = False
        decoder = codecs.getincrementaldecoder("utf-8")
        self._decoders = {Kind.STDOUT: decoder("replace"), Kind.STDERR: decoder("replace")}

    @property
    def is_read_to_end(self) -> bool:
        """If so, every result that it has sent is here, and only the first of its calls can have begun."""
        return self._command.exit is not None

    def has_room_for(self, call: Call) -> bool:
        if self.state != State.READY:
            return False
        if not self.calls:
            return True
        if len(self.calls) >= self.pace.window:
            return False
        size = len(call.arguments.content)
        if call.function.content is not self._function:
            size += len(call.function.content) + len(self._unsent)
        return self._argument_bytes + size <= _AHEAD_BYTES

    def send(self, call: Call) -> None:
        if not self.calls:
            self.pace.note_first_call(asyncio.get_running_loop().time())
        if call.function.content is not self._function:
            self._function = call.function.content
            Frame(Kind.FUNCTION, body=self._function).append_to(self._unsent)
        Frame(Kind.CALL, call.id, body=call.arguments.content).append_to(self._unsent)
        self.calls[call.id] = call
        self._argument_bytes += len(call.arguments.content)
        self._has_news.set()

    def leave(self) -> None:
        if self.state in (State.STARTING, State.READY):
            self.state = State.LEAVING
            self._has_news.set()

    async def serve(self, on_progress: Callable[[list[Call]], None]) -> deaths.Death:
        """Returns once the task has ended. `on_progress` hears of new room, and gets the calls that were given back."""
        try:
            async with asyncio.TaskGroup() as group:
                async with asyncio.timeout(_START_WITHIN):
                    await self._command.start([self._launch.python, "-P", "-c", _BOOTSTRAP])
                    writing = group.create_task(self._write())
                    received = await self._read_until_ready()
                if self.was_ready:
                    await self._read_frames(received, on_progress)
                writing.cancel()
        except* Refused as refusals:
            self.start_problem = str(refusals.exceptions[0])
        except* TimeoutError:
            self.start_problem = f"it was not ready after {_START_WITHIN} s"
        has_left = self.state == State.LEAVING and not self.calls
        self.state = State.GONE
        await self.hang_up()

        # Only the task's end tells an eviction or a lack of memory from another SIGKILL. A worker that has left in
        # good order ends as a success, so that its kind learns from its peak.
        await self._end_task("SIGUSR1" if has_left else "SIGKILL")
        status = self._status
        if status is None and (exit := self._command.exit):
            status = -exit["signal"] if exit["signal"] else exit["code"]
        reason = self.task_reason.result()
        return deaths.explain(reason, status, has_timed_out=self._has_timed_out, was_first_call=not self._has_answered)

    async def hang_up(self) -> None:
        with suppress(Refused, TimeoutError):
            await asyncio.wait_for(self._command.hang_up(), _HANG_UP_WITHIN)

    async def _end_task(self, signal: str) -> None:
        while not self.task_reason.done():
            with suppress(Refused):
                await self._client.request("signal", {"job": self.job, "tasks": str(self.index), "signal": signal})
            await asyncio.wait([self.task_reason], timeout=_SIGNAL_AGAIN_AFTER)

    async def _write(self) -> None:
        while True:
            self._has_news.clear()
            await self._command.write_from(self._unsent)
            if self.state == State.LEAVING and not self.calls:
                await self._command.end_input()
                return
            await self._has_news.wait()

    async def _read_until_ready(self) -> bytearray:
        """Returns what has come after the sign that the worker is ready."""
        printed = b""
        errors = b""
        while self._command.exit is None:
            stdout, stderr = await self._command.read()
            printed = printed[-_START_OUTPUT_BYTES:] + stdout
            errors = (errors + stderr)[-_START_OUTPUT_BYTES:]
            if program.READY in printed:
                self.was_ready = True
                self.ready_at = asyncio.get_running_loop().time()
                self.idle_since = self.ready_at
                if self.state == State.STARTING:
                    self.state = State.READY
                return bytearray(printed.partition(program.READY)[2])
        self.start_problem = self._command.exit["note"] or errors.decode(errors="replace").strip()
        return bytearray()

    async def _read_frames(self, received: bytearray, on_progress: Callable[[list[Call]], None]) -> None:
        loop = asyncio.get_running_loop()
        while True:
            given_back: list[Call] = []
            has_printed = False
            for frame in program.take_frames(received):
                self._take(frame, given_back)
                has_printed |= frame.kind in self._decoders
                del frame
            on_progress(given_back)
            if has_printed:
                # A worker that prints faster than the caller's terminal takes it has to wait.
                printed = asyncio.Event()
                self._delivery.put(_set_from_thread, loop, printed)
                await printed.wait()
            if self._command.exit is not None:
                return
            stdout, stderr = await self._command.read()
            received += stdout
            if stderr:
                self._delivery.print("stderr", stderr.decode(errors="replace"))

    def _take(self, frame: Frame, given_back: list[Call]) -> None:
        match Kind(frame.kind):
            case Kind.RESULT:
                self._delivery.put(self._answered(frame).return_result, frame.body)
            case Kind.EXCEPTION:
                self._delivery.put(self._answered(frame).raise_exception, frame.body, self.name)
            case Kind.GIVEN_BACK:
                given_back.append(self._remove(frame.call))
                self.pace.note_given_back()
            case Kind.STDOUT | Kind.STDERR as kind:
                self._delivery.print(kind.name.lower(), self._decoders[kind].decode(frame.body))
            case Kind.DIED:
                self._status = int(frame.body)
                self.state = State.GONE
            case Kind.TIMED_OUT:
                self._has_timed_out = True
                self.state = State.GONE

    def _answered(self, frame: Frame) -> Call:
        self._has_answered = True
        self.pace.note_answer(frame.seconds, asyncio.get_running_loop().time())
        return self._remove(frame.call)

    def _remove(self, call_id: int) -> Call:
        call = self.calls.pop(call_id)
        self._argument_bytes -= len(call.arguments.content)
        if not self.calls:
            self.idle_since = asyncio.get_running_loop().time()
            self._has_news.set()
        return call


def _set_from_thread(loop: asyncio.AbstractEventLoop, event: asyncio.Event) -> None:
    """The loop is closed if the pool has been stopped meanwhile."""
    with suppress(RuntimeError):
        loop.call_soon_threadsafe(event.set)
