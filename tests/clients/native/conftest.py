import importlib
import os
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

pytest.register_assert_rewrite("neap_cluster")

from neap_cluster import PROJECT, Cluster, wait_until  # noqa: E402


@pytest.fixture(scope="session")
def package_folder(tmp_path_factory):
    """Installs the Python package with its extras, and returns the folder that it is imported from.

    It goes into a new environment that also sees this one. So pip finds the pinned Snakemake and Dask, and checks them
    against the extras, while the tests of Slurm's commands see no plugin.
    """
    environment = tmp_path_factory.mktemp("environment")
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", environment], check=True)
    packages = Path(sysconfig.get_path("purelib", vars={"base": environment}))
    (packages / "tools.pth").write_text(sysconfig.get_path("purelib"))
    pip = [environment / "bin/python", "-m", "pip", "install", "--quiet", "--disable-pip-version-check"]
    subprocess.run([*pip, f"{PROJECT}/messages/python[snakemake,dask]"], check=True)
    return packages


@pytest.fixture
def package(package_folder, monkeypatch):
    monkeypatch.syspath_prepend(package_folder)
    monkeypatch.setenv("PYTHONPATH", str(package_folder))
    importlib.invalidate_caches()


@pytest.fixture(scope="session")
def running_cluster(tmp_path_factory):
    """These tests add queues and GPUs, which other tests would see. So they have a cluster of their own."""
    cluster = Cluster(Path(os.environ["NEAP_PROGRAM"]), tmp_path_factory.mktemp("cluster"))
    cluster.run("up --nodes 2 --cpu 4 --mem 4G --yield off --dashboard off")
    try:
        cluster.run("queue set research")
        cluster.run("node set node-1 --resource gpu=2")
        yield cluster
    finally:
        cluster.run("down")


@pytest.fixture
def neap(running_cluster, tmp_path, monkeypatch):
    """Gives a test the cluster and a working folder, and afterwards cancels the jobs that it has left."""
    monkeypatch.setenv("NEAP_DIR", str(running_cluster.folder))
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    running_cluster.forget_earlier_jobs()
    yield running_cluster
    for job in running_cluster.unfinished_jobs():
        running_cluster.run(f"cancel --force {job['id']}")
    wait_until(lambda: not running_cluster.unfinished_jobs(), "the test's jobs have ended")
