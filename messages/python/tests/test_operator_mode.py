"""A real cluster on a NATS server in operator mode, with logins from the real nsc."""

import asyncio
import os
import shutil
import socket
import subprocess
import time
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import pytest

from neap import Access, Client, Refused, wire

GET_NATS = Path(__file__).parents[3] / "deploy/get-nats.sh"
HOST = "127.0.0.1"
PLAIN_FILE = "nsc/neap.batch.user.ada.creds"


def find_nsc() -> Path:
    found = subprocess.run([GET_NATS, "nsc"], stdout=subprocess.PIPE, text=True)
    if found.returncode != 0:
        assert "CI" not in os.environ, "nsc is missing"
        pytest.skip("SKIPPED: nsc is missing, and Go cannot build it")
    return Path(found.stdout.strip())


def free_port() -> int:
    with socket.create_server((HOST, 0)) as listener:
        return int(listener.getsockname()[1])


@pytest.fixture(scope="module")
def site(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Path]:
    """The folder of a deployment whose control services run. The login of its user `gone` has been revoked."""
    folder = tmp_path_factory.mktemp("operator")
    programs = [str(find_nsc().parent), str(Path(os.environ["NEAP_PROGRAM"]).parent), os.environ["PATH"]]
    # nsc keeps its settings and keys below HOME.
    environment = {"HOME": str(folder), "PATH": os.pathsep.join(programs)}
    port = free_port()
    set_up = f"""
        nsc add operator --name provider --sys
        nsc add account --name batch
        nsc edit account --name batch --js-disk-storage 200M --js-max-bytes-required
        neap deploy init --dir site --cluster batch --existing nats://{HOST}:{port} --nsc batch \\
            --control {HOST} --users ada,gone --operators ops
        site/nsc.sh
        cp site/people/gone.creds site/revoked.creds
        neap deploy remove user gone --dir site
        site/nsc.sh
        nsc generate config --mem-resolver --config-file nats.conf
        echo 'jetstream {{ store_dir: store }}' >>nats.conf
        echo "dashboard = 'off'" >>site/hosts/{HOST}/control.toml
    """
    subprocess.run(["sh", "-ec", set_up], cwd=folder, env=environment, check=True, timeout=120)

    with ExitStack() as processes:

        def start(command: list[str], cwd: Path) -> None:
            process = processes.enter_context(subprocess.Popen(command, cwd=cwd, env=environment))
            processes.callback(process.kill)

        server = os.getenv("NEAP_NATS_SERVER") or str(shutil.which("nats-server"))
        start([server, "-c", "nats.conf", "-a", HOST, "-p", str(port)], folder)
        for service in ["scheduler", "admin"]:
            command = ["neap", "serve", service, "--config", "control.toml", "--creds", f"{service}.creds"]
            start(command, folder / "site/hosts" / HOST)
        deadline = time.monotonic() + 120
        ask = ["neap", "--creds", "site/people/ada.creds", "ps"]
        while subprocess.run(ask, cwd=folder, env=environment).returncode != 0:
            assert time.monotonic() < deadline, "the cluster does not answer"
            time.sleep(0.1)
        yield folder / "site"


def test_a_job_is_submitted_with_a_deployments_file_and_found_with_that_of_nsc(site: Path) -> None:
    deployed = Access.load(site / "people/ada.creds")
    plain = Access.load(site / PLAIN_FILE)
    assert (plain.url, plain.cluster, plain.role, plain.name) == (None, "batch", "user", "ada")

    async def run() -> None:
        async with await Client.connect(deployed) as client:
            job = await client.submit({"command": ["true"]})
        async with await Client.connect(replace(plain, url=deployed.url)) as client:
            assert [(found["id"], found["owner"]) for found in await client.jobs()] == [(job, "ada")]

    asyncio.run(run())


def test_a_login_cannot_take_another_role_or_be_used_once_revoked(site: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setattr(wire, "ANSWER_WITHIN", 1.0)

    async def run(access: Access) -> None:
        async with await Client.connect(access) as client:
            await client.jobs()

    as_operator = replace(Access.load(site / "people/ada.creds"), role="operator")
    for access in [as_operator, Access.load(site / "revoked.creds")]:
        with pytest.raises(Refused) as refusal:
            asyncio.run(run(access))
        assert refusal.value.code == "denied"


def test_a_file_from_windows_is_read_and_a_damaged_one_names_its_fault_but_not_its_seed(
    site: Path, tmp_path: Path
) -> None:
    text = (site / "people/ada.creds").read_text()
    whole = Access.load(site / "people/ada.creds")
    seed = str(whole.password)
    other_seed = str(Access.load(site / "people/ops+operator.creds").password)
    file = tmp_path / "saved.creds"
    file.write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
    assert Access.load(file) == whole

    for damaged, fault in [
        (text[: text.index(seed) + 20], "cut short"),
        (text.replace(seed, seed[:-1]), "seed is damaged"),
        (text.replace(seed, other_seed), "different users"),
        (text.replace(str(whole.user), "eyJ0"), "JWT is damaged"),
        (text.replace("url =", "ulr ="), "unknown key 'ulr'"),
    ]:
        file.write_text(damaged)
        with pytest.raises(ValueError, match=fault) as error:
            Access.load(file)
        assert seed[2:12] not in str(error.value)
