"""The connection itself, against NATS servers of the test's own, on which a stand-in answers for admin."""

import asyncio
import json
import os
import shutil
import signal
import ssl
import subprocess
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

import nats
import pytest
from nats.aio.msg import Msg

from neap import Access, Client, Refused, wire

Serve = Callable[[str], tuple[subprocess.Popen[bytes], str]]
ADMIN = "neap.default.user.ada.admin"


@pytest.fixture
def serve(tmp_path: Path) -> Iterator[Serve]:
    """Starts a server with this configuration, and returns its process and its address."""
    servers: list[subprocess.Popen[bytes]] = []

    def start(config: str) -> tuple[subprocess.Popen[bytes], str]:
        file = tmp_path / f"{len(servers)}.conf"
        file.write_text(f'listen: "127.0.0.1:-1"\nports_file_dir: "{tmp_path}"\n{config}')
        program = os.getenv("NEAP_NATS_SERVER") or shutil.which("nats-server")
        server = subprocess.Popen([str(program), "--config", file], stderr=subprocess.DEVNULL)
        servers.append(server)
        while server.poll() is None:
            with suppress(StopIteration, ValueError):
                return server, json.loads(next(tmp_path.glob(f"*_{server.pid}.ports")).read_text())["nats"][0]
        raise RuntimeError("nats-server has ended")

    yield start
    for server in servers:
        server.kill()
        server.wait()


@pytest.fixture
def certificates(tmp_path: Path) -> Path:
    """A folder with ca.pem, server.pem and server.key, for 127.0.0.1."""
    init = [os.environ["NEAP_PROGRAM"], "deploy", "init", "--servers", "127.0.0.1", "--dir", tmp_path / "site"]
    subprocess.run(init, check=True, capture_output=True)
    return tmp_path / "site/hosts/127.0.0.1"


async def answer_as_admin(url: str, answer: str, tls: ssl.SSLContext | None = None) -> nats.NATS:
    async def reply(request: Msg) -> None:
        await request.respond(wire.encode({"ok": answer}))

    admin = await nats.connect(url, tls=tls, allow_reconnect=False)
    await admin.subscribe(f"{ADMIN}.ping", cb=reply)
    await admin.flush()
    return admin


def test_a_client_leaves_a_silent_server_for_another(serve: Serve, certificates: Path) -> None:
    config = f'tls {{ cert_file: "{certificates}/server.pem", key_file: "{certificates}/server.key" }}'
    servers = {url: server for server, url in [serve(config), serve(config)]}
    ca = (certificates / "ca.pem").read_text()

    async def run() -> None:
        admins = [await answer_as_admin(url, url, ssl.create_default_context(cadata=ca)) for url in servers]
        # This patience is shorter than a master's timeout, and than the wait for a TLS connection to close.
        async with await Client.connect(Access(url=",".join(servers), name="ada", ca=ca), patience=25) as client:
            first = await client.request("ping", {})
            servers[first].send_signal(signal.SIGSTOP)
            assert await client.request("ping", {}) != first
            servers[first].send_signal(signal.SIGCONT)
        for admin in admins:
            await admin.close()

    asyncio.run(run())


def test_with_a_ca_no_password_goes_to_a_server_without_tls(
    certificates: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    monkeypatch.setattr(wire, "CONNECT_WITHIN", 1.0)
    received = bytearray()
    greeted = asyncio.Event()

    async def greet(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        writer.write(b'INFO {"auth_required":true,"max_payload":1048576}\r\n')
        received.extend(await reader.read(1 << 16))
        greeted.set()
        writer.close()

    async def run() -> None:
        async with await asyncio.start_server(greet, "127.0.0.1", 0) as listener:
            url = f"nats://127.0.0.1:{listener.sockets[0].getsockname()[1]}"
            ca = (certificates / "ca.pem").read_text()
            with pytest.raises((ConnectionError, nats.errors.Error)):
                await Client.connect(Access(url=url, user="ada", password="secret", ca=ca))
            await asyncio.wait_for(greeted.wait(), 60)

    asyncio.run(run())
    assert b"secret" not in received


def test_an_outage_after_a_denial_is_not_taken_for_another(serve: Serve, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setattr(wire, "ANSWER_WITHIN", 1.0)
    permissions = f'{{ publish: {{ deny: "{ADMIN}.drain" }} }}'
    _, url = serve(f"authorization {{ users: [{{ user: ada, password: secret, permissions: {permissions} }}] }}")

    async def run() -> None:
        async with await Client.connect(
            Access(url=url, name="ada", user="ada", password="secret"), patience=0
        ) as client:
            for verb, code in [("drain", "denied"), ("ping", "unavailable")]:
                with pytest.raises(Refused) as refusal:
                    await client.request(verb, {})
                assert refusal.value.code == code

    asyncio.run(run())
