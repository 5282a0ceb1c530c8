import os
import subprocess

import pytest


@pytest.fixture
def neap(tmp_path, monkeypatch):
    """Runs the binary in NEAP_PROGRAM, against a cluster of two nodes that only this test has."""
    monkeypatch.setenv("NEAP_DIR", str(tmp_path / "state"))
    for name in ["NEAP_URL", "NEAP_CREDS", "NEAP_CLUSTER"]:
        monkeypatch.delenv(name, raising=False)

    def run(words, *more):
        command = [os.environ["NEAP_PROGRAM"], *words.split(), *map(str, more)]
        return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, timeout=120).stdout

    run("up --nodes 2 --cpu 4 --mem 2G --yield off")
    yield run
    run("down")
