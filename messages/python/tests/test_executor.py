"""Functions here are local or lambdas, so that they travel by value and a worker need not import this file."""

import asyncio
import compileall
import concurrent.futures as futures
import ctypes
import os
import shutil
import signal
import subprocess
import sys
import textwrap
import threading
import time
import traceback
from pathlib import Path

import pytest

import neap
from neap import Executor, RemoteError, SyncClient, WorkerDied
from neap.executor import program

SMALL = {"cpu": 0.1, "mem": "64M.."}
PATIENCE = 120


def until(condition):
    deadline = time.monotonic() + PATIENCE
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition was not met"
        time.sleep(0.02)
    return value


class Gate:
    """A call that notes each of its starts, and then waits until the gate is opened."""

    def __init__(self, folder):
        self.file = starts = folder / "starts"
        self.opened = opened = folder / "opened"
        starts.touch()

        def call(value=None):
            with starts.open("a") as file:
                print(os.getpid(), os.environ["NEAP_INDEX"], file=file)
            while not opened.exists():
                time.sleep(0.02)
            return value

        self.call = call

    def starts(self):
        return [tuple(map(int, line.split())) for line in self.file.read_text().splitlines()]

    def wait_for_start(self, number=1):
        """Returns the pid and the task's index of that start."""
        return until(lambda: self.starts()[number - 1 :])[0]

    def open(self):
        self.opened.touch()


@pytest.fixture
def gate(tmp_path):
    gate = Gate(tmp_path)
    yield gate
    gate.open()


@pytest.fixture(scope="module")
def client(cluster):
    with SyncClient() as client:
        yield client


@pytest.fixture(scope="module")
def pool(cluster):
    with Executor(4, idle_timeout="1h", **SMALL) as pool:
        yield pool


@pytest.fixture
def make_pool(cluster):
    """Unlike a `with`, this does not wait for the calls of a test that has failed."""
    pools = []

    def make(*arguments, **options):
        pools.append(Executor(*arguments, **SMALL | options))
        return pools[-1]

    yield make
    for pool in pools:
        pool.terminate_workers()


def start_script(folder, code):
    (folder / "script.py").write_text(textwrap.dedent(code))
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    # A test that was started in the background ignores SIGINT, and its children would too.
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        return subprocess.Popen([sys.executable, "script.py"], cwd=folder, text=True, **pipes)
    finally:
        signal.signal(signal.SIGINT, previous)


def test_many_short_calls_return_their_own_results(pool):
    offset = 7
    assert list(pool.map(lambda a, b: a * b + offset, range(3000), range(3000))) == [n * n + 7 for n in range(3000)]
    with futures.ThreadPoolExecutor(4) as threads:
        submitted = list(threads.map(lambda n: pool.submit(int, str(n), base=16), range(500)))
    assert [future.result(PATIENCE) for future in submitted] == [int(str(n), 16) for n in range(500)]


def test_a_script_sends_its_own_functions_and_classes_and_gets_their_prints(cluster, tmp_path, monkeypatch):
    monkeypatch.setenv("FLAVOUR", "mint")
    (tmp_path / "beside.py").write_text("def twice(n): return 2 * n")
    code = """
        import dataclasses, os, subprocess, sys, beside, neap
        SCALE = 1

        @dataclasses.dataclass
        class Point:
            x: int
            def scaled(self):
                return self.x * SCALE

        def work(point):
            print("å", os.getcwd(), os.environ["FLAVOUR"], sys.executable, end=" ")
            print("warning", file=sys.stderr)
            return Point(beside.twice(point.x))

        pool = neap.Executor(cpu=0.1)
        point = pool.submit(work, Point(2)).result()
        print(point == Point(4))
        SCALE = 10
        print(point.scaled(), pool.submit(Point.scaled, point).result())
        pool.submit(subprocess.run, ["sh", "-c", "sleep 0.2; cat; echo before the exit"])
    """
    script = start_script(tmp_path, code)
    stdout, stderr = script.communicate(timeout=PATIENCE)
    assert (script.returncode, stderr) == (0, "warning\n")
    assert stdout == f"å {tmp_path} mint {sys.executable} True\n40 40\nbefore the exit\n"


def test_later_workers_find_the_same_modules_after_the_caller_has_changed_its_folder(make_pool, tmp_path, monkeypatch):
    for name in ["first", "second"]:
        (tmp_path / name).mkdir()
        (tmp_path / name / "local.py").write_text(f"FOLDER = {name!r}")
    # This stands for the current folder, as in an interactive session.
    monkeypatch.syspath_prepend("")
    monkeypatch.chdir(tmp_path / "first")
    pool = make_pool(1)
    monkeypatch.chdir(tmp_path / "second")
    assert pool.submit(lambda: __import__("local").FOLDER).result(PATIENCE) == "first"


