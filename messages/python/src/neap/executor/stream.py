"""A command inside a running task, with its input and output as requests to admin."""

import asyncio
import uuid
from collections.abc import Mapping
from typing import Any

from ..client import Client

#: A write begins with small pieces. They double while the node answers quickly, and halve when it is slow. So a slow
#: link is never given a request that it cannot carry before that is repeated.
_SMALLEST_PIECE = 16 << 10
_LARGEST_PIECE = 256 << 10
_QUICK_SECONDS = 0.2
_SLOW_SECONDS = 0.6


class RemoteCommand:
    """Each request names an offset, so it can be repeated. One write and one read may run side by side."""

    def __init__(self, client: Client, job: int, index: int, attempt: int) -> None:
        self._client = client
        self._address = {"attempt": {"job": job, "index": index, "number": attempt}, "exec": str(uuid.uuid4())}
        self._written = 0
        self._piece_bytes = _SMALLEST_PIECE
        self._read = {"stdout": 0, "stderr": 0}
        #: `{code, signal, note}`, once the command has ended and all its output has been read.
        self.exit: Mapping[str, Any] | None = None

    async def start(self, command: list[str]) -> None:
        await self._ask({"start": {"command": command, "input": "pipe"}})

    async def write_from(self, unsent: bytearray) -> None:
        """Sends the buffer until it is empty, or the command takes no more input. Others may add to it meanwhile."""
        clock = asyncio.get_running_loop().time
        while unsent:
            piece = bytes(unsent[: self._piece_bytes])
            began = clock()
            reply = await self._ask({"write": {"offset": self._written, "bytes": piece}})
            if reply["is_input_closed"]:
                unsent.clear()
                return
            del unsent[: reply["written"] - self._written]
            self._written = reply["written"]
            if clock() - began > _SLOW_SECONDS:
                self._piece_bytes = max(_SMALLEST_PIECE, self._piece_bytes // 2)
            elif clock() - began < _QUICK_SECONDS and len(piece) == self._piece_bytes:
                self._piece_bytes = min(_LARGEST_PIECE, self._piece_bytes * 2)

    async def end_input(self) -> None:
        await self._ask({"write": {"offset": self._written, "bytes": b"", "is_last": True}})

    async def read(self) -> tuple[bytes, bytes]:
        """The next bytes of stdout and of stderr. After a second without any, both are empty."""
        reply = await self._ask({"read": {"from": self._read}})
        self.exit = reply["exit"]
        output = reply["output"]
        for stream, chunk in output.items():
            if chunk["bytes"]:
                self._read[stream] = chunk["next"]
        return output["stdout"]["bytes"], output["stderr"]["bytes"]

    async def hang_up(self) -> None:
        """Until this, an ended command counts against the node's limit for one user."""
        await self._ask("hang_up")

    async def _ask(self, action: object) -> Any:
        return await self._client.request("stream", {**self._address, "action": action})
