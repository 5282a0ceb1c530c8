"""The recipe for Spark, as the page has it. `-k "not spark"` leaves this out."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from neap_cluster import PROJECT, wait_until

RECIPE_SECONDS = 400


@pytest.fixture
def recipe(neap, monkeypatch):
    """Prepares a folder as the page tells a user to, and returns the recipe's commands."""
    if not shutil.which("java"):
        assert "CI" not in os.environ, "Spark needs Java"
        pytest.skip("SKIPPED: Spark needs Java")
    spark = subprocess.check_output([Path(__file__).with_name("get-spark.sh")], text=True).strip()
    Path("bin").mkdir()
    Path("bin/neap").symlink_to(neap.program)
    monkeypatch.setenv("PATH", f"{spark}/bin:{Path.cwd()}/bin:{os.environ['PATH']}")
    # The master and the workers listen on their nodes' address, which is loopback. This keeps the driver there too.
    monkeypatch.setenv("SPARK_LOCAL_IP", "127.0.0.1")
    shutil.copy(PROJECT / "messages/python/examples/spark.sh", ".")
    section = (PROJECT / "docs/guides/snakemake-dask-spark.md").read_text().partition("\n## Spark\n")[2]
    return "".join(re.findall(r"^```sh\n(.*?)^```$", section, re.DOTALL | re.MULTILINE))


def test_the_spark_recipe_computes_its_sum_on_neaps_workers(neap, recipe):
    # `timeout` stops the driver's JVM too, and not only the shell.
    output = subprocess.check_output(["timeout", str(RECIPE_SECONDS), "sh", "-ec", recipe], text=True)

    assert f"total: {sum(number * number for number in range(1000))}\n" in output
    assert "Asked to launch executor" in subprocess.getoutput("neap logs spark-workers")
    wait_until(lambda: not neap.unfinished_jobs(), "the recipe's jobs have ended")
    assert [job["name"] for job in neap.jobs()] == ["spark-master", "spark-workers"]


def test_spark_workers_that_are_requeued_find_a_master_that_has_restarted(neap, recipe):
    for line in recipe.splitlines():
        if line.startswith("neap submit"):
            subprocess.run(["sh", "-ec", line], check=True)

    def master_attempt():
        return neap.json("status spark-master")["tasks"][0]["attempt"]

    def worker_log():
        return subprocess.getoutput("neap logs spark-workers/1")

    wait_until(lambda: "Successfully registered" in worker_log(), "a worker has found the master")
    neap.run("requeue spark-master")
    wait_until(lambda: master_attempt() == 2, "the master has restarted")
    neap.run("requeue spark-workers")

    url = subprocess.check_output(["./spark.sh", "url"], text=True, timeout=RECIPE_SECONDS).strip()
    wait_until(
        lambda: f"Successfully registered with master {url}" in worker_log(), "a worker has found the new master"
    )
