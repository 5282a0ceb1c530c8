import re
import signal
from pathlib import Path

from slurm_jobs import (
    PATIENCE_SECONDS,
    assert_cancelled,
    assert_failed,
    assert_one_kind_for_each,
    await_start,
    final_state,
    wait_until,
)

PIPELINE = Path(__file__).parent / "workflows" / "main.nf"


def nextflow(workflow):
    return ["nextflow", "-trace", "nextflow.executor", "run", PIPELINE, "-entry", workflow, "-ansi-log", "false"]


def debug_log():
    return Path(".nextflow.log").read_text()


def test_a_pipeline_gives_its_result_and_each_process_is_one_kind(start_engine):
    engine = start_engine(*nextflow("sum_squares"))

    assert engine.wait(PATIENCE_SECONDS) == 0
    assert Path("sum").read_text() == "29\n"
    job_ids = re.findall(r"submitted process .* > jobId: (\d+);", debug_log())
    assert [final_state(job_id) for job_id in job_ids] == ["COMPLETED"] * 4
    assert_one_kind_for_each({"SQUARE_NUMBER": 3, "SUM_SQUARES": 1})


def test_a_failed_process_is_reported_with_its_exit_code(start_engine):
    engine = start_engine(*nextflow("fail"))

    assert engine.wait(PATIENCE_SECONDS) == 1
    report = Path("engine.log").read_text()
    assert "terminated with an error exit status (3)" in report
    assert re.search(r"Command error:\s+the sample is bad", report)
    assert_failed(Path("job-id").read_text().strip(), exit_code=3)


def test_an_interrupt_cancels_the_running_job(start_engine):
    engine = start_engine(*nextflow("linger"))
    job = await_start("started")
    # Nextflow reads exit codes from files, so only its log shows that it understands squeue.
    wait_until(lambda: re.search(rf"job: +{job.id}: RUNNING", debug_log()), "Nextflow sees the job run")

    engine.send_signal(signal.SIGINT)

    assert_cancelled(job)
    assert engine.wait(PATIENCE_SECONDS) != 0
