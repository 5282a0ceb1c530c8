"""Jobs, admin commands and events."""

import asyncio
import uuid
import warnings
from collections.abc import AsyncIterator, Callable, Iterable, Mapping
from typing import Any, Literal, Self, Unpack, cast, overload

from . import words
from .access import Access
from .checks import checked, whole_size, with_whole_size
from .options import Command, JobOptions
from .submission import Submission
from .types import (
    Event,
    Job,
    JobRef,
    JobSpec,
    JobStatus,
    Node,
    NodeSettings,
    Queue,
    QueueSettings,
    Size,
    SizeChange,
    Task,
)
from .wire import Connection, JobWarning, Refused

#: The longest that admin holds a request that waits.
WAIT_MS = 1000
#: More would fill a fast link better. On a slow one they would queue until each is late, and is sent again.
_UPLOADS_IN_FLIGHT = 4


def _request_id() -> dict[str, str]:
    """A fresh id for a command. However often the command is sent with this id, it takes effect once."""
    return {"request": str(uuid.uuid4())}


def _warn(message: str) -> None:
    warnings.warn(message, JobWarning, stacklevel=3)


class Client:
    """Every method raises `Refused` if the cluster says no. For a deadline, use `asyncio.timeout`."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._is_local = False

    @classmethod
    async def connect(cls, access: Access | None = None, *, patience: float = 600) -> Self:
        """While the cluster is out of reach, a request is repeated for `patience` seconds."""
        client = cls(await Connection.open(access or Access.from_env(), patience))
        client._is_local = access is None and Access.is_env_local()
        return client

    async def close(self) -> None:
        await self._connection.nats.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def request(self, verb: str, body: Mapping[str, object]) -> Any:
        """Sends any of admin's messages, and returns the reply."""
        return await self._connection.request(verb, body)

    @overload
    async def submit(self, job: JobSpec) -> int: ...

    @overload
    async def submit(self, job: Command, **options: Unpack[JobOptions]) -> int: ...

    async def submit(self, job: Any, **options: Any) -> int:
        """Submits a job and returns its id.

        A list is a command. It is submitted as `neap submit` does, with options that are named as the flags are.
        A dict is the message itself. Unlike the command line, that passes on neither your folder nor PATH.
        """
        if not isinstance(job, Mapping):
            return await self.send(await asyncio.to_thread(Submission, job, options))
        if options:
            raise TypeError("options go with a command that is a list, and not with a job that is a dict")
        with checked(job, JobSpec):
            return int((await self.request("submit", {**_request_id(), **with_whole_size(job)}))["id"])

    async def send(self, submission: Submission, *, warn: Callable[[str], None] = _warn) -> int:
        """Looks up what a submission names, uploads its inputs, and submits it. Returns the job's id."""
        if self._is_local:
            submission.check_folders()
        if submission.profile is not None:
            profiles = await self.profiles()
            if submission.profile not in profiles:
                problem = f"there is no profile named {submission.profile}: `neap profiles` lists them"
                raise Refused("not_found", problem)
            submission.size_from(profiles[submission.profile])
        options = dict(submission.options)
        for dependency, jobs in submission.dependencies.items():
            if jobs:
                options[dependency] = [(await self.job(job))["id"] for job in jobs]
        await self._upload(submission)

        body = {**_request_id(), **submission.job, **submission.ask, "after": options.pop("after", [])}
        # A job with an outside master has no command. Its tasks come from that master's asks.
        if body.get("master") == "outside":
            body["command"] = []
        # An admin of 0.1.0 would drop the options in silence, so they go under a verb that it refuses.
        if options:
            submitted = await self.request("submit_v2", {**body, "options": options})
        else:
            submitted = await self.request("submit", body)
        for warning in submitted["warnings"]:
            warn(f"job {submitted['id']}: {warning}")
        return int(submitted["id"])

    async def _upload(self, submission: Submission) -> None:
        uploads = submission.uploads()

        async def upload_some() -> None:
            for verb, body in uploads:
                await self.request(verb, body)

        try:
            async with asyncio.TaskGroup() as group:
                for _ in range(_UPLOADS_IN_FLIGHT):
                    group.create_task(upload_some())
        except ExceptionGroup as errors:
            raise errors.exceptions[0] from None

    async def job(self, job: JobRef) -> Job:
        return cast(Job, await self.request("wait", {"job": job}))

    async def wait(self, job: JobRef) -> Job:
        """Returns the job once it has ended, however it did."""
        view = await self.job(job)
        while view["ended"] is None:
            view = await self.request("wait", {"job": view["id"], "wait_ms": WAIT_MS})
        return view

    async def jobs(self, *, finished: bool = False, name: str | None = None) -> list[Job]:
        """The unfinished jobs, or with `finished` all. `name` is a pattern, like that of `neap ps --name`."""
        if name is None:
            return await self._connection.pages("jobs", {"all": finished}, "jobs")
        states = [] if finished else ["pending", "running"]
        return await self._connection.pages("find_jobs", {"filter": {"name": name, "states": states}}, "jobs")

    async def tasks(self, job: JobRef) -> list[Task]:
        return await self._connection.pages("status", {"job": (await self.job(job))["id"]}, "tasks")

    async def status(self, job: JobRef) -> JobStatus:
        """The job, with all its tasks under "tasks"."""
        view = await self.job(job)
        return {**view, "tasks": await self.tasks(view["id"])}

    async def output(
        self,
        job: JobRef,
        index: int | None = None,
        stream: Literal["stdout", "stderr"] = "stdout",
        *,
        warn: Callable[[str], None] = _warn,
    ) -> str:
        """What one task has printed so far, or all tasks in the order of their indices. It warns of dropped output."""
        job = (await self.job(job))["id"]
        indices = [task["index"] for task in await self.tasks(job) if task["attempt"]] if index is None else [index]
        texts = []
        for task in indices:
            kept, written = await self._read_log(job, task, stream)
            if written > len(kept):
                problem = f"the node has dropped {written - len(kept)} bytes of the {stream} of task {job}/{task}"
                warn(f"{problem}: the option {stream} writes a whole file")
            texts.append(kept.decode(errors="replace"))
        return "".join(texts)

    async def logs(self, job: JobRef, index: int = 0, stream: Literal["stdout", "stderr"] = "stdout") -> bytes:
        """What the task's node has kept of its latest attempt so far."""
        kept, _ = await self._read_log(job, index, stream)
        return kept

    async def _read_log(self, job: JobRef, index: int, stream: str) -> tuple[bytes, int]:
        """Also returns how many bytes the task had written by the end of those."""
        if stream not in ("stdout", "stderr"):
            raise ValueError(f"{stream!r} is not a stream: choose stdout or stderr")
        output = bytearray()
        offsets = {"stdout": 0, "stderr": 0}
        goal: int | None = None
        while goal is None or offsets[stream] < goal:
            chunks = await self.request("logs", {"job": job, "index": index, "from": offsets})
            chunk = chunks[stream]
            output += chunk["bytes"]
            # The other stream is skipped to its end, so that its bytes are not sent.
            offsets = {name: chunks[name]["end"] for name in offsets}
            offsets[stream] = chunk["next"]
            # Reading stops at the first end that was seen, or a task that keeps writing would be read for ever.
            if goal is None or chunk["end"] < goal:
                goal = chunk["end"]
        return bytes(output), offsets[stream]

    async def cancel(self, job: JobRef, tasks: str | Iterable[int] | None = None) -> int:
        """Cancels a job, or some of its tasks, and returns how many tasks had not finished."""
        indices = None if tasks is None else words.indices(tasks)
        return int((await self.request("cancel", {**_request_id(), "job": job, "tasks": indices}))["tasks"])

    async def retry(self, job: JobRef) -> int:
        """Runs the failed tasks again, and returns how many they are."""
        return int((await self.request("retry", {**_request_id(), "job": job}))["tasks"])

    async def resize(self, job: JobRef, size: SizeChange, index: int | None = None) -> None:
        """Returns once the size is in force, for one task or for all."""
        body = {**_request_id(), "job": job, "index": index, "size": size, "wait_ms": WAIT_MS}
        with checked(size, SizeChange):
            while (await self.request("resize", body))["unapplied"]:
                pass

    async def nodes(self) -> list[Node]:
        return await self._connection.pages("nodes", {}, "nodes")

    async def set_node(self, node: str, settings: NodeSettings, *, grace: str | None = None) -> None:
        """Changes a node's settings. With a grace, like "30s", tasks that no longer fit are preempted after it."""
        with checked(settings, NodeSettings):
            await self.request("set_node", {**_request_id(), "node": node, "set": settings, "grace": grace})

    async def drain(self, node: str, *, grace: str = "never") -> Node:
        return cast(Node, await self.request("drain", {**_request_id(), "node": node, "grace": grace}))

    async def resume(self, node: str) -> Node:
        return cast(Node, await self.request("resume", {**_request_id(), "node": node}))

    async def queues(self) -> list[Queue]:
        return await self._connection.pages("queues", {}, "queues")

    async def set_queue(self, queue: str, settings: QueueSettings) -> Queue:
        with checked(settings, QueueSettings):
            return cast(Queue, await self.request("set_queue", {**_request_id(), "queue": queue, **settings}))

    async def remove_queue(self, queue: str) -> None:
        await self.request("remove_queue", {**_request_id(), "queue": queue})

    async def profiles(self) -> dict[str, Size]:
        return cast(dict[str, Size], (await self.request("profiles", {}))["profiles"])

    async def set_profile(self, profile: str, size: Size) -> None:
        with checked(size, Size):
            await self.request("set_profile", {**_request_id(), "profile": profile, "size": whole_size(size)})

    async def remove_profile(self, profile: str) -> None:
        await self.request("remove_profile", {**_request_id(), "profile": profile})

    async def events(
        self, *, after: int | None = None, job: JobRef | None = None, node: str | None = None
    ) -> AsyncIterator[Event]:
        """The stored events, and then each new one. With `after`, only the events that have a higher `seq`.

        If events were dropped before they could be read, this raises `Refused` with the code "missed".
        """
        query = {"job": job if job is None else (await self.job(job))["id"], "node": node, "wait_ms": WAIT_MS}
        first = 0 if after is None else after + 1
        while True:
            page = await self.request("events", {**query, "from": first})
            if page["missed"] and first:
                raise Refused("missed", f"{page['missed']} events from {first} on are no longer kept")
            for event in page["events"]:
                yield event
            first = page["next"]
