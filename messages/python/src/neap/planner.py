"""For writing a planner: the program that chooses nodes for the tasks of a queue."""

import asyncio
import uuid
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, Self

from nats.aio.subscription import Subscription

from .access import Access
from .client import WAIT_MS
from .types import Class, Node, WaitingTask
from .wire import ANSWER_WITHIN, Connection, decode, encode, token


class Planner:
    """The scheduler checks every proposal, so a planner's mistake costs only that proposal."""

    def __init__(self, connection: Connection, answers: Subscription) -> None:
        self._connection = connection
        self._answers = answers
        self._revision = 0

    @classmethod
    async def connect(cls, name: str, access: Access | None = None) -> Self:
        """Connects as the planner `name`. `neap queue set QUEUE --planner NAME` gives that planner a queue."""
        access = replace(access or Access.from_env(), role="planner", name=name)
        connection = await Connection.open(access, patience=float("inf"))
        answers = await connection.nats.subscribe(f"{connection.prefix}.scheduler.*.planner.answer.{token(name)}")
        return cls(connection, answers)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._connection.nats.close()

    async def waiting(self, queue: str) -> list[WaitingTask]:
        """The first few waiting tasks of each job, oldest job first, once anything may have changed."""
        changed = await self._connection.request("asks", {"queue": queue, "after": self._revision, "wait_ms": WAIT_MS})
        self._revision = changed["revision"]
        tasks: list[WaitingTask] = changed["tasks"]
        if changed["next"] is not None:
            tasks += await self._connection.pages("asks", {"queue": queue, "from": changed["next"]}, "tasks")
        return tasks

    async def nodes(self) -> list[Node]:
        return await self._connection.pages("nodes", {}, "nodes")

    async def propose(
        self, placements: Sequence[tuple[WaitingTask, str]], *, as_class: Class = "guaranteed"
    ) -> dict[int, dict[str, Any]] | None:
        """Proposes a node for each of up to 500 tasks.

        Returns the reason for each that was rejected, by its position, or None if no answer came. Either way, what
        still waits is in the next `waiting`.
        """
        batch = str(uuid.uuid4())
        places = [{"kind": "place", **task, "node": node, "class": as_class} for task, node in placements]
        body = encode({"batch": batch, "proposals": places})
        await self._connection.nats.publish(self._connection.subject("scheduler", "propose"), body)
        with suppress(TimeoutError):
            async with asyncio.timeout(ANSWER_WITHIN):
                while True:
                    answer = decode((await self._answers.next_msg(None)).data)
                    # An answer to an earlier batch may arrive late.
                    if answer["batch"] == batch:
                        return {rejected["proposal"]: rejected["reason"] for rejected in answer["rejected"]}
        return None
