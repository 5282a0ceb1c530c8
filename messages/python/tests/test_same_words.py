"""The same words give the same message, whether the `neap` command or this package sends them."""

import asyncio
import os
import random
import subprocess
import warnings

from neap import Access, Client, JobWarning, Refused
from neap.wire import Connection, decode

CASES = 120
SWITCHES = ["cpu_cap", "gang", "spread", "launcher", "service", "env_all", "private_shm", "scratch", "master"]
#: What a service takes for a field that is left out. Other fields default to nothing, false or 0.
DEFAULTS = {
    "queue": "default",
    "master": "builtin",
    "master_timeout_ms": 60_000,
    "requeue": True,
    "tasks": "0",
    "stop_timeout_ms": 10_000,
    "on_node_lost": "keep",
    "class": "guaranteed",
}


def random_options(rng):
    def number():
        return rng.choice([str(rng.randint(1, 999)), f"{rng.uniform(0.01, 99):.{rng.randint(1, 5)}f}"])

    def memory():
        return (
            number() + rng.choice(["", " "]) + rng.choice(["M", "m", "MB", "MiB", "Mi", "G", "gb", "K", "T", "", "x"])
        )

    def cpu():
        return number() + rng.choice(["", "", "", "m"])

    def span(amount):
        return rng.choice([amount(), f"{amount()}..", f"{amount()}..{amount()}"])

    def length():
        units = [unit for unit in ["d", "h", " min", "s", "ms"] if rng.random() < 0.3]
        whole = rng.choice(["", " "]).join(f"{rng.randint(1, 99)}{unit}" for unit in units)
        return rng.choice([whole, whole, number() + rng.choice(["h", "m", "s", "d", ""]), "01:30:00", "5s2m"])

    choices = {
        "mem": rng.choice([span(memory), span(memory), "256M.."]),
        "cpu": rng.choice([span(cpu), span(cpu), "1"]),
        "time_limit": length(),
        "stop_timeout": length(),
        "master_timeout": length(),
        "warn": f"SIGUSR1@{rng.randint(1, 99)}s",
        "on_resize": "SIGUSR2",
        "resource": [f"gpu={rng.randint(0, 2)}", "licence=1"],
        "class_": rng.choice(["guaranteed", "opportunistic", "any"]),
        "profile": "large",
        "promise_top": True,
        "kind": "align reads",
        "array": rng.choice(["1-4", "1,5,7"]),
        "each_line": "lines.txt",
        "max_parallel": rng.randint(0, 5),
        "port": ["db", "web"],
        "name": "words",
        "queue": "lab",
        "priority": rng.randint(-5, 5),
        rng.choice(["after", "after_any", "after_failure", "after_each"]): rng.choice(["first", 1]),
        "not_before": rng.choice(["2090-01-31", "2090-07-01 22:00", "2090-01-31T22:00:00+02:00", "soon"]),
        "node": "node-1",
        "node_label": ["disk=ssd", "zone=a"],
        "require": "keeper-handover",
        "retries": rng.randint(0, 3),
        "requeue": rng.choice(["on", "off"]),
        "on_node_lost": rng.choice(["keep", "stop"]),
        "env": ["A=b=c", "HOME"],
        "cwd": rng.choice(["/", "./folder", "folder/..", "missing"]),
        "ship": "folder",
        "stdout": rng.choice(["out/{job}/{index}", "{index}.txt", "missing/{index}.txt"]),
        "stderr": "/dev/null",
    } | dict.fromkeys(SWITCHES, True)
    names = {*rng.sample(sorted(choices), 4), rng.choice(["mem", "cpu", "time_limit"])}
    return {name: choices[name] for name in sorted(names)} | {"suspended": True}


def as_flags(options):
    flags = []
    for name, values in options.items():
        flag = "--" + name.rstrip("_").replace("_", "-")
        for value in values if isinstance(values, list) else [values]:
            flags.append(flag if value is True else f"{flag}={value}")
    return flags


def essence(message):
    """Leaves out the defaults, the random ids, and the size of an archive, which depends on its padding."""
    if not isinstance(message, dict):
        return message
    fields = {key: essence(value) for key, value in message.items() if key not in ("request", "upload", "pieces")}
    if "ship" in fields:
        fields["ship"] = message["ship"] is not None
    return {key: value for key, value in fields.items() if (value != DEFAULTS[key] if key in DEFAULTS else value)}


def test_random_options_give_the_job_that_the_command_line_gives_or_are_refused_by_both(neap, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    (tmp_path / "folder").mkdir()
    (tmp_path / "lines.txt").write_text("a\n\nb\nc\n")
    neap("queue set lab")
    neap("profile set large --cpu 2..3 --mem 1G --resource gpu=1")
    neap("submit --name first --suspended --array 0-9 -- true")
    warnings.simplefilter("ignore", JobWarning)

    async def compare():
        listener = await Connection.open(Access.from_env(), patience=60)
        sent = []

        async def note(message):
            sent.append(decode(message.data))

        await listener.nats.subscribe(listener.subject("admin", "submit_v2"), cb=note)
        await listener.nats.flush()

        async def last_sent(count_before):
            while len(sent) == count_before:  # noqa: ASYNC110
                await asyncio.sleep(0.001)
            return essence(sent[-1])

        async def by_command(command, options):
            words = [os.environ["NEAP_PROGRAM"], "submit", *as_flags(options), "--", *command]
            quiet = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.DEVNULL)
            process = await asyncio.create_subprocess_exec(*words, env=os.environ, **quiet)
            return await process.wait() == 0

        async def by_package(command, options):
            try:
                await client.submit(command, **options)
            except (ValueError, FileNotFoundError, Refused):
                return False
            return True

        accepted = 0
        async with asyncio.timeout(300), await Client.connect() as client:
            for seed in range(int(os.getenv("NEAP_TEST_CASES", CASES))):
                rng = random.Random(seed)
                command = rng.choice([["echo", "a b"], ["mpirun.mpich", "./a.out"]])
                options = random_options(rng)
                messages = []
                for submit in [by_command, by_package]:
                    count_before = len(sent)
                    is_accepted = await submit(command, options)
                    await listener.nats.flush()
                    messages.append(await last_sent(count_before) if is_accepted else None)
                assert messages[0] == messages[1], f"seed {seed}: {options}"
                accepted += messages[0] is not None
        await listener.nats.close()
        assert accepted > CASES / 10

    asyncio.run(compare())
