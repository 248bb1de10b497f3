import os
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from multiprocessing import get_context

import numpy as np
import pytest
from distributed import Client, LocalCluster
from oracles import MODELS, QUICK, TINY

import paclti
from paclti.api.studies import coverage
from paclti.api.studies.coverage import posterior_true_loss
from paclti.api.studies.parallel import as_finished

SMALL = {"rows": 300, "order": 4, **TINY}


@pytest.mark.long
def test_bounds_and_single_models_cover_and_the_distance_shrinks(plant):
    found = paclti.coverage(plant, repeats=10, **SMALL)
    assert len(found.models) == 8
    # These bounds fail in under one run in a thousand, so any failure here is a fault.
    for name, each in (found.bounds | found.models).items():
        assert each["failures"] == 0 and each["slack"] > 1, name
    assert 1.1 < found.bounds["kl"]["slack"] < 1.7
    distances = [
        paclti.certify(*plant.simulate(rows), order=8, generator=plant, **TINY).model().distance_bound
        for rows in (10**3, 10**5)
    ]
    assert distances[1] < distances[0] / 2


def test_failures_are_counted(plant, monkeypatch):
    monkeypatch.setattr("paclti.api.studies.coverage.posterior_true_loss", lambda *_: 2.0)
    found = paclti.coverage(plant, repeats=3, **SMALL)
    assert (found.bounds["kl"]["failures"], found.bounds["renyi"]["failures"]) == (3, 0)
    assert found.bounds["kl"]["interval"] == pytest.approx([0.025 ** (1 / 3), 1])
    assert "fails too often" in str(found)


def test_the_true_loss_includes_the_error_of_estimated_offsets(plant):
    cert = paclti.certify(*plant.simulate(120), order=2, **TINY)
    y, x = plant.simulate(200000, seed=1)
    squared = (y - cert.predict(y, x))[:, 0] ** 2
    averaged = plant.true_loss(cert.model("average"))
    assert averaged == pytest.approx(squared.mean(), abs=4 * squared.reshape(100, -1).mean(axis=1).std() / 10)
    assert averaged < posterior_true_loss(cert, plant)


def test_coverage_resumes_after_an_interruption(plant, tmp_path, monkeypatch):
    journal, original, ran = tmp_path / "journal", coverage._repeat, []

    def interrupted_once(*arguments):
        ran.append(arguments[-1])
        if ran == [0, 1, 2]:
            raise KeyboardInterrupt
        return original(*arguments)

    whole = paclti.coverage(plant, repeats=4, **SMALL)
    monkeypatch.setattr(coverage, "_repeat", interrupted_once)
    with pytest.raises(KeyboardInterrupt):
        paclti.coverage(plant, repeats=4, checkpoint=journal, **SMALL)
    journal.write_text(journal.read_text() + '{"index": 2, "cla')
    assert paclti.coverage(plant, repeats=4, checkpoint=journal, **SMALL) == whole
    assert ran == [0, 1, 2, 2, 3]
    with pytest.raises(paclti.InputError, match="not a checkpoint of this same"):
        paclti.coverage(plant, repeats=4, checkpoint=journal, **SMALL | {"rows": 301})


def test_a_checkpoint_of_format_1_still_opens(tmp_path, monkeypatch):
    (tmp_path / "journal").write_bytes((MODELS.parent / "tests" / "files" / "checkpoint1.jsonl").read_bytes())
    monkeypatch.setattr(coverage, "_repeat", lambda *_: pytest.fail("a finished repeat ran again"))
    assert (
        paclti.coverage(MODELS / "running_example.toml", repeats=2, checkpoint=tmp_path / "journal", **SMALL).repeats
        == 2
    )


@pytest.mark.long
def test_a_dask_cluster_gives_the_serial_results_and_a_bad_file_stops_nothing(plant, tmp_path):
    for seed in range(2):
        np.savetxt(
            tmp_path / f"{seed}.csv", np.hstack(plant.simulate(300, seed)), delimiter=",", header="y,u", comments=""
        )
    (tmp_path / "bad.csv").write_text("y,u\n1,2\n3,oops\n")
    files, settings = sorted(tmp_path.glob("*.csv"), reverse=True), {"outputs": "y", "inputs": "u", "order": 2, **TINY}
    with (
        LocalCluster(n_workers=1, threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as cluster,
        Client(cluster) as client,
    ):
        results = paclti.certify_files(files, out_dir=tmp_path / "out", executor=client.get_executor(), **settings)
        covered = paclti.coverage(plant, repeats=2, executor=client.get_executor(), **SMALL)
    assert results == paclti.certify_files(files, **settings)
    assert covered == paclti.coverage(plant, repeats=2, **SMALL)
    assert "line 3" in results[str(tmp_path / "bad.csv")]["error"]
    assert paclti.load(tmp_path / "out" / "1.nc").to_dict() == results[str(tmp_path / "1.csv")]


@pytest.mark.long
def test_candidate_orders_on_an_executor(plant):
    data = plant.simulate(120)
    with ThreadPoolExecutor(2) as pool:
        assert (
            paclti.certify(*data, order="auto", executor=pool, **QUICK).to_dict()
            == paclti.certify(*data, order="auto", **QUICK).to_dict()
        )


def test_a_worker_that_dies_loses_no_finished_result():
    class Fatal:
        def __reduce__(self):
            return os._exit, (1,)

    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        outcomes = [outcome for _, outcome in as_finished(abs, [-1, -2, Fatal(), -3], pool)]
    assert sorted(each for each in outcomes if not isinstance(each, Exception)) == [1, 2]
    assert len(outcomes) == 4
