import asyncio
import functools
import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

from neap import GIB, MIB, OPEN_MEM, Access, Client, Master, Refused

EXAMPLES = Path(__file__).parents[1] / "examples"
SLEEP = {"command": ["sleep", "1000"], "size": {"cpu_millis": 100, "mem_bytes": 32 * MIB}}


def with_client(test):
    async def run():
        async with asyncio.timeout(120), await Client.connect() as client:
            await test(client)

    @functools.wraps(test, assigned=["__name__"])
    def wrapper(neap):
        asyncio.run(run())

    del wrapper.__wrapped__
    return wrapper


async def first(events, kind):
    return await anext(event async for event in events if event["kind"] == kind)


@with_client
async def test_a_job_runs_and_its_output_and_events_can_be_read(client):
    job = await client.submit({"name": "många", "command": ["sh", "-c", "seq 100000; echo no >&2; exit 3"]})
    assert (await client.wait("många"))["state"] == "failed"
    assert await client.logs(job) == "".join(f"{number}\n" for number in range(1, 100001)).encode()
    assert await client.logs(job, stream="stderr") == b"no\n"
    assert (await first(client.events(job=job), "task_ended"))["exit_code"] == 3

    assert await client.retry(job) == 1
    await client.wait(job)
    assert [task["attempt"] for task in await client.tasks(job)] == [2]
    assert await client.jobs() == []
    assert len(await client.jobs(finished=True)) == 1


@with_client
async def test_admin_commands_take_effect(client):
    await client.set_node("node-2", {"mem_bytes": GIB, "labels": {"disk": "ssd"}})
    await client.drain("node-1")
    await client.set_queue("a.b", {"weight": 2, "max": {"mem_bytes": GIB}})
    await client.set_profile("small", SLEEP["size"])
    job = await client.submit({**SLEEP, "queue": "a.b", "tasks": "1-600", "max_parallel": 1})
    assert (await first(client.events(job=job), "task_started"))["node"] == "node-2"
    await client.resize(job, {"mem_bytes": 64 * MIB}, index=1)

    assert [(node["state"], node["labels"]) for node in await client.nodes()] == [
        ("drained", {}),
        ("ready", {"disk": "ssd"}),
    ]
    assert [(queue["name"], queue["allocated"]["mem_bytes"] // MIB) for queue in await client.queues()] == [
        ("a", 64),
        ("a.b", 64),
        ("default", 0),
    ]
    assert len(await client.tasks(job)) == 600
    assert await client.cancel(job) == 600
    assert list(await client.profiles()) == ["small"]
    await client.wait(job)
    await client.remove_queue("a.b")
    await client.remove_profile("small")
    assert (await client.resume("node-1"))["state"] == "ready"
    assert len(await client.queues()) == 2


@with_client
async def test_mistakes_are_refused_with_a_code(client):
    mistakes = {
        "not_found": client.wait(7),
        "invalid": client.set_queue("a", {"max": {"cpu": 1000}}),
        "too_large": client.submit({"command": ["x" * 2 * MIB]}),
    }
    for code, mistake in mistakes.items():
        with pytest.raises(Refused) as refusal:
            await mistake
        assert refusal.value.code == code
    with pytest.raises(ValueError, match="not a name"):
        await Client.connect(Access(url="nats://127.0.0.1:1", name="a b.>"))


@with_client
async def test_a_size_may_leave_out_cpu_or_memory(client):
    async def size_of(size):
        job = await client.job(await client.submit({"command": ["true"], "size": size}))
        return [job["size"][key] for key in ["cpu_millis", "mem_bytes", "max_mem_bytes"]]

    assert await size_of({"mem_bytes": 64 * MIB}) == [1000, 64 * MIB, None]
    assert await size_of({"cpu_millis": 500}) == [500, 256 * MIB, OPEN_MEM]
    assert await size_of({"max_mem_bytes": 64 * MIB}) == [1000, 64 * MIB, 64 * MIB]


@with_client
async def test_a_value_of_the_wrong_type_is_refused_by_its_name(client):
    mistakes = {
        "size.mem_bytes is '1G', and must be an int": {"size": {"mem_bytes": "1G"}},
        "size is '1G', and must be a dict": {"size": "1G"},
        "command is 'echo hi', and must be a list": {"command": "echo hi"},
        "command[1] is 3, and must be a str": {"command": ["sleep", 3]},
        "env['N'] is 1, and must be a str": {"env": {"N": 1}},
        "cwd is PosixPath('/tmp'), and must be a str": {"cwd": Path("/tmp")},
        "retries is -1, and must be 0 or more": {"retries": -1},
    }
    for message, mistake in mistakes.items():
        with pytest.raises(Refused, match=re.escape(message)):
            await client.submit({"command": ["true"], **mistake})


@with_client
async def test_a_second_master_finds_the_tasks_running_and_fences_the_first(client):
    async with await Master.start(client) as old:
        [index] = await old.ask(1, {**SLEEP, "size": {**SLEEP["size"], "cpu_millis": 10, "class": "opportunistic"}})
        pid = (await first(old.events(), "task_started"))["pid"]
        async with await Master.attach(client, old.job) as new:
            assert [(task["index"], task["pid"]) for task in new.found] == [(index, pid)]
            for fenced in [old.release([index]), first(old.events(), "task_ended")]:
                with pytest.raises(Refused, match="another"):
                    await fenced

            await new.promote(index)
            assert (await first(new.events(), "task_resized"))["class"] == "guaranteed"
            await client.drain((await client.tasks(new.job))[0]["node"], grace="1h")
            assert (await first(new.events(), "task_warned"))["index"] == index
            await new.release([index])
            assert (await first(new.events(), "task_ended"))["reason"] == "cancelled"
            await new.finish()
    assert (await client.wait(old.job))["state"] == "succeeded"


def test_the_phases_example_resizes_its_workers_in_place(neap):
    printed = neap("run --master --cpu 0.1 --", sys.executable, EXAMPLES / "phases.py")
    assert [line.split(":")[0] for line in printed.splitlines()] == ["load", "compute", "write"]
    events = [json.loads(line) for line in neap("events --json").splitlines()]
    of_worker = [event for event in events if event.get("index") == 1]
    sizes = [event["size"]["mem_bytes"] // MIB for event in of_worker if event["kind"] == "task_resized"]
    assert list(dict.fromkeys(sizes)) == [256, 128, 32]
    assert {event.get("attempt", 1) for event in of_worker} == {1}


def test_the_spread_example_serves_its_queue_by_its_own_rule(neap):
    neap("queue set web --planner spread")
    neap("submit --queue web --array 1-4 -- true")
    packed = neap("run --array 1-4 -- printenv NEAP_NODE")
    assert len(set(packed.split())) == 1
    assert "the planner spread" in neap("why 1")

    with subprocess.Popen([sys.executable, EXAMPLES / "spread.py", "web"]) as planner:
        try:
            neap("wait 1")
        finally:
            planner.kill()
    nodes = [task["node"] for task in json.loads(neap("status 1 --json"))["tasks"]]
    assert sorted(nodes) == ["node-1", "node-1", "node-2", "node-2"]


def test_a_client_inside_a_task_reaches_that_tasks_cluster(neap):
    code = """
import asyncio, neap
async def main():
    async with await neap.Client.connect() as client:
        print((await client.wait(await client.submit({"command": ["true"]})))["state"])
asyncio.run(main())
"""
    assert neap("run --env HOME=/nowhere --", sys.executable, "-c", code) == "succeeded\n"
