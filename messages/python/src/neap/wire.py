"""Bytes and subjects: a connection that speaks as one sender."""

import asyncio
import re
import ssl
from collections.abc import Mapping
from typing import Any, Self, get_type_hints, is_typeddict

import msgpack
import nats.errors
from nats.aio.client import Client as Nats

from .access import Access

MIB = 1 << 20
GIB = 1 << 30
#: As `max_cpu_millis` and `max_mem_bytes`, these leave the top of a range open.
OPEN_CPU = 1_000_000_000
OPEN_MEM = 1 << 48

MESSAGE_BYTES = 512 * 1024
#: Seconds to wait for an answer. This is longer than admin ever holds a request.
ANSWER_WITHIN = 4.0
CONNECT_WITHIN = 8.0
#: Seconds between two tries of a request.
_RETRY_AFTER = 0.1


class Refused(Exception):
    """The cluster said no. Programs read `code`, such as "not_found", "denied" or "unavailable"."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(message)
        self.code = code


def encode(value: object) -> bytes:
    return msgpack.packb(value)


def decode(body: bytes) -> Any:
    return msgpack.unpackb(body)


def check_keys(value: Mapping[str, Any], kind: type) -> None:
    """Services ignore keys that they do not know, so a misspelt one would be lost without a word."""
    hints = get_type_hints(kind)
    for key, item in value.items():
        if key not in hints:
            raise Refused("invalid", f"{kind.__name__} has no key {key!r}: choose from {', '.join(hints)}")
        if is_typeddict(hints[key]):
            check_keys(item, hints[key])


def token(name: str) -> str:
    """A name as one token of a subject."""
    if not re.fullmatch(r"[A-Za-z0-9_@][A-Za-z0-9_@.-]{0,63}", name):
        raise ValueError(f"{name!r} is not a name: use 1 to 64 ASCII letters, digits, '_', '-', '.' or '@'")
    return name.replace(".", "~")


class Connection:
    def __init__(self, access: Access, patience: float) -> None:
        self.nats = Nats()
        self.patience = patience
        self.prefix = f"neap.{token(access.cluster)}"
        self.sender = f"{token(access.role)}.{token(access.name)}"
        #: The last error from the NATS server. A denied request only times out, and the cause arrives here.
        self.complaint = ""

    @classmethod
    async def open(cls, access: Access, patience: float) -> Self:
        """Connects. Once open, the connection reconnects by itself, for as long as that takes."""
        if not access.url:
            raise ConnectionError("no NATS server is named: set NEAP_URL")
        self = cls(access, patience)

        async def note(error: Exception) -> None:
            self.complaint = str(error).lower()

        connecting = self.nats.connect(
            [url.strip() for url in access.url.split(",")],
            user=access.user,
            password=access.password,
            inbox_prefix=f"{self.prefix}.inbox.{self.sender}",
            max_reconnect_attempts=-1,
            reconnect_time_wait=1,
            error_cb=note,
            tls=ssl.create_default_context(cadata=access.ca) if access.ca else None,
        )
        try:
            await asyncio.wait_for(connecting, CONNECT_WITHIN)
        except TimeoutError:
            if "authorization violation" in self.complaint:
                raise Refused("denied", "access to NATS was denied: it does not know this user and password") from None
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
        while True:
            try:
                reply = decode((await self.nats.request(self.subject("admin", verb), payload, ANSWER_WITHIN)).data)
            except (nats.errors.TimeoutError, nats.errors.NoRespondersError):
                if "permissions violation" in self.complaint:
                    raise Refused("denied", f"NATS denied this login to speak as {self.sender}") from None
                reply = {"error": {"code": "unavailable", "message": "the admin service does not answer"}}
            if "ok" in reply:
                return reply["ok"]
            if reply["error"]["code"] not in ("unavailable", "store_failing") or clock() > deadline:
                raise Refused(reply["error"]["code"], reply["error"]["message"])
            await asyncio.sleep(_RETRY_AFTER)

    async def pages(self, verb: str, body: Mapping[str, object], key: str) -> list[Any]:
        """The lists under `key` of all pages of a reply."""
        page = await self.request(verb, body)
        items: list[Any] = page[key]
        while page["next"] is not None:
            page = await self.request(verb, {**body, "from": page["next"]})
            items += page[key]
        return items
