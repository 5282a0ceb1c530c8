import os

import pytest
import submitit
from job_functions import crash, linger, refuse, square
from slurm_jobs import assert_cancelled, assert_failed, await_start, final_state, has_exited, wait_until
from submitit.core.utils import FailedJobError


class Training(submitit.helpers.Checkpointable):
    """Runs until it is interrupted. Started again from its checkpoint, it returns what each attempt was told."""

    def __init__(self):
        self.restart_counts = []

    def __call__(self, started):
        self.restart_counts.append(os.environ.get("SLURM_RESTART_COUNT"))
        if len(self.restart_counts) == 1:
            linger(started)
        return self.restart_counts


def rank():
    environment = submitit.JobEnvironment()
    return (environment.global_rank, environment.num_tasks, environment.node, len(environment.hostnames))


@pytest.fixture
def executor(slurm_folder):
    executor = submitit.AutoExecutor(folder=slurm_folder / "logs")
    assert executor.cluster == "slurm"
    executor.update_parameters(timeout_min=30, mem_gb=1, cpus_per_task=1)
    return executor


def await_end(job):
    wait_until(lambda: job.done(force_check=True), f"submitit sees the end of job {job.job_id}")


def test_a_function_returns_its_result(executor):
    job = executor.submit(square, 7)

    await_end(job)
    assert job.result() == 49
    assert final_state(job.job_id) == "COMPLETED"
    assert job.get_info()["State"] == "COMPLETED"


def test_an_array_returns_each_result(executor):
    executor.update_parameters(slurm_array_parallelism=2)
    jobs = executor.map_array(square, [2, 3, 4])

    for job in jobs:
        await_end(job)
    assert [job.result() for job in jobs] == [4, 9, 16]
    assert [final_state(job.job_id) for job in jobs] == ["COMPLETED"] * 3
    assert [job.get_info()["State"] for job in jobs] == ["COMPLETED"] * 3


def test_each_task_on_two_nodes_knows_its_rank(executor):
    executor.update_parameters(nodes=2, tasks_per_node=2)
    job = executor.submit(rank)

    await_end(job)
    assert job.results() == [(0, 4, 0, 2), (1, 4, 0, 2), (2, 4, 1, 2), (3, 4, 1, 2)]


def test_an_exception_is_reported_with_its_traceback(executor):
    job = executor.submit(refuse, "s1")

    await_end(job)
    with pytest.raises(FailedJobError, match="ValueError: bad sample s1"):
        job.result()
    assert_failed(job.job_id, exit_code=1)


def test_a_crash_without_a_result_is_reported_as_failed(executor):
    job = executor.submit(crash, 3)

    await_end(job)
    assert job.state == "FAILED"
    assert_failed(job.job_id, exit_code=3)


def test_cancel_ends_the_job(executor):
    job = executor.submit(linger, "started")
    running = await_start("started")

    job.cancel()

    assert_cancelled(running)
    assert job.get_info()["State"].startswith("CANCELLED")


def test_a_preempted_job_is_requeued_and_goes_on_from_its_checkpoint(executor):
    job = executor.submit(Training(), "started")
    first_attempt = await_start("started")

    # This is submitit's own way to try a preemption. It sends SIGTERM and then SIGUSR2, with scancel.
    job._interrupt()

    wait_until(lambda: has_exited(first_attempt.process), "the first attempt has ended")
    wait_until(job.paths.result_pickle.exists, "the second attempt has a result")
    assert job.result() == [None, "1"]
    assert final_state(job.job_id) == "COMPLETED"
