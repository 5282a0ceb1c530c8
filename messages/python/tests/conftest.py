import os
import subprocess

import pytest


def run_cluster(folder, monkeypatch):
    monkeypatch.setenv("NEAP_DIR", str(folder / "state"))
    for name in ["NEAP_URL", "NEAP_CREDS", "NEAP_CLUSTER"]:
        monkeypatch.delenv(name, raising=False)

    def run(words, *more):
        command = [os.environ["NEAP_PROGRAM"], *words.split(), *map(str, more)]
        return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, timeout=120).stdout

    run("up --nodes 2 --cpu 4 --mem 2G --yield off")
    yield run
    run("down")


@pytest.fixture
def neap(tmp_path, monkeypatch):
    """Runs the binary in NEAP_PROGRAM, against a cluster of two nodes that only this test has."""
    yield from run_cluster(tmp_path, monkeypatch)


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """Like `neap`, but the tests of one file share the cluster."""
    with pytest.MonkeyPatch.context() as monkeypatch:
        yield from run_cluster(tmp_path_factory.mktemp("cluster"), monkeypatch)