def test_a_cached_function_of_a_script_fails_its_call(cluster, tmp_path):
    code = """
        import functools, neap

        @functools.cache
        def twice(n): return 2 * n

        print(neap.Executor(cpu=0.1).submit(twice, 1).exception().__notes__)
    """
    stdout, _ = start_script(tmp_path, code).communicate(timeout=PATIENCE)
    assert "The worker could not unpickle the call" in stdout


def test_it_serves_an_event_loop(pool):
    async def cell():
        return await asyncio.get_running_loop().run_in_executor(pool, abs, -3)

    assert asyncio.run(cell()) == 3


def test_a_call_does_not_see_what_another_did_to_its_closure(pool):
    seen = []
    assert list(pool.map(lambda n: seen.append(n) or seen, range(20))) == [[n] for n in range(20)]


def test_calls_draw_their_own_numbers_with_functions_imported_from_random(pool):
    from random import Random, randrange, seed

    assert len(set(pool.map(lambda _: randrange(2**64), range(20)))) == 20
    assert pool.submit(lambda: seed(1) or randrange(2**64)).result(PATIENCE) == Random(1).randrange(2**64)
    own = Random()
    assert len(set(pool.map(lambda _: own.random(), range(20)))) == 1


def test_an_exception_comes_back_with_its_type_and_its_traceback(pool):
    class Picky(Exception):
        def __init__(self, step, loss):
            super().__init__(f"step {step} has loss {loss}")
            self.step = step

    def diverge():
        raise Picky(3, "nan")

    error = pool.submit(diverge).exception(PATIENCE)
    assert (type(error), str(error), error.step) == (Picky, "step 3 has loss nan", 3)
    assert 'in diverge\n    raise Picky(3, "nan")' in "".join(traceback.format_exception(error))
    assert pool.submit(open, "/missing").exception(PATIENCE).filename == "/missing"
    assert pool.submit(sys.exit, 4).exception(PATIENCE).code == 4


def test_what_cannot_be_pickled_fails_only_its_own_call(pool):
    class Unloadable:
        def __reduce__(self):
            return int, ("no number",)

    def raise_lock():
        raise ValueError("held", threading.Lock())

    for future, kind, words in [
        (pool.submit(id, threading.Lock()), TypeError, "the arguments cannot be pickled"),
        (pool.submit(id, Unloadable()), ValueError, "The worker could not unpickle the call"),
        (pool.submit(lambda: threading.Lock()), TypeError, "its result cannot be sent back"),
        (pool.submit(lambda: Unloadable()), ValueError, "the caller cannot unpickle its result"),
        (pool.submit(raise_lock), RemoteError, "ValueError: ('held'"),
    ]:
        error = future.exception(PATIENCE)
        assert type(error) is kind
        assert words in "".join(traceback.format_exception_only(error))
    assert pool.submit(abs, -1).result(PATIENCE) == 1


def test_large_arguments_and_results_arrive_whole_and_those_past_the_limit_are_refused(pool):
    large = os.urandom(20 * neap.MIB)
    assert pool.submit(lambda content: content[::-1], large).result(PATIENCE) == large[::-1]
    for future in [pool.submit(len, bytes(program.PICKLE_BYTES)), pool.submit(bytes, program.PICKLE_BYTES)]:
        with pytest.raises(ValueError, match="the limit is 256 MiB"):
            future.result(PATIENCE)


def test_a_call_that_crashes_fails_alone_and_no_call_runs_twice(pool, tmp_path):
    def work(number):
        with (tmp_path / "made").open("a") as file:
            print(number, file=file)
        if number == 50:
            os._exit(0)
        if number == 120:
            ctypes.string_at(0)
        return number

    submitted = [pool.submit(work, number) for number in range(200)]
    errors = {number: error for number, future in enumerate(submitted) if (error := future.exception(PATIENCE))}
    assert {number: (type(error), error.exit_code, error.signal) for number, error in errors.items()} == {
        50: (WorkerDied, 0, None),
        120: (WorkerDied, None, signal.SIGSEGV),
    }
    assert sorted(map(int, (tmp_path / "made").read_text().split())) == list(range(200))


def test_a_long_call_does_not_hold_up_short_ones_even_if_it_keeps_the_gil(make_pool):
    pool = make_pool(2)
    list(pool.map(abs, range(100)))
    long = pool.submit(lambda: ctypes.PyDLL(None).sleep(1000))
    assert list(pool.map(abs, range(100), timeout=PATIENCE)) == list(range(100))
    assert long.running()
    pool.terminate_workers()
    assert long.cancelled()


