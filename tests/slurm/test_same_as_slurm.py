import difflib
import re

import clusters
import pytest

CLOCK_TIMES = {
    r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d": "YYYY-MM-DDThh:mm:ss",
    r"[A-Z][a-z]{2} [A-Z][a-z]{2} \d\d \d\d:\d\d:\d\d \d{4}": "Day Mon DD hh:mm:ss YYYY",
}


def without_folder_and_times(record):
    text = record.transcript.replace(str(record.folder), "/CASE")
    for pattern, placeholder in CLOCK_TIMES.items():
        text = re.sub(pattern, placeholder, text)
    return text


def expected_of(other, slurm):
    """Slurm's transcript, with the other side's job ids and partition. A job's id may be padded with zeros."""
    ids = dict(zip(slurm.jobs, other.jobs, strict=False))
    text = without_folder_and_times(slurm).replace(slurm.side.partition, other.side.partition)
    return re.sub(r"[1-9]\d*", lambda number: ids.get(number[0], number[0]), text)


def report(record):
    return f"{record.transcript}\n===== stderr, which is not compared\n{record.stderr}{record.surprises}"


@pytest.mark.parametrize(("topic", "name"), clusters.list_cases())
def test_same_as_slurm(topic, name, runs, pytestconfig):
    slurm, other = (run.result()[name] for run in runs[topic])
    for record in [slurm, other]:
        print(f"\n===== {topic}-{name} on {record.side.name}\n{report(record)}")
        if folder := pytestconfig.getoption("--transcripts"):
            folder.mkdir(parents=True, exist_ok=True)
            (folder / f"{topic}-{name}.{record.side.name}.txt").write_text(report(record))

    if slurm.surprises or not slurm.transcript:
        pytest.fail(f"The case does not work on Slurm itself:\n{report(slurm)}", pytrace=False)

    expected = expected_of(other, slurm).split("\n")
    actual = without_folder_and_times(other).split("\n")
    if actual != expected or other.surprises:
        difference = "\n".join(difflib.unified_diff(expected, actual, "Slurm", other.side.name, lineterm=""))
        pytest.fail(f"{difference}\n===== stderr of {other.side.name}\n{other.stderr}{other.surprises}", pytrace=False)
