from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import clusters
import pytest

# The cases mostly wait, so this is more than there may be CPUs.
CLUSTERS_AT_ONCE = 10


def pytest_addoption(parser):
    parser.addoption("--slurm-twice", action="store_true", help="compare Slurm with a second Slurm, not with neap")
    parser.addoption("--transcripts", type=Path, metavar="DIR", help="keep the transcripts in this folder")


@pytest.fixture(scope="session")
def runs(request, tmp_path_factory):
    """Starts all selected cases on both sides. Maps each topic to the futures of Slurm's and the other's records."""
    selected = {}
    for item in request.session.items:
        selected.setdefault(item.callspec.params["topic"], []).append(item.callspec.params["name"])
    other = clusters.SECOND_SLURM if request.config.getoption("--slurm-twice") else clusters.NEAP
    folder = tmp_path_factory.mktemp("cases")

    pool = ThreadPoolExecutor(CLUSTERS_AT_ONCE)
    yield {
        topic: [pool.submit(clusters.run_cases, side, topic, names, folder) for side in [clusters.ORACLE, other]]
        for topic, names in selected.items()
    }
    pool.shutdown(cancel_futures=True)
