"""A cluster from `neap deploy`, where NATS has TLS and each login has only its role's permissions."""

import os
import shutil
import socket
import subprocess
import time
from contextlib import ExitStack

import pytest

from neap import MIB, Executor, SyncClient

HOST = "127.0.0.1"


@pytest.fixture
def deployment(tmp_path_factory, monkeypatch):
    """Sets NEAP_CREDS to the login of a plain user."""
    folder = tmp_path_factory.mktemp("tls")
    program = os.environ["NEAP_PROGRAM"]
    with socket.create_server((HOST, 0)) as listener:
        port = listener.getsockname()[1]
    init = f"deploy init --dir site --servers {HOST} --nodes {HOST} --users ada --port {port} --data-dir {folder}"
    subprocess.run([program, *init.split()], cwd=folder, check=True, timeout=120)
    host = folder / "site/hosts" / HOST
    with (host / "control.toml").open("a") as file:
        print("dashboard = 'off'", file=file)
    node = (host / "node.toml").read_text().partition("private-shm")[0]
    (host / "node.toml").write_text(f"{node}run-as = 'agent'\ncgroups = false\nyield = false\ncpu = 4\nmem = '2G'\n")
    for name in ["NEAP_URL", "NEAP_CLUSTER", "NEAP_DIR", "NEAP_CREDS"]:
        monkeypatch.delenv(name, raising=False)

    with ExitStack() as processes:

        def start(*command):
            process = processes.enter_context(subprocess.Popen(command, cwd=host))
            processes.callback(process.kill)

        start(os.getenv("NEAP_NATS_SERVER") or shutil.which("nats-server"), "--config", "nats.conf")
        for service in ["scheduler", "planner", "master", "admin"]:
            start(program, "serve", service, "--config", "control.toml", "--creds", f"{service}.creds")
        for service in ["keeper", "node"]:
            start(program, "serve", service, "--config", "node.toml")
        monkeypatch.setenv("NEAP_CREDS", str(folder / "site/people/ada.creds"))
        deadline = time.monotonic() + 120
        while "ready" not in subprocess.run([program, "nodes"], stdout=subprocess.PIPE, text=True).stdout:
            assert time.monotonic() < deadline, "the node has not joined"
            time.sleep(0.1)
        yield


def test_a_user_and_that_users_task_can_ship_files_and_make_calls(deployment, tmp_path):
    def inside_task():
        del os.environ["NEAP_CREDS"]
        with Executor(cpu=0.1) as inner:
            return len(inner.submit(bytes, bytes(MIB)).result(120))

    (tmp_path / "data").write_text("shipped")
    with SyncClient() as client:
        job = client.submit(["sh", "-c", "cat $NEAP_LINE"], each_line=["data"], ship=tmp_path / "data", cpu=0.1)
        assert client.wait(job, "2m")["owner"] == "ada"
        assert client.output(job) == "shipped"
    with Executor(cpu=0.1) as pool:
        assert pool.submit(inside_task).result(120) == MIB
