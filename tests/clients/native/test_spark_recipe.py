"""The recipe for Spark, as the page has it. `-k "not spark"` leaves this out."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from neap_cluster import PROJECT, wait_until

RECIPE_SECONDS = 400


def test_the_spark_recipe_computes_its_sum_on_neaps_workers(neap, monkeypatch):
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
    section = (PROJECT / "docs/snakemake-dask-spark.md").read_text().partition("\n## Spark\n")[2]
    recipe = "".join(re.findall(r"^```sh\n(.*?)^```$", section, re.DOTALL | re.MULTILINE))

    # `timeout` stops the driver's JVM too, and not only the shell.
    output = subprocess.check_output(["timeout", str(RECIPE_SECONDS), "sh", "-ec", recipe], text=True)

    assert f"total: {sum(number * number for number in range(1000))}\n" in output
    assert "Asked to launch executor" in subprocess.getoutput("neap logs spark-workers")
    wait_until(lambda: not neap.unfinished_jobs(), "the recipe's jobs have ended")
    assert [job["name"] for job in neap.jobs()] == ["spark-master", "spark-workers"]
