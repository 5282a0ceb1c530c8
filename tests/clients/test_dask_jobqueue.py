import job_functions
import pytest
from dask_jobqueue import SLURMCluster
from distributed import Client, KilledWorker, fire_and_forget
from slurm_jobs import PATIENCE_SECONDS, assert_cancelled, assert_failed, await_start

LOOPBACK = "127.0.0.1"


@pytest.fixture
def cluster(slurm_folder):
    with SLURMCluster(
        cores=1,
        memory="1GiB",
        walltime="00:10:00",
        # Without a nanny to restart it, a worker's crash is its job's end.
        nanny=False,
        local_directory=str(slurm_folder),
        log_directory=str(slurm_folder),
        worker_extra_args=["--host", LOOPBACK, "--no-dashboard", "--dashboard-address", f"{LOOPBACK}:0"],
        scheduler_options={
            "host": LOOPBACK,
            "dashboard": False,
            "dashboard_address": f"{LOOPBACK}:0",
            "allowed_failures": 0,
        },
    ) as cluster:
        yield cluster


@pytest.fixture
def client(cluster):
    with Client(cluster) as client:
        yield client


def test_a_graph_runs_on_the_workers_of_two_jobs(cluster, client):
    cluster.scale(jobs=2)
    client.wait_for_workers(2, timeout=PATIENCE_SECONDS)

    squares = client.map(job_functions.square, range(10))

    assert client.submit(job_functions.total, *squares).result(PATIENCE_SECONDS) == 285
    submitted = {job.job_id for job in cluster.workers.values()}
    assert set(client.run(job_functions.job_id).values()) == submitted


def test_an_exception_and_a_crashed_worker_are_reported(cluster, client):
    cluster.scale(jobs=1)
    job_id = client.submit(job_functions.job_id).result(PATIENCE_SECONDS)

    with pytest.raises(ValueError, match="bad sample s1"):
        client.submit(job_functions.refuse, "s1").result(PATIENCE_SECONDS)
    with pytest.raises(KilledWorker):
        client.submit(job_functions.crash, 3).result(PATIENCE_SECONDS)
    assert_failed(job_id, exit_code=3)


def test_scaling_down_cancels_a_busy_worker(cluster, client, slurm_folder):
    cluster.scale(jobs=1)
    fire_and_forget(client.submit(job_functions.linger, slurm_folder / "started"))
    job = await_start("started")

    cluster.scale(jobs=0)

    assert_cancelled(job)
