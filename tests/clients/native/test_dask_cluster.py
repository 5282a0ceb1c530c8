"""Real Dask, on `neap.dask.NeapCluster`."""

import os
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest
from neap_cluster import MIB, PATIENCE_SECONDS, PROJECT, wait_until


@pytest.fixture
def neap_dask(package, neap):
    import neap.dask

    return neap.dask


def workers_of(client):
    return list(client.scheduler_info(n_workers=-1)["workers"].values())


def job_of_each_worker(client):
    return [int(job) for job in client.run(os.getenv, "NEAP_JOB").values()]


def test_workers_have_their_jobs_sizes_and_scaling_down_keeps_results(neap, neap_dask):
    options = {"cpu": 2, "mem": "128M..1G", "queue": "research"}
    with neap_dask.NeapCluster(**options) as cluster, cluster.get_client() as client:
        cluster.scale(2)
        client.wait_for_workers(2, PATIENCE_SECONDS)

        squares = client.map(lambda number: number * number, range(100))
        assert client.submit(sum, squares).result() == 328350
        with pytest.raises(ZeroDivisionError):
            client.submit(lambda: 1 / 0).result()
        for worker in workers_of(client):
            assert worker["nthreads"] == 2
            assert worker["memory_limit"] == 1024 * MIB
        for job in neap.jobs():
            assert job["queue"] == "research"
            assert job["size"]["max_mem_bytes"] == 1024 * MIB
        assert sorted(job_of_each_worker(client)) == [job["id"] for job in neap.jobs()]
        for pid in [os.getpid(), *client.run(os.getpid).values(), *client.run(os.getppid).values()]:
            listening = [socket for socket in psutil.Process(pid).net_connections() if socket.status == "LISTEN"]
            assert {socket.laddr.ip for socket in listening} == {"127.0.0.1"}

        # Scattered data cannot be computed again, so it survives only if it is moved.
        addresses = sorted(client.nthreads())
        scattered = [client.scatter(address, workers=[address]) for address in addresses]
        cluster.scale(1)
        wait_until(lambda: len(neap.unfinished_jobs()) == 1, "one worker has gone")
        assert client.gather(scattered) == addresses

    assert neap.unfinished_jobs() == []


def test_an_adaptive_cluster_starts_workers_for_work_and_stops_them_after_it(neap, neap_dask):
    with neap_dask.NeapCluster() as cluster, cluster.get_client() as client:
        cluster.adapt(maximum=1, interval="100ms")

        assert client.submit(pow, 2, 10).result(PATIENCE_SECONDS) == 1024

        assert neap.jobs() != []
        wait_until(lambda: not neap.unfinished_jobs(), "the idle worker has gone")


def test_a_worker_that_dies_is_replaced_and_one_that_is_cancelled_is_not(neap, neap_dask):
    with neap_dask.NeapCluster(1) as cluster, cluster.get_client() as client:
        client.wait_for_workers(1, PATIENCE_SECONDS)
        (first,) = job_of_each_worker(client)

        neap.run(f"signal {first} KILL --all")
        wait_until(lambda: len(neap.jobs()) == 2, "another worker has been submitted")
        second = neap.jobs()[1]["id"]
        assert client.submit(os.getenv, "NEAP_JOB").result(PATIENCE_SECONDS) == str(second)

        neap.run(f"cancel {second}")
        wait_until(lambda: not cluster.plan, "the cluster has given the worker up")

    assert [job["state"] for job in neap.jobs()] == ["failed", "cancelled"]


def test_a_worker_that_cannot_start_says_why(neap, neap_dask):
    with neap_dask.NeapCluster(1, worker_options={"no_such_option": 1}) as cluster, cluster.get_client() as client:
        with pytest.raises(neap_dask.WorkerFailed, match=r"(?s)exited with code 1.*no_such_option"):
            client.wait_for_workers(1, PATIENCE_SECONDS)
        assert len(neap.jobs()) == 1

    with neap_dask.NeapCluster(1, queue="reserch") as cluster, pytest.raises(neap_dask.WorkerFailed, match="reserch"):
        cluster.wait_for_workers(1, PATIENCE_SECONDS)


def test_the_pages_example_runs_as_a_script(neap, package):
    page = (PROJECT / "docs/guides/snakemake-dask-spark.md").read_text()
    Path("example.py").write_text(page.partition("```python\n")[2].partition("```")[0])

    output = subprocess.check_output([sys.executable, "example.py"], text=True, timeout=PATIENCE_SECONDS)

    assert output == "total: 328350\n"
    assert neap.unfinished_jobs() == []


def test_bad_options_are_refused_at_once(neap_dask):
    with pytest.raises(TypeError, match="did you mean 'mem'"):
        neap_dask.NeapCluster(memory="1G")
    with pytest.raises(ValueError, match="add a unit"):
        neap_dask.NeapCluster(mem="512")


def test_closing_cancels_busy_and_waiting_workers(neap, neap_dask):
    # Each of the two nodes has room for one such worker.
    with neap_dask.NeapCluster(3, cpu=3) as cluster, cluster.get_client() as client:
        client.wait_for_workers(1, PATIENCE_SECONDS)
        sleeping = client.submit(time.sleep, 600)
        wait_until(lambda: any(client.processing().values()), "a worker is busy")
        assert not sleeping.done()

    assert [job["state"] for job in neap.jobs()] == ["cancelled"] * 3


def test_a_program_that_ends_without_closing_leaves_no_job(neap, package):
    program = "from neap.dask import NeapCluster; cluster = NeapCluster(2, cpu=3, node='node-1')"

    subprocess.run([sys.executable, "-c", program], check=True, timeout=PATIENCE_SECONDS)

    assert [job["state"] for job in neap.jobs()] == ["cancelled"] * 2


def test_the_package_is_imported_without_its_extras(package):
    # Python takes None in `sys.modules` for a module that is not installed.
    program = "import sys; sys.modules.update(dask=None, distributed=None, snakemake=None); import neap; print('fine')"

    done = subprocess.run([sys.executable, "-c", f"{program}; import neap.dask"], capture_output=True, text=True)

    assert done.stdout == "fine\n"
    assert "install neap with its extra, as neap[dask]" in done.stderr
