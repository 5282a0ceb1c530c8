from datetime import timedelta
from pathlib import Path

import pytest
from psij import Job, JobExecutor, JobSpec, JobState, ResourceSpecV1
from psij.executors.batch.slurm import SlurmExecutorConfig
from slurm_jobs import PATIENCE_SECONDS, assert_cancelled, await_start, wait_until

PATIENCE = timedelta(seconds=PATIENCE_SECONDS)


@pytest.fixture
def executor(slurm_folder):
    config = SlurmExecutorConfig(
        work_directory=slurm_folder / "psij", queue_polling_interval=1, initial_queue_polling_delay=1
    )
    return JobExecutor.get_instance("slurm", config=config)


def shell_job(script, **options):
    Path("job.sh").write_text(script)
    folder = Path.cwd()
    return Job(JobSpec(executable="/bin/sh", arguments=["job.sh"], directory=folder, **options))


def test_a_job_completes_with_its_output(executor):
    job = shell_job("echo $((NUMBER * NUMBER))", environment={"NUMBER": "7"}, stdout_path=Path("out").absolute())
    executor.submit(job)

    status = job.wait(PATIENCE)

    assert status.state == JobState.COMPLETED
    assert status.exit_code == 0
    assert Path("out").read_text() == "49\n"


def test_srun_starts_a_process_on_each_of_two_nodes(executor):
    job = shell_job(
        'echo "$SLURM_PROCID $SLURM_NODEID $(sort -u "$PSIJ_NODEFILE" | wc -l)"',
        launcher="srun",
        resources=ResourceSpecV1(node_count=2, processes_per_node=1),
        stdout_path=Path("out").absolute(),
    )
    executor.submit(job)

    assert job.wait(PATIENCE).state == JobState.COMPLETED
    assert sorted(Path("out").read_text().splitlines()) == ["0 0 2", "1 1 2"]


def test_a_failed_job_is_reported_with_its_exit_code(executor):
    job = shell_job("exit 3")
    executor.submit(job)

    status = job.wait(PATIENCE)

    assert status.state == JobState.FAILED
    assert status.exit_code == 3


def test_cancel_ends_the_job(executor):
    job = shell_job("echo $SLURM_JOB_ID $$ > started.tmp && mv started.tmp started && exec sleep 600")
    executor.submit(job)
    running = await_start("started")
    wait_until(lambda: job.status.state == JobState.ACTIVE, "PSI/J sees the job run")
    assert job.native_id in executor.list()

    job.cancel()

    assert job.wait(PATIENCE).state == JobState.CANCELED
    assert_cancelled(running)
