"""Runs the cases of one file on a cluster of their own, and reads what they left."""

import os
import pwd
import re
import subprocess
from dataclasses import dataclass
from pathlib import Path

HERE = Path(__file__).parent
CASE_SECONDS = 120
# Slurm's shortest time limit is a minute, and it looks at limits only every 30 s.
SLOW_CASE_SECONDS = {"time_limit": 240}
GPUS = {"gpus": 2}


@dataclass(frozen=True)
class Side:
    """One side of the comparison. All sides' names, partitions and job ids are equally wide, so columns line up."""

    name: str
    is_slurm: bool
    partition: str
    first_job_id: int


# No case prints a number from 601 to 999 that is not a job's id.
ORACLE = Side("real", is_slurm=True, partition="general", first_job_id=601)
SECOND_SLURM = Side("twin", is_slurm=True, partition="general", first_job_id=100)
NEAP = Side("neap", is_slurm=False, partition="default", first_job_id=100)


@dataclass(frozen=True)
class Record:
    """What one case did on one side."""

    side: Side
    folder: Path
    transcript: str
    stderr: str
    jobs: list[str]
    surprises: str


def list_cases() -> list[tuple[str, str]]:
    """Returns the topic, which is the file's name, and the name of each case. The slow topics come first."""
    files = sorted(HERE.glob("cases/*.sh"), key=lambda file: (file.stem not in SLOW_CASE_SECONDS, file.stem))
    return [(file.stem, name) for file in files for name in re.findall(r"^case_(\w+)\(\)", file.read_text(), re.M)]


def run_cases(side: Side, topic: str, names: list[str], parent: Path) -> dict[str, Record]:
    folder = parent / side.name / topic
    folder.mkdir(parents=True)
    gpus = GPUS.get(topic, 0)
    environment = {name: os.environ[name] for name in ["PATH", "TMPDIR", "NEAP_NATS_SERVER"] if name in os.environ}
    environment |= {
        "HOME": str(folder),
        "USER": pwd.getpwuid(os.getuid()).pw_name,
        "LC_ALL": "C",
        "PARTITION": side.partition,
    }
    if side.is_slurm:
        cluster = [str(HERE / "with-slurm.sh")]
        environment |= {"WITH_SLURM_GPUS": str(gpus), "WITH_SLURM_CONF": f"FirstJobId={side.first_job_id}"}
    else:
        cluster = [str(HERE / "with-neap.sh"), os.environ["NEAP_PROGRAM"], str(gpus), str(side.first_job_id)]
        cluster.append(str(parent / "neap.backup"))

    seconds = SLOW_CASE_SECONDS.get(topic, CASE_SECONDS)
    cases = [str(HERE / "run-cases.sh"), str(HERE / "cases" / f"{topic}.sh"), str(folder), str(seconds), *names]
    log = folder / "cluster.log"
    with log.open("w") as output:
        ended = subprocess.run(
            cluster + cases, cwd=folder, env=environment, stdin=subprocess.DEVNULL, stdout=output, stderr=output
        )
    if ended.returncode != 0:
        raise RuntimeError(f"{cluster[0]} exited with {ended.returncode}:\n{log.read_text()}")
    return {name: read_record(side, folder / name) for name in names}


def read_record(side: Side, folder: Path) -> Record:
    def read(name: str) -> str:
        # Path.read_text would turn a terminal's CRLF into LF.
        return (folder / name).read_bytes().decode(errors="backslashreplace")

    return Record(side, folder, read("transcript"), read("stderr"), read("jobs").split(), read("surprises"))
