from pathlib import Path

import job_functions
import parsl
import pytest
from parsl.app.errors import BashExitFailure
from parsl.executors import HighThroughputExecutor
from parsl.executors.errors import BadStateException
from parsl.launchers import SrunLauncher
from parsl.providers import SlurmProvider
from slurm_jobs import PATIENCE_SECONDS, assert_cancelled, assert_failed, await_start

pytestmark = pytest.mark.usefixtures("slurm_folder")

square = parsl.python_app(job_functions.square)
total = parsl.python_app(job_functions.total)
job_id = parsl.python_app(job_functions.job_id)
linger = parsl.python_app(job_functions.linger)
shell = parsl.bash_app(job_functions.same)


class PromptSlurmProvider(SlurmProvider):
    """Parsl asks for its jobs' states once a minute, and has no other setting for that than this property."""

    status_polling_interval = 1


def provider_with(**options):
    return PromptSlurmProvider(cmd_timeout=PATIENCE_SECONDS, **options)


def load(provider):
    # Without an address, Parsl would ask a public server for this machine's.
    executor = HighThroughputExecutor(address="127.0.0.1", max_workers_per_node=1, provider=provider)
    return parsl.load(parsl.Config(executors=[executor], strategy="none", strategy_period=1, usage_tracking=0))


def test_apps_run_in_a_block_that_has_a_whole_node():
    provider = provider_with()
    with load(provider):
        squares = [square(number) for number in range(10)]

        assert total(*squares).result(PATIENCE_SECONDS) == 285
        assert [job_id().result(PATIENCE_SECONDS)] == list(provider.resources)


def test_a_failed_app_is_reported_with_its_exit_code_by_a_worker_under_srun():
    with load(provider_with(launcher=SrunLauncher(), exclusive=False, cores_per_node=1, mem_per_node=1)):
        failure = shell("exit 3").exception(PATIENCE_SECONDS)

        assert isinstance(failure, BashExitFailure)
        assert failure.exitcode == 3


def test_a_block_that_fails_at_its_start_fails_the_apps():
    provider = provider_with(worker_init="echo there is no such module >&2; exit 3")
    with load(provider):
        with pytest.raises(BadStateException, match="there is no such module"):
            square(2).result(PATIENCE_SECONDS)

        [block] = provider.resources
        # Parsl raises the same error for a job that sacct does not list at all, so only its log tells the two apart.
        assert f"job {block} with slurm status FAILED" in Path("runinfo/000/parsl.log").read_text()
        assert_failed(block, exit_code=3)


def test_leaving_the_workflow_cancels_its_busy_block(slurm_folder):
    with load(provider_with()):
        linger(slurm_folder / "started")
        job = await_start("started")

    assert_cancelled(job)
