import asyncio
import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest

from neap import MIB, Client, JobWarning, Refused, SyncClient

SMALL = {"cpu": 0.1, "mem": "32M"}


@pytest.fixture
def client(cluster, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with SyncClient() as client:
        yield client


def run(client, script, **options):
    job = client.submit(["sh", "-c", script], **SMALL, **options)
    assert client.wait(job, "2m")["state"] == "succeeded", client.output(job, stream="stderr")
    return client.output(job)


def test_a_job_runs_in_the_callers_folder_and_its_status_and_output_can_be_read(client, tmp_path):
    script = 'echo "$NEAP_INDEX $PWD $WHO"; echo oh >&2; exit $NEAP_INDEX'
    job = client.submit(["sh", "-c", script], name="greet", array=range(2), env={"WHO": "åsa"}, **SMALL)
    assert client.wait("greet")["state"] == "failed"
    assert client.output(job) == f"0 {tmp_path} åsa\n1 {tmp_path} åsa\n"
    assert client.output(job, 1, "stderr") == "oh\n"
    assert [task["exit_code"] for task in client.status(job)["tasks"]] == [0, 1]
    assert client.jobs(name="gr*") == []
    assert [found["id"] for found in client.jobs(name="gr*", finished=True)] == [job]
    assert client.retry(job) == 1


def test_a_wait_that_times_out_leaves_the_job_running_until_it_is_cancelled(client):
    job = client.submit(["sleep", 1000], array="1-3", **SMALL)
    follower = client.submit(["true"], after=job, **SMALL)
    with pytest.raises(TimeoutError, match=f"job {job} has not ended"):
        client.wait(job, timedelta(milliseconds=100))
    assert client.output(follower) == ""
    assert client.cancel(job, [1, 3]) == 2
    assert job in [found["id"] for found in client.jobs()]
    client.cancel(job)
    assert client.wait(follower)["state"] == "cancelled"


def test_each_line_reaches_the_task_with_its_number(client, tmp_path):
    show = 'echo "$NEAP_INDEX:$NEAP_LINE"'
    (tmp_path / "list.txt").write_bytes("a b\r\n\r\n \t\r ç \n".encode("utf-16"))
    assert run(client, show, each_line="list.txt") == "1:a b\n4: ç \n"

    on_several_pages = [letter * 50_000 if letter != " " else "" for letter in "ab c  def"]
    expected = [f"{number}:{line}" for number, line in enumerate(on_several_pages, start=1) if line]
    assert run(client, show, each_line=on_several_pages).splitlines() == expected


def test_lines_are_renumbered_with_a_warning_if_their_gaps_make_the_job_too_large(client):
    with pytest.warns(JobWarning, match="numbered from 1"):
        job = client.submit(["true"], each_line=["x", ""] * 60_000, suspended=True)
    assert client.request("status", {"job": job, "tasks": "60000"})["tasks"][0]["line"] == "x"
    assert client.cancel(job) == 60_000


def test_shipped_files_and_standard_input_reach_a_private_folder(client, tmp_path):
    (tmp_path / "a/b").mkdir(parents=True)
    (tmp_path / "a/b/large").write_bytes(os.urandom(MIB))
    (tmp_path / "a/tool").write_text("#!/bin/sh\ncat\n")
    (tmp_path / "a/tool").chmod(0o755)
    (tmp_path / "link").symlink_to("a/tool")
    script = f"cmp b/large {tmp_path}/a/b/large && ./link && ls"
    assert run(client, script, ship=["a/b", tmp_path / "link"], stdin="input\n") == "input\nb\nlink\n"
    assert run(client, "ls", ship="a/.") == "b\ntool\n"
    assert run(client, "cat; pwd", stdin=b"in ") == f"in {tmp_path}\n"


def test_the_async_client_takes_the_same_words(client, tmp_path):
    (tmp_path / "data").write_text("shipped\n")

    async def main():
        async with await Client.connect() as other:
            job = await other.submit(["sh", "-c", "cat $NEAP_LINE"], each_line=["data"], ship="data", **SMALL)
            await other.wait(job)
            return await other.output(job)

    assert asyncio.run(main()) == "shipped\n"


def test_the_async_client_cancels_a_list_of_tasks(client):
    job = client.submit(["true"], array="1-3", suspended=True, **SMALL)

    async def main():
        async with await Client.connect() as other:
            return await other.cancel(job, [1, 3])

    assert asyncio.run(main()) == 2
    assert client.cancel(job) == 1


def test_threads_share_a_client_and_it_works_inside_an_event_loop(client):
    with ThreadPoolExecutor(8) as threads:
        outputs = list(threads.map(lambda number: run(client, f"echo {number}"), range(8)))
    assert outputs == [f"{number}\n" for number in range(8)]

    async def cell():
        with SyncClient() as inner:
            return run(inner, "echo inside")

    assert asyncio.run(cell()) == "inside\n"


def test_a_job_that_no_node_can_run_and_output_that_was_dropped_are_warned_of(client):
    with pytest.warns(JobWarning, match="node"):
        client.cancel(client.submit(["true"], mem="1T"))
    with pytest.warns(JobWarning, match="dropped"):
        assert len(run(client, "head -c 20M /dev/zero")) < 20 * MIB


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"mem": 512}, ValueError, "mem: 512 is not an amount of memory: add a unit, as in 512M or 512G"),
        ({"mem": "2G..1G"}, ValueError, "its low end comes first"),
        ({"cpu": "lots"}, ValueError, "cpu: 'lots' is not an amount of CPU"),
        ({"time_limit": 90}, ValueError, "time_limit: 90 is not a length of time"),
        ({"timelimit": "1h"}, TypeError, "did you mean 'time_limit'?"),
        ({"gpus": 1}, TypeError, 'write resource={"gpu": 1}'),
        ({"array": 10}, ValueError, "range(100)"),
        ({"array": "9-1"}, Refused, "a range runs upwards"),
        ({"requeue": "never"}, ValueError, "write True or False"),
        ({"env": {"A": None}}, ValueError, "the value of A is None"),
        ({"array": "1", "each_line": ["a"]}, ValueError, "array cannot be used with each_line"),
        ({"each_line": ["a\nb"]}, ValueError, "more than one line"),
        ({"each_line": []}, ValueError, "nothing to run"),
        ({"ship": "missing"}, FileNotFoundError, "missing"),
        ({"stdout": "missing/{index}.txt"}, FileNotFoundError, "there is no folder"),
        ({"spread": True}, ValueError, "add gang=True"),
        ({"profile": "huge"}, Refused, "no profile named huge"),
        ({"after": "nobody"}, Refused, "nobody"),
    ],
)
def test_a_bad_option_is_named_and_submits_nothing(client, options, error, message):
    before = len(client.jobs(finished=True))
    with pytest.raises(error, match=re.escape(message)):
        client.submit(["true"], **options)
    assert len(client.jobs(finished=True)) == before


def test_a_command_that_is_one_string_is_refused(client):
    with pytest.raises(TypeError, match="must be a list"):
        client.submit("echo hello")


def test_a_client_that_is_closed_or_forked_says_so_and_one_left_open_ends_quietly(client):
    code = """
import os, neap
client = neap.SyncClient()
if os.fork() == 0:
    try:
        client.jobs()
    except RuntimeError as error:
        print(error, flush=True)
    os._exit(0)
os.wait()
"""
    ended = subprocess.run([sys.executable, "-Wignore", "-c", code], capture_output=True, text=True, timeout=120)
    assert "before a fork" in ended.stdout
    assert (ended.returncode, ended.stderr) == (0, "")
    client.close()
    with pytest.raises(RuntimeError, match="closed"):
        client.jobs()
