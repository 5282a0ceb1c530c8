import re
import signal
from pathlib import Path

from slurm_jobs import PATIENCE_SECONDS, assert_cancelled, assert_one_kind_for_each, await_start, final_state

SNAKEFILE = Path(__file__).parent / "workflows" / "Snakefile"


def snakemake(rule, poll_seconds=1):
    options = f"""
        --executor slurm --jobs 4 --default-resources mem_mb=1000 runtime=10
        --seconds-between-status-checks {poll_seconds} --slurm-init-seconds-before-status-checks {poll_seconds}
    """
    return ["snakemake", rule, "--snakefile", SNAKEFILE, *options.split()]


def test_a_workflow_gives_its_result_and_each_rule_is_one_kind(start_engine):
    engine = start_engine(*snakemake("sum_squares"), "--slurm-efficiency-report")

    assert engine.wait(PATIENCE_SECONDS) == 0
    assert Path("sum").read_text() == "29\n"
    assert_one_kind_for_each({"square_number": 3, "sum_squares": 1})
    (report,) = Path().rglob("efficiency_report_*.csv")
    assert report.read_text().count("rule_square_number") == 3


def test_a_failed_rule_is_reported_with_its_state_and_its_log(start_engine):
    engine = start_engine(*snakemake("fail"))

    assert engine.wait(PATIENCE_SECONDS) == 1
    report = re.search(r"SLURM-job '(\d+)' failed, SLURM status is: 'FAILED'", Path("engine.log").read_text())
    assert report
    job_id = report[1]
    assert final_state(job_id) == "FAILED"
    job_log = Path(f".snakemake/slurm_logs/rule_fail/{job_id}.log").read_text()
    assert "the sample is bad" in job_log.splitlines()


def test_an_interrupt_cancels_the_running_job(start_engine):
    # Snakemake does not cancel a job whose state it is just asking for, so here it never gets to ask.
    engine = start_engine(*snakemake("linger", poll_seconds=3600))
    job = await_start("started")

    engine.send_signal(signal.SIGINT)

    assert_cancelled(job)