def test_the_pool_grows_to_its_limit_shrinks_to_nothing_and_grows_again(make_pool, client, gate):
    pool = make_pool(5, idle_timeout="200ms")
    results = pool.map(gate.call, range(8), timeout=PATIENCE)
    gate.wait_for_start(5)
    assert client.job(pool.job)["counts"] == {"pending": 0, "running": 5, "succeeded": 0, "failed": 0, "cancelled": 0}
    gate.open()
    assert list(results) == list(range(8))
    until(lambda: client.job(pool.job)["counts"]["succeeded"] == 5)
    assert pool.submit(abs, -1).result(PATIENCE) == 1
    pool.shutdown()
    assert client.job(pool.job)["state"] == "succeeded"


def test_a_call_runs_again_when_its_worker_is_taken_away(make_pool, cluster, gate):
    pool = make_pool(1, node="node-1")
    future = pool.submit(gate.call, "done")
    _, index = gate.wait_for_start(1)
    cluster("requeue", f"{pool.job}/{index}")
    _, index = gate.wait_for_start(2)
    cluster("cancel", f"{pool.job}/{index}")
    gate.wait_for_start(3)
    cluster("node drain node-1 --grace 0")
    cluster("node resume node-1")
    pid, _ = gate.wait_for_start(4)
    os.kill(pid, signal.SIGKILL)
    gate.wait_for_start(5)
    gate.open()
    assert future.result(PATIENCE) == "done"


def test_a_call_that_is_killed_twice_fails(pool):
    with pytest.raises(WorkerDied, match="was killed by SIGKILL"):
        pool.submit(lambda: os.kill(os.getpid(), signal.SIGKILL)).result(PATIENCE)


def test_with_requeue_off_an_interrupted_call_fails(make_pool, cluster, gate):
    pool = make_pool(1, node="node-1", requeue=False)
    future = pool.submit(gate.call)
    gate.wait_for_start()
    cluster("node drain node-1 --grace 0")
    cluster("node resume node-1")
    assert future.exception(PATIENCE).reason == "preempted"
    assert pool.submit(abs, -1).result(PATIENCE) == 1


def test_a_call_that_runs_out_of_memory_says_so(make_pool):
    def hoard():
        held = b"x" * (300 << 20)
        time.sleep(1000)
        return len(held)

    pool = make_pool(1, mem="64M")
    before, greedy, after = pool.submit(abs, -1), pool.submit(hoard), pool.submit(abs, -2)
    assert greedy.exception(PATIENCE).reason == "oom"
    assert (before.result(PATIENCE), after.result(PATIENCE)) == (1, 2)


def test_the_time_limit_and_the_retries_are_for_each_call(make_pool, gate):
    pool = make_pool(1, time_limit="1s", retries=1)
    assert pool.submit(gate.call).exception(PATIENCE).reason == "time_limit"
    assert len(gate.starts()) == 2


def test_a_call_runs_again_if_earlier_calls_have_used_up_its_queues_time_limit(make_pool, cluster, gate):
    cluster("queue set brief --max-time-limit 10s")
    pool = make_pool(1, queue="brief")
    earlier, future = pool.submit(abs, -1), pool.submit(gate.call)
    assert future.exception(PATIENCE).reason == "time_limit"
    assert earlier.result(0) == 1
    assert len(gate.starts()) == 2


def test_waiting_calls_can_be_cancelled_and_a_running_one_is_finished(make_pool, gate):
    pool = make_pool(1)
    list(pool.map(abs, range(50)))
    running, *waiting = [pool.submit(gate.call, number) for number in range(20)]
    gate.wait_for_start()
    assert not running.cancel()
    # A call that was sent ahead can be cancelled once the worker has given it back.
    until(waiting[0].cancel)
    pool.shutdown(wait=False, cancel_futures=True)
    with pytest.raises(RuntimeError, match="after shutdown"):
        pool.submit(abs, 1)
    assert not futures.wait(waiting, PATIENCE).not_done
    gate.open()
    pool.shutdown()
    assert running.result(0) == 0
    assert all(future.cancelled() for future in waiting)
    assert len(gate.starts()) == 1


def test_cancelling_the_job_breaks_the_executor(make_pool, client, gate):
    pool = make_pool(1)
    submitted = [pool.submit(gate.call) for _ in range(2)]
    gate.wait_for_start()
    client.cancel(pool.job)
    for future in submitted:
        with pytest.raises(futures.BrokenExecutor, match="has been cancelled"):
            future.result(PATIENCE)
    with pytest.raises(futures.BrokenExecutor):
        pool.submit(abs, 1)


def test_a_cluster_that_stays_out_of_reach_breaks_the_executor(neap, gate):
    with Executor(1, patience=5, **SMALL) as pool:
        submitted = [pool.submit(gate.call) for _ in range(2)]
        gate.wait_for_start()
        neap("down")
        for future in submitted:
            assert type(future.exception(PATIENCE)) is futures.BrokenExecutor


