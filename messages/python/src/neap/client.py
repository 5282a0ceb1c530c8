"""Jobs, admin commands and events."""

import uuid
from collections.abc import AsyncIterator, Mapping
from typing import Any, Literal, Self, cast

from .access import Access
from .checks import checked, whole_size, with_whole_size
from .types import Event, Job, JobRef, JobSpec, Node, NodeSettings, Queue, QueueSettings, Size, SizeChange, Task
from .wire import Connection, Refused

#: The longest that admin holds a request that waits.
WAIT_MS = 1000


def _request_id() -> dict[str, str]:
    """A fresh id for a command. However often the command is sent with this id, it takes effect once."""
    return {"request": str(uuid.uuid4())}


class Client:
    """Every method raises `Refused` if the cluster says no. For a deadline, use `asyncio.timeout`."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    @classmethod
    async def connect(cls, access: Access | None = None, *, patience: float = 600) -> Self:
        """While the cluster is out of reach, a request is repeated for `patience` seconds."""
        return cls(await Connection.open(access or Access.from_env(), patience))

    async def close(self) -> None:
        await self._connection.nats.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def request(self, verb: str, body: Mapping[str, object]) -> Any:
        """Sends any of admin's messages, and returns the reply."""
        return await self._connection.request(verb, body)

    async def submit(self, job: JobSpec) -> int:
        """Submits a job and returns its id. Unlike the command line, this passes on neither your folder nor PATH."""
        with checked(job, JobSpec):
            return int((await self.request("submit", {**_request_id(), **with_whole_size(job)}))["id"])

    async def job(self, job: JobRef) -> Job:
        return cast(Job, await self.request("wait", {"job": job}))

    async def wait(self, job: JobRef) -> Job:
        """Returns the job once it has ended, however it did."""
        view = await self.job(job)
        while view["ended"] is None:
            view = await self.request("wait", {"job": view["id"], "wait_ms": WAIT_MS})
        return view

    async def jobs(self, *, finished: bool = False) -> list[Job]:
        return await self._connection.pages("jobs", {"all": finished}, "jobs")

    async def tasks(self, job: JobRef) -> list[Task]:
        return await self._connection.pages("status", {"job": (await self.job(job))["id"]}, "tasks")

    async def logs(self, job: JobRef, index: int = 0, stream: Literal["stdout", "stderr"] = "stdout") -> bytes:
        """What the task's node has kept of its latest attempt so far."""
        output = b""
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
        return output

    async def cancel(self, job: JobRef, tasks: str | None = None) -> int:
        """Cancels a job, or some of its tasks, and returns how many tasks had not finished."""
        return int((await self.request("cancel", {**_request_id(), "job": job, "tasks": tasks}))["tasks"])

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
