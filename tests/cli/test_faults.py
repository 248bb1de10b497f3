"""Each fault ends with one clear message, the earlier file whole and nothing left behind."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import psutil
import pytest
import xarray as xr
from distributed import LocalCluster
from oracles import MODELS, TINY
from threadpoolctl import threadpool_info, threadpool_limits

import paclti
from paclti.cli import runtime

PACLTI = [sys.executable, "-m", "paclti"]
DEMO = [*PACLTI, "demo", "--family=arx", "--rows=300", "--draws=50", "--no-progress"]


@pytest.mark.long
def test_a_write_that_fails_part_way(tmp_path):
    (tmp_path / "run.nc").write_text("earlier work")
    result = subprocess.run(
        ["sh", "-c", 'ulimit -f 40; exec "$@"', "sh", *DEMO, "--out", tmp_path / "run.nc"],
        capture_output=True,
        text=True,
    )
    assert result.returncode == 2 and result.stderr.startswith("Error: Cannot write") and result.stderr.count("\n") == 1
    assert [path.read_text() for path in tmp_path.iterdir()] == ["earlier work"]


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="there is no device that is always full")
@pytest.mark.long
def test_a_full_stdout_still_saves(tmp_path):
    with Path("/dev/full").open("w") as full:
        result = subprocess.run([*DEMO, "--out", tmp_path / "run.nc"], stdout=full, stderr=subprocess.PIPE, text=True)
    assert result.returncode == 1 and result.stderr.splitlines()[-1].startswith("Error: Cannot write to standard")
    assert paclti.load(tmp_path / "run.nc").evidence == "known"


def test_a_damaged_certificate_is_refused_or_unchanged(example, tmp_path):
    cert, path, rng = paclti.certify(*example, order=2, **TINY), tmp_path / "run.nc", np.random.default_rng(0)
    cert.save(path)
    tree, whole = xr.load_datatree(path, engine="h5netcdf"), np.fromfile(path, np.uint8)
    for attempt in range(24):
        damaged = whole[: rng.integers(100, len(whole) - 100) if attempt % 6 == 0 else None].copy()
        damaged[rng.integers(len(damaged) - 100)] ^= 1 << rng.integers(8)
        damaged.tofile(path)
        with pytest.raises(paclti.InputError, match="damaged"):
            paclti.load(path)
    tree.to_netcdf(path, engine="h5netcdf")
    assert paclti.load(path).to_dict() == cert.to_dict()
    tree["posterior"]["B"].values[0, 3] += 1e-3
    tree.to_netcdf(path, engine="h5netcdf")
    with pytest.raises(paclti.InputError, match="damaged"):
        paclti.load(path)


@pytest.mark.long
def test_sigterm_ends_the_workers(tmp_path):
    journal, study = tmp_path / "journal", ["coverage", MODELS / "running_example.toml", "--rows=300", "--family=arx"]
    command = [*PACLTI, *study, "--repeats=9999", "--jobs=2", "--no-progress", "--checkpoint", journal]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as parent:
        while parent.poll() is None and not (journal.exists() and journal.read_text().count("\n") > 1):
            time.sleep(0.2)
        children = psutil.Process(parent.pid).children()
        os.kill(parent.pid, signal.SIGTERM)
        errors = parent.communicate(timeout=60)[1]  # which returns only once every worker has closed its stderr
    assert (parent.returncode, errors.splitlines()) == (143, ["Stopped. Whatever was finished and saved is kept."])
    assert len(children) >= 2


def test_a_scheduler_without_workers(monkeypatch):
    monkeypatch.setattr(runtime, "_DASK_SECONDS", 2)
    with (
        LocalCluster(n_workers=0, host="127.0.0.1", dashboard_address=None) as cluster,
        pytest.raises(paclti.InputError, match="no workers"),
        runtime.workers(1, cluster.scheduler_address),
    ):
        pytest.fail("it went on")


def test_what_memory_cannot_hold_is_refused_at_once(example, monkeypatch):
    with pytest.raises(paclti.InputError, match="memory"):
        paclti.certify(*example, order=2, draws=100000, chains=64)
    monkeypatch.setattr("paclti.linear.fitting.problem.available_bytes", lambda: 2**30)
    with pytest.raises(paclti.InputError, match="GiB"):
        paclti.certify(*example, order=30, draws=100000)


def test_the_callers_blas_threads_are_restored(example):
    with threadpool_limits(2, "blas"):
        before = threadpool_info()
        paclti.certify(*example, order=2, **TINY)
        assert threadpool_info()[: len(before)] == before