@pytest.mark.filterwarnings("ignore::neap.JobWarning")
def test_workers_that_cannot_start_or_fit_nowhere_are_an_error(make_pool, tmp_path):
    (tmp_path / "cloudpickle.py").write_text("raise ImportError('this one is damaged')")
    cases = {
        "cannot start: .*/no/python": {"python": "/no/python"},
        "(?s)cannot start: .*this one is damaged": {"env": {"PYTHONPATH": tmp_path}},
        "fit nowhere: 2 nodes are too small in memory": {"mem": "1T"},
        "fit nowhere: 2 nodes are too small in gpu": {"resource": {"gpu": 1}},
        "fit nowhere: no node has the labels disk=ssd": {"node_label": "disk=ssd"},
    }
    submitted = {words: make_pool(wait_for_nodes="0", **options).submit(abs, 1) for words, options in cases.items()}
    for words, future in submitted.items():
        with pytest.raises(futures.BrokenExecutor, match=words):
            future.result(PATIENCE)


def test_bad_options_are_refused_at_once(cluster):
    with pytest.raises(TypeError, match="'array' cannot be used here"):
        Executor(array="1-3")
    with pytest.raises(ValueError, match="must be from 1 to"):
        Executor(0)
    with pytest.raises(ValueError, match="idle_timeout: 5 is not a length of time"):
        Executor(idle_timeout=5)
    with pytest.raises(neap.Refused, match="nowhere"):
        Executor(queue="nowhere")


def test_the_package_is_imported_without_its_source_files(tmp_path):
    copy = shutil.copytree(Path(neap.__file__).parent, tmp_path / "neap")
    assert compileall.compile_dir(copy, legacy=True, quiet=1)
    for source in copy.rglob("*.py"):
        source.unlink()
    code = "import neap; print(neap.__file__)"
    assert subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, text=True) == f"{copy}/__init__.pyc\n"


def test_shipped_modules_can_be_imported(make_pool, tmp_path):
    (tmp_path / "sent.py").write_text("")
    file = make_pool(ship=tmp_path / "sent.py").submit(lambda: __import__("sent").__file__).result(PATIENCE)
    assert Path(file).name == "sent.py"
    assert Path(file).parent != tmp_path


def test_a_task_can_have_an_executor_with_only_its_own_login(cluster):
    code = "import neap\nwith neap.Executor(cpu=0.1) as pool: print(len(pool.submit(bytes, bytes(2**20)).result()))"
    assert cluster("run --cpu 0.1 --env HOME=/nowhere --", sys.executable, "-c", code) == f"{2**20}\n"


WAITING_SCRIPT = """
    import os, time, neap

    def wait():
        print("waiting", flush=True)
        while not os.path.exists("opened"):
            time.sleep(0.02)
        return "done"

    with neap.Executor(cpu=0.1, master_timeout="{}") as pool:
        print(pool.job, flush=True)
        print(pool.submit(wait).result())
"""


@pytest.fixture
def waiting_script(client, tmp_path):
    scripts = []

    def start(master_timeout):
        script = start_script(tmp_path, WAITING_SCRIPT.format(master_timeout))
        scripts.append(script)
        job = int(script.stdout.readline())
        assert script.stdout.readline() == "waiting\n"
        return script, job

    yield start
    for script in scripts:
        script.kill()
        script.communicate()


def test_ctrl_c_stops_the_workers(waiting_script, client):
    script, job = waiting_script("1h")
    script.send_signal(signal.SIGINT)
    assert script.wait(PATIENCE) == -signal.SIGINT
    assert client.wait(job, PATIENCE)["state"] == "cancelled"


def test_the_workers_of_a_killed_caller_end(waiting_script, client):
    script, job = waiting_script("2s")
    script.kill()
    ended = client.wait(job, PATIENCE)
    assert (ended["state"], ended["counts"]["running"]) == ("failed", 0)


def test_a_caller_that_was_suspended_past_the_master_timeout_goes_on_with_new_workers(waiting_script, client, gate):
    script, job = waiting_script("2s")
    script.send_signal(signal.SIGSTOP)
    assert client.wait(job, PATIENCE)["state"] == "failed"
    gate.open()
    script.send_signal(signal.SIGCONT)
    assert script.wait(PATIENCE) == 0
    assert script.stdout.read().endswith("done\n")


def test_a_caller_that_keeps_the_gil_past_the_master_timeout_has_its_call_run_again(make_pool, client, gate):
    pool = make_pool(1, master_timeout="2s")
    future = pool.submit(gate.call, "done")
    gate.wait_for_start()
    job = pool.job
    ctypes.PyDLL(None).system(f"timeout {PATIENCE} '{os.environ['NEAP_PROGRAM']}' wait {job}".encode())
    assert client.job(job)["state"] == "failed"
    gate.wait_for_start(2)
    gate.open()
    assert future.result(PATIENCE) == "done"
