"""Real NumPy, which Snakemake's Slurm plugin depends on, in calls of `neap.Executor`."""

import numpy
import pytest
from neap_cluster import PATIENCE_SECONDS
from numpy.random import rand


@pytest.fixture
def pool(package, neap):
    import neap

    with neap.Executor(1) as pool:
        yield pool


def test_calls_draw_their_own_numbers_with_functions_imported_from_numpy_random(pool):
    draws = list(pool.map(lambda _: rand(2), range(20), timeout=PATIENCE_SECONDS))

    assert numpy.unique(draws).size == 40
