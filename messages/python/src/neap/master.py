"""For writing a master: the program that decides which tasks a job has."""

import asyncio
import os
import uuid
from collections.abc import AsyncIterator, Iterable, Mapping
from contextlib import suppress
from typing import Any, Self

from .checks import checked, with_whole_size
from .client import Client
from .types import Ask, Event, JobSpec, SizeChange, Task
from .wire import Refused

#: A master shows that it is alive this many times in each master timeout, and at least this often, in seconds.
_KEEPALIVES_PER_TIMEOUT = 4
_LONGEST_KEEPALIVE_PAUSE = 15


class Master:
    """One instance of a job's master.

    It keeps the job alive as long as the event loop is not blocked. When its `async with` ends, the tasks go on
    running. Another instance must then attach within the job's master timeout.
    """

    def __init__(self, client: Client, job: int, attached: Mapping[str, Any], found: list[Task]) -> None:
        self.job = job
        #: The tasks that earlier instances asked for. The first events may repeat what these show.
        self.found = found
        self._client = client
        self._tenure = attached["tenure"]
        self._last_event: int = attached["events_from"] - 1
        #: The index that the next ask begins with.
        self.next_index = max((task["index"] for task in found), default=0) + 1
        timeout = attached["timeout_ms"] / 1000
        pause = min(timeout / _KEEPALIVES_PER_TIMEOUT, _LONGEST_KEEPALIVE_PAUSE)
        self._keepalive = asyncio.create_task(self._keep_alive(pause))

    @classmethod
    async def start(cls, client: Client, job: JobSpec | None = None) -> Self:
        """Submits a job without tasks, and attaches to it. `job` may give a name, a queue, retries and so on."""
        return await cls.attach(client, await client.submit({**(job or {}), "master": "outside"}))

    @classmethod
    async def attach(cls, client: Client, job: int | None = None) -> Self:
        """Takes a job over, and fences its old master. The default is the job that runs this program as `--master`."""
        if not job and "NEAP_JOB" not in os.environ:
            raise ValueError("this program is not part of a job: name one, or start it with `neap run --master`")
        job = job or int(os.environ["NEAP_JOB"])
        attached = await client.request("attach", {"job": job, "instance": str(uuid.uuid4())})
        # Task 0, if there is one, is the master itself.
        return cls(client, job, attached, [task for task in await client.tasks(job) if task["index"] > 0])

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        self._keepalive.cancel()

    async def ask(self, count: int, ask: Ask) -> range:
        """Adds `count` tasks, and returns their indices. The job's `retries` and `requeue` apply to them."""
        tasks = range(self.next_index, self.next_index + count)
        with checked(ask, Ask):
            self.next_index += len(tasks)
            if tasks:
                whole = {**with_whole_size(ask), "tasks": f"{tasks[0]}-{tasks[-1]}"}
                await self._order({"kind": "ask", "id": tasks[0], "ask": whole})
        return tasks

    async def release(self, tasks: Iterable[int]) -> None:
        """Cancels tasks, whether they wait or run."""
        await self._order({"kind": "release", "tasks": ",".join(map(str, tasks))})

    async def resize(self, index: int, size: SizeChange) -> None:
        """Returns once the request is stored. The event "task_resized" says when a running task has the size."""
        with checked(size, SizeChange):
            await self._order({"kind": "resize", "index": index, "size": size})

    async def promote(self, index: int) -> None:
        """Asks for an opportunistic task to become guaranteed, without a restart."""
        await self.resize(index, {"class": "guaranteed"})

    async def finish(self, *, succeeded: bool = True) -> None:
        """Ends the job, and cancels the tasks that are left."""
        await self._order({"kind": "finish", "succeeded": succeeded})

    async def events(self) -> AsyncIterator[Event]:
        """The job's events until it ends: "task_started" for a grant, "task_ended", "task_warned" and so on.

        Each call goes on where the last left off. Once another instance attaches, this raises `Refused` with the code
        "conflict".
        """
        async for event in self._client.events(after=self._last_event, job=self.job):
            if event["kind"] == "master_attached" and event["generation"] > self._tenure["generation"]:
                raise Refused("conflict", f"another instance has attached to job {self.job}")
            if event["kind"] == "job_ended":
                return
            self._last_event = event["seq"]
            yield event

    async def _order(self, *orders: Mapping[str, object]) -> None:
        await self._client.request("order", {"job": self.job, "tenure": self._tenure, "orders": orders})

    async def _keep_alive(self, pause: float) -> None:
        with suppress(Refused):
            while True:
                await self._order()
                await asyncio.sleep(pause)
