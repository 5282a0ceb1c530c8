"""Runs the pipeline once, in the current folder and on the Slurm commands that are on PATH, and checks its results.

    measure.py LABEL SAMPLES

steps.csv comes from a run of nf-core/rnaseq on 39 samples. Of the processes that ran for each sample, it has the 15
that booked the most memory for the longest, 95% of the whole: their requests, and their least and most peak and run
time, rounded. That run was traced by Bader, Skalski, Lehmann, Scheinert, Will, Thamsen and Kao, "Sizey",
IEEE CLUSTER 2024.
"""

import csv
import json
import subprocess
import sys
import zlib
from pathlib import Path
from typing import Any

import task

HERE = Path(__file__).resolve().parent
# run.sh's node of 4 GiB stands for one of 128 GiB.
MEMORY_DIVISOR = 32
TIME_DIVISOR = 120
# What a task uses before it fills its memory.
INTERPRETER_MIB = 8
# nf-core's time limits of 8 and 16 hours, for its requests of 6 and 12 CPUs. Slurm backfills by them.
LIMIT_MINUTES_BY_CPUS = {6: 4, 12: 8}
# Multiples of this spread evenly between 0 and 1, however many are taken, and in no rising order.
GOLDEN_SECTION = 0.618034
# This repeats main.nf, so that the results are checked against something other than the pipeline itself.
INPUT_STEP = {
    "FASTQC": "READS",
    "TRIM": "READS",
    "ALIGN": "TRIM",
    "QUANTIFY_READS": "TRIM",
    "QUANTIFY_ALIGNED": "ALIGN",
    "SORT": "ALIGN",
    "MARK_DUPLICATES": "SORT",
    "QUALIMAP": "MARK_DUPLICATES",
    "COVERAGE": "MARK_DUPLICATES",
    "READ_DUPLICATION": "MARK_DUPLICATES",
    "READ_DISTRIBUTION": "MARK_DUPLICATES",
    "JUNCTION_SATURATION": "MARK_DUPLICATES",
    "JUNCTION_ANNOTATION": "MARK_DUPLICATES",
    "ASSEMBLE": "MARK_DUPLICATES",
    "BAM_STAT": "MARK_DUPLICATES",
}


def between(least: str, most: str, sample: int) -> float:
    share = (0.5 + sample * GOLDEN_SECTION) % 1
    return float(least) + (float(most) - float(least)) * share


def scaled_mib(gib: float) -> int:
    return round(gib * 1024 / MEMORY_DIVISOR)


def plan_step(row: dict[str, str], samples: int) -> dict[str, Any]:
    tasks = []
    for sample in range(samples):
        peak_gib = between(row["least_peak_gib"], row["most_peak_gib"], sample)
        seconds = between(row["least_seconds"], row["most_seconds"], sample)
        peak_mib = max(1, scaled_mib(peak_gib) - INTERPRETER_MIB)
        tasks.append({"peak_mib": peak_mib, "wait_seconds": round(seconds / TIME_DIVISOR, 2)})
    cpus = int(row["cpus"])
    return {
        "cpus": cpus,
        "requested_mib": scaled_mib(float(row["requested_gib"])),
        "limit_minutes": LIMIT_MINUTES_BY_CPUS[cpus],
        "tasks": tasks,
    }


def prepare(samples: int) -> dict[str, Any]:
    """Writes the pipeline's inputs and parameters, and returns the plan of each step."""
    with open(HERE / "steps.csv") as file:
        steps = {row["step"]: plan_step(row, samples) for row in csv.DictReader(file)}
    Path("plan.json").write_text(json.dumps({"samples": samples, "steps": steps, "python": sys.executable}))
    Path("reads").mkdir()
    for sample in range(samples):
        Path(f"reads/{sample}").write_text(f"the reads of sample {sample}\n")
    return steps


def run_pipeline() -> None:
    command = ["nextflow", "run", str(HERE / "main.nf"), "-params-file", "plan.json", "-ansi-log", "false"]
    engine = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    if engine.returncode != 0:
        sys.exit(f"the pipeline failed:\n{engine.stdout}{engine.stderr}")


def check_results(steps: dict[str, Any], samples: int) -> None:
    for sample in range(samples):
        expected = {"READS": Path(f"reads/{sample}").read_bytes()}
        for step, input_step in INPUT_STEP.items():
            name = f"{step}.{sample}"
            block = task.block_of(name, expected[input_step])
            expected[step] = task.result_of(zlib.crc32(block) * steps[step]["tasks"][sample]["peak_mib"])
            if Path("results", name).read_bytes() != expected[step]:
                sys.exit(f"the pipeline's result {name} is wrong")


def report(label: str) -> None:
    outcome = json.loads(Path("outcome.json").read_text())
    starts = 0
    run_seconds = 0.0
    cpu_seconds = 0.0
    for line in Path("tasks.log").read_text().splitlines():
        event, _name, *seconds = line.split()
        if event == "start":
            starts += 1
        else:
            run_seconds += float(seconds[0])
            cpu_seconds += float(seconds[1])
    print(f"{label}_makespan {outcome['makespan_seconds']:.1f} s")
    print(f"{label}_succeeded {outcome['succeeded']} tasks")
    print(f"{label}_failed {outcome['failed']} tasks")
    # These are all starts but each task's first, whether Nextflow or the cluster started it again.
    print(f"{label}_restarted {starts - outcome['succeeded']} tasks")
    print(f"{label}_task_time {run_seconds:.1f} s")
    print(f"{label}_task_cpu_time {cpu_seconds:.1f} s")


def main() -> None:
    label = sys.argv[1]
    samples = int(sys.argv[2])
    steps = prepare(samples)
    run_pipeline()
    check_results(steps, samples)
    report(label)


if __name__ == "__main__":
    main()
