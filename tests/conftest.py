"""Fitted certificates that many tests share."""

import arviz  # noqa: F401 (its first import of a day writes a file, and two workers would race to do that)
import jax
import matplotlib
import pytest
from oracles import MODELS, QUICK
from threadpoolctl import threadpool_limits

import paclti

matplotlib.use("Agg")


@pytest.fixture(autouse=True, scope="session")
def one_core_for_each_worker(worker_id):
    """Threads of two workers on the same cores only get in each other's way."""
    with threadpool_limits(1), pytest.MonkeyPatch.context() as patch:
        if worker_id != "master":
            patch.setenv("OMP_NUM_THREADS", "1")
            patch.setattr("paclti.common.threads.cores", lambda: 1)
        yield


@pytest.fixture(autouse=True, scope="session")
def private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PACLTI_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(autouse=True, scope="session")
def shared_compilations(tmp_path_factory, worker_id):
    """What one worker has compiled, the other need not."""
    if worker_id != "master":
        jax.config.update("jax_compilation_cache_dir", str(tmp_path_factory.getbasetemp().parent / "compiled"))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)


@pytest.fixture(scope="session")
def plant():
    return paclti.running_example()


@pytest.fixture(scope="session")
def example(plant):
    return plant.simulate(1000, seed=0)


@pytest.fixture(scope="session")
def cert(plant, example):
    """State-space, order 2, known evidence."""
    return paclti.certify(*example, order=2, generator=plant, **QUICK)


@pytest.fixture(scope="session")
def mimo():
    return paclti.Generator.from_toml(MODELS / "mimo.toml")


@pytest.fixture(scope="session")
def mimo_data(mimo):
    y, x = mimo.simulate(800, seed=0)
    return y * [1, 30] + [5, -200], x * [0.1, 2] + 3


@pytest.fixture(scope="session")
def mimo_cert(mimo_data):
    """State-space with every option that changes the algebra, on estimated evidence."""
    options = {"feedthrough": True, "delay": [0, 1], "weights": [[1, 0.01], [0, 0.05]], "sample_time": 0.5}
    return paclti.certify(*mimo_data, order=2, **options, **QUICK)
