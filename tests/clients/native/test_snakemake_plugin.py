"""Real Snakemake, with `--executor neap`."""

import re
import signal
import subprocess
import textwrap
from pathlib import Path

import pytest
from neap_cluster import MIB, PATIENCE_SECONDS, wait_until

pytestmark = pytest.mark.usefixtures("package", "neap")

OPEN_TOP = 1 << 48
SNAKEMAKE = ["snakemake", "--executor", "neap", "--jobs", "8", "--scheduler", "greedy"]


def write_workflow(rules):
    Path("Snakefile").write_text(textwrap.dedent(rules))


def snakemake(*arguments):
    done = subprocess.run(
        [*SNAKEMAKE, *arguments], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, timeout=PATIENCE_SECONDS
    )
    # pytest shows this if the test has failed.
    print(done.stdout)
    return done


def by_rule(jobs):
    return {job["name"].removeprefix("snakemake-"): job for job in jobs}


def test_a_workflow_runs_with_each_rules_resources(neap, tmp_path, monkeypatch):
    monkeypatch.setenv("GREETING", "it's $set")
    write_workflow("""
        rule report:
            input: "sized.txt", "unsized.txt"
            output: "report.txt"
            localrule: True
            shell: "cat {input} > {output}"

        rule sized:
            output: "sized.txt"
            threads: 2
            resources: mem_mb=1000, runtime=5, gpu=1, neap_queue="default"
            shell: "echo $NEAP_CPUS CPUs, GPU $CUDA_VISIBLE_DEVICES > {output}"

        rule unsized:
            output: "unsized.txt"
            shell: 'echo "$GREETING" > {output}'
    """)

    assert snakemake("--neap-queue", "research").returncode == 0

    assert Path("report.txt").read_text() == "2 CPUs, GPU 0\nit's $set\n"
    jobs = by_rule(neap.jobs())
    assert jobs.keys() == {"sized", "unsized"}
    assert jobs["sized"]["queue"] == "default"
    assert jobs["sized"]["time_limit_ms"] == 5 * 60 * 1000
    assert jobs["sized"]["size"]["max_mem_bytes"] == 1000 * MIB
    assert jobs["sized"]["size"]["mem_bytes"] < 1000 * MIB
    assert jobs["unsized"]["queue"] == "research"
    assert "time_limit_ms" not in jobs["unsized"]
    # Snakemake's own default is also 1000, and must not be taken for a stated size.
    assert jobs["unsized"]["size"]["max_mem_bytes"] == OPEN_TOP
    learnt = {kind["kind"] for kind in neap.json("sizes")["kinds"]}
    assert {f"{tmp_path.name}:sized", f"{tmp_path.name}:unsized"} <= learnt


def test_a_group_is_one_job_and_is_limited_only_by_what_all_its_members_state(neap):
    write_workflow("""
        rule second:
            input: "first.txt"
            output: "second.txt"
            group: "pair"
            resources: mem_mb=700
            shell: "cat {input} > {output}; echo $NEAP_JOB >> {output}"

        rule first:
            output: "first.txt"
            group: "pair"
            resources: mem_mb=900, runtime=1
            shell: "echo $NEAP_JOB > {output}"
    """)

    assert snakemake("--neap-job-class", "any").returncode == 0

    (job,) = neap.jobs()
    assert Path("second.txt").read_text() == f"{job['id']}\n{job['id']}\n"
    assert job["size"]["max_mem_bytes"] == 900 * MIB
    assert job["size"]["class"] == "any"
    assert "time_limit_ms" not in job
    assert job["name"] == "snakemake-first+second"


def test_a_failure_says_why_and_where_the_log_is_and_a_retry_gets_more_memory(neap):
    write_workflow("""
        rule all:
            input: "broken.txt", "hungry.txt", "refused.txt"

        rule broken:
            output: "broken.txt"
            shell: "echo no such sample: $((6 * 7)) >&2; exit 3"

        rule hungry:
            output: "hungry.txt"
            retries: 1
            resources: mem_mb=lambda wildcards, attempt: 300 if attempt == 1 else 1500
            shell: "python3 -c 'print(len(bytes([1]) * 400_000_000))' > {output}"

        rule refused:
            output: "refused.txt"
            resources: gpu="many"
            shell: "touch {output}"
    """)

    done = snakemake("--keep-going")

    assert done.returncode == 1
    broken = by_rule(neap.jobs())["broken"]["id"]
    log = Path(f".snakemake/neap/broken/{broken}.log").resolve()
    assert f"neap's job {broken} (broken) exited with code 1. Its log is {log}" in done.stdout
    assert "no such sample: 42" in log.read_text()
    assert "(refused) could not be submitted to neap: the resource gpu is 'many'" in done.stdout
    assert "(hungry) ran out of memory" in done.stdout
    assert Path("hungry.txt").read_text() == "400000000\n"


@pytest.mark.parametrize(
    ("arguments", "error"),
    [
        (["--neap-queue", "reserch"], "neap has no queue named reserch"),
        (["--immediate-submit", "--notemp"], "does not support --immediate-submit"),
    ],
    ids=["unknown queue", "immediate submit"],
)
def test_what_cannot_work_is_refused_before_any_job(neap, arguments, error):
    write_workflow("""
        rule one:
            output: "one.txt"
            shell: "touch {output}"
    """)

    done = snakemake(*arguments)

    assert done.returncode == 1
    assert error in done.stdout
    assert neap.jobs() == []


def test_a_rule_that_states_its_memory_runs_again_after_a_preemption(neap):
    write_workflow("""
        rule sized:
            output: "sized.txt"
            resources: mem_mb=1000, gpu=1
            shell: "echo $NEAP_ATTEMPT >> {output}; [ -e started ] || {{ touch started; sleep 600; }}"
    """)

    with subprocess.Popen(SNAKEMAKE) as engine:
        try:
            wait_until(Path("started").exists, "the job runs")
            # Only this node has GPUs.
            neap.run("node drain node-1 --grace 0")
            neap.run("node resume node-1")
            assert engine.wait(PATIENCE_SECONDS) == 0
        finally:
            engine.kill()

    assert Path("sized.txt").read_text() == "2\n"


def test_ctrl_c_cancels_running_and_waiting_jobs(neap):
    write_workflow("""
        rule all:
            input: "runs.txt", "waits.txt"

        rule runs:
            output: "runs.txt"
            resources: mem_mb=100_000
            shell: "touch started; sleep 600"

        rule waits:
            output: "waits.txt"
            threads: 64
            shell: "touch {output}"
    """)

    # A shell starts background jobs with SIGINT ignored, and Snakemake would inherit that.
    command = ["env", "--default-signal=INT", *SNAKEMAKE]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as engine:
        try:
            wait_until(lambda: Path("started").exists() and len(neap.jobs()) == 2, "one job runs and one waits")
            engine.send_signal(signal.SIGINT)
            output, _ = engine.communicate(timeout=PATIENCE_SECONDS)
        finally:
            engine.kill()

    assert engine.returncode != 0
    assert "neap warns of waits" in output
    # Only a job whose top is promised is warned that no node can keep the promise.
    assert re.search("neap warns of runs.*promised", output)
    assert [job["state"] for job in neap.jobs()] == ["cancelled", "cancelled"]
    assert neap.unfinished_jobs() == []
