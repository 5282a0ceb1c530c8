import os
import signal
import subprocess
from contextlib import suppress
from pathlib import Path

import pytest

pytest.register_assert_rewrite("slurm_jobs")

from slurm_jobs import output_of, unfinished_jobs, wait_until  # noqa: E402


@pytest.fixture
def slurm_folder(tmp_path, monkeypatch):
    """Gives a test a working folder and a home of its own, and afterwards cancels the jobs that it has left."""
    if "NEAP_CLIENTS_PRIVATE_CLUSTER" not in os.environ:
        pytest.fail("start these tests with tests/clients/run.sh, which gives them a cluster of their own")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("NXF_HOME", str(tmp_path / "nextflow-home"))
    # Jobs import the functions of job_functions.py by name.
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parent))
    yield tmp_path
    left = unfinished_jobs()
    if left:
        output_of("scancel", *left)
        wait_until(lambda: not unfinished_jobs(), "the test's jobs have ended")


@pytest.fixture
def start_engine(slurm_folder):
    """Starts a workflow engine with its output in engine.log, and kills it if it outlasts the test."""
    engines = []

    def start(*command):
        with open(slurm_folder / "engine.log", "w") as log:
            # A shell starts background jobs with SIGINT ignored, and the engine would inherit that.
            engine = subprocess.Popen(
                ["env", "--default-signal=INT", *map(str, command)],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )
        engines.append(engine)
        return engine

    yield start
    for engine in engines:
        if engine.poll() is None:
            with suppress(ProcessLookupError):
                os.killpg(engine.pid, signal.SIGKILL)
            engine.wait()
        # pytest shows this if the test has failed.
        print((slurm_folder / "engine.log").read_text())
