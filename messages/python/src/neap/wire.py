"""Bytes and subjects: a connection that speaks as one sender."""

import asyncio
import math
import re
import ssl
from collections.abc import Mapping
from typing import Any, Self

import msgpack
import nats.errors
from nats.aio.client import Client as Nats

from .access import Access
from .nats_creds import login_options

MIB = 1 << 20
GIB = 1 << 30
#: As `max_cpu_millis` and `max_mem_bytes`, these leave the top of a range open.
OPEN_CPU = 1_000_000_000
OPEN_MEM = 1 << 48

MESSAGE_BYTES = 512 * 1024
#: The bytes in one page of lines, or in one piece of shipped files.
PAGE_BYTES = 128 * 1024
#: Seconds to wait for an answer. This is longer than admin ever holds a request.
ANSWER_WITHIN = 4.0
CONNECT_WITHIN = 8.0
#: Seconds between two tries of a request.
_RETRY_AFTER = 0.1
#: Seconds between two pings. A server that leaves two of them unanswered is given up.
_PING_EVERY = 1


class Refused(Exception):
    """The cluster said no. Programs read `code`, such as "not_found", "denied" or "unavailable"."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(message)
        self.code = code

    def __reduce__(self) -> tuple[type[Self], tuple[str, str]]:
        return type(self), (self.code, str(self))


class JobWarning(UserWarning):
    """What the `neap` command would print as a warning, such as that no node can run a job."""


def encode(value: object) -> bytes:
    return msgpack.packb(value)


def decode(body: bytes) -> Any:
    return msgpack.unpackb(body)


def token(name: str) -> str:
    """A name as one token of a subject."""
    if not re.fullmatch(r"[A-Za-z0-9_@][A-Za-z0-9_@.-]{0,63}", name):
        raise ValueError(f"{name!r} is not a name: use 1 to 64 ASCII letters, digits, '_', '-', '.' or '@'")
    return name.replace(".", "~")


class _Nats(Nats):
    async def _process_op_err(self, e: Exception) -> None:
        """Drops the socket of a silent server. nats-py would wait for it to close, which takes 30 s with TLS."""
        writer = getattr(self._transport, "_io_writer", None)
        if isinstance(e, nats.errors.StaleConnectionError) and writer is not None:
            writer.transport.abort()
        await super()._process_op_err(e)


class Connection:
    def __init__(self, access: Access, patience: float) -> None:
        self.nats = _Nats()
        self.patience = patience
        self.prefix = f"neap.{token(access.cluster)}"
        self.sender = f"{token(access.role)}.{token(access.name)}"
        #: The last error from the NATS server.
        self.complaint = ""
        #: A server that refuses a login closes the connection, and the reset may be the last error that is seen.
        self._was_login_refused = False
        #: When the server last denied a message on each subject. A denied request itself only times out.
        self._denied_at: dict[str, float] = {}

    @classmethod
    async def open(cls, access: Access, patience: float) -> Self:
        """Connects. Once open, the connection reconnects by itself, for as long as that takes."""
        if not access.url:
            raise ConnectionError("no NATS server is named: set NEAP_URL")
        self = cls(access, patience)

        async def note(error: Exception) -> None:
            self.complaint = str(error).lower()
            if "authorization violation" in self.complaint:
                self._was_login_refused = True
            if denied := re.search(r'permissions violation for (?:publish|subscription) to "([^"]+)"', self.complaint):
                self._denied_at[denied[1]] = asyncio.get_running_loop().time()

        connecting = self.nats.connect(
            [url.strip() for url in access.url.split(",")],
            inbox_prefix=f"{self.prefix}.inbox.{self.sender}",
            max_reconnect_attempts=-1,
            reconnect_time_wait=1,
            ping_interval=_PING_EVERY,
            error_cb=note,
            tls=ssl.create_default_context(cadata=access.ca) if access.ca else None,
            **login_options(access.user, access.password),
        )
        try:
            await asyncio.wait_for(connecting, CONNECT_WITHIN)
        except TimeoutError:
            if self._was_login_refused:
                problem = "it does not know this user and password, or their JWT has expired or been revoked"
                raise Refused("denied", f"access to NATS was denied: {problem}") from None
            raise ConnectionError(f"cannot connect to NATS: {self.complaint or 'it does not answer'}") from None
        return self

    def subject(self, to: str, verb: str) -> str:
        return f"{self.prefix}.{self.sender}.{to}.{token(verb)}"

    async def request(self, verb: str, body: Mapping[str, object]) -> Any:
        """Sends a request to admin, and repeats it for `patience` seconds while admin is away."""
        payload = encode(body)
        clock = asyncio.get_running_loop().time
        if len(payload) > MESSAGE_BYTES:
            raise Refused("too_large", f"the message takes {len(payload)} bytes, and the limit is {MESSAGE_BYTES}")
        deadline = clock() + self.patience
        subject = self.subject("admin", verb)
        while True:
            sent_at = clock()
            try:
                reply = decode((await self.nats.request(subject, payload, ANSWER_WITHIN)).data)
            except (nats.errors.TimeoutError, nats.errors.NoRespondersError):
                if self._was_denied(subject, sent_at):
                    raise Refused("denied", f"NATS denied this login to speak as {self.sender}") from None
                reply = {"error": {"code": "unavailable", "message": "the admin service does not answer"}}
            except nats.errors.OutboundBufferLimitError:
                reply = {"error": {"code": "unavailable", "message": "NATS is out of reach"}}
            if "ok" in reply:
                return reply["ok"]
            if reply["error"]["code"] not in ("unavailable", "store_failing") or clock() > deadline:
                raise Refused(reply["error"]["code"], reply["error"]["message"])
            await asyncio.sleep(_RETRY_AFTER)

    def _was_denied(self, subject: str, since: float) -> bool:
        """The inbox is subscribed to only once, so a denial of that counts for good."""
        inbox = f"{self.prefix}.inbox.".lower()
        if any(denied.startswith(inbox) for denied in self._denied_at):
            return True
        return self._denied_at.get(subject.lower(), -math.inf) >= since

    async def pages(self, verb: str, body: Mapping[str, object], key: str) -> list[Any]:
        """The lists under `key` of all pages of a reply."""
        page = await self.request(verb, body)
        items: list[Any] = page[key]
        while page["next"] is not None:
            page = await self.request(verb, {**body, "from": page["next"]})
            items += page[key]
        return items
