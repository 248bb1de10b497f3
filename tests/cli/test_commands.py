import inspect
import io
import json
import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from oracles import MODELS, TINY

import paclti
from paclti.cli.main import commands
from paclti.cli.runtime import as_flags

GENERATOR = MODELS / "running_example.toml"
ARX = ["--order", 3, "--family", "arx", "--chains", 2, "--draws", 50]
COLUMNS = ["--outputs", "y1", "--inputs", "u1"]


def run(*arguments, status=0, **options):
    result = CliRunner().invoke(commands, list(map(str, arguments)), catch_exceptions=False, **options)
    assert result.exit_code == status, result.stderr
    return result


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cli")
    run("simulate", GENERATOR, "--rows", 400, "--seed", 2, "--out", folder / "data.csv")
    run("certify", folder / "data.csv", *COLUMNS, *ARX, "--out", folder / "run.nc")
    return folder


def test_json_is_alone_on_stdout_and_equals_the_librarys(folder, plant):
    flags = ["--no-standardize", "--delay", 1, "--weights", 2, "--generator", GENERATOR, "--json"]
    result = run("certify", "-", *COLUMNS, *ARX, *flags, input=(folder / "data.csv").read_bytes())
    expected = paclti.certify(
        *plant.simulate(400, 2), order=3, standardize=False, delay=1, weights=[2], generator=GENERATOR, **TINY
    )
    assert json.loads(result.stdout) == expected.to_dict()
    assert "Computing the bounds" in result.stderr


def test_every_keyword_is_a_flag():
    flags = {parameter.name for parameter in commands.commands["certify"].params}
    assert set(inspect.signature(paclti.certify).parameters) - flags == {"y", "x", "prior", "executor"}


def test_demo():
    summary = json.loads(run("demo", "--json", "--chains", 2, "--draws", 200).stdout)
    assert 0.25 < summary["true_loss"] < summary["bounds"]["kl"]["value"] < 0.35


def test_predict_and_report(folder):
    cert, data = paclti.load(folder / "run.nc"), pd.read_csv(folder / "data.csv")
    modes = {
        ("--steps", 3): cert.predict(data.y1, data.u1, steps=3),
        ("--simulate",): cert.simulate(data.u1).mean.y1,
        ("--future", folder / "data.csv"): cert.forecast(data.y1, data.u1, data.u1).mean,
    }
    for flags, expected in modes.items():
        result = run("predict", folder / "run.nc", folder / "data.csv", *flags)
        table = pd.read_csv(io.StringIO(result.stdout))
        np.testing.assert_allclose(table.y1, expected, atol=1e-9)
        assert (table.y1_lower < table.y1_upper).all()
        assert "Only the one-step error is certified" in result.stderr
    assert run("report", folder / "run.nc", "--full").stdout.strip() == as_flags(cert.details())
    assert run("report", folder / "run.nc").stdout.splitlines()[:5] == str(cert).splitlines()[:5]
    run("report", folder / "run.nc", "--out", folder / "report.html")
    assert (folder / "report.html").read_text(encoding="utf-8").startswith("<!DOCTYPE html>")


def test_a_name_that_looks_like_a_formula_stays_text(folder, tmp_path):
    (tmp_path / "odd.csv").write_text((folder / "data.csv").read_text().replace("y1", "=1+1"))
    run("certify", tmp_path / "odd.csv", "--outputs", "=1+1", *ARX, "--out", tmp_path / "odd.nc")
    assert run("predict", tmp_path / "odd.nc", tmp_path / "odd.csv").stdout.startswith("'=1+1,'=1+1_lower")


def test_no_command_writes_over_a_file_that_it_was_given(folder, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    data, saved = (shutil.copy(folder / name, tmp_path) for name in ("data.csv", "run.nc"))
    (tmp_path / "link.csv").hardlink_to(data)
    for arguments in (
        ["certify", data, *COLUMNS, *ARX, "--out=~/data.csv"],
        ["certify", "~/data.csv", *COLUMNS, *ARX, "--out", tmp_path / "link.csv"],
        ["certify", data, *COLUMNS, *ARX, "--against", f"old={saved}", "--out", saved],
        ["predict", saved, data, "--out=~/run.nc"],
        ["report", saved, "--out", saved],
    ):
        assert "would be overwritten" in run(*arguments, status=2).stderr
    assert all((tmp_path / name).read_bytes() == (folder / name).read_bytes() for name in ("data.csv", "run.nc"))


def test_predicted_columns_do_not_collide(folder, tmp_path):
    pd.read_csv(folder / "data.csv").set_axis(["level_lower", "level"], axis=1).to_csv(
        tmp_path / "two.csv", index=False
    )
    run("certify", tmp_path / "two.csv", "--outputs", "level,level_lower", *ARX, "--out", tmp_path / "two.nc")
    table = pd.read_csv(io.StringIO(run("predict", tmp_path / "two.nc", tmp_path / "two.csv").stdout))
    assert (
        table.shape[1] == 6
        and (table.level_lower_ < table.level).all()
        and (table.level_lower_lower < table.level_lower).all()
    )


def test_remedies_are_flags_on_the_command_line():
    python = "Use order='auto', past_outputs=False or seasons=[24, 168]. Raise prior_fraction to 0.5, or max_pole=0.99."
    flags = (
        "Use --order auto, --no-past-outputs or --seasons 24,168. Raise --prior-fraction to 0.5, or --max-pole 0.99."
    )
    assert as_flags(python) == flags


def test_compare_coverage_and_batch(folder):
    compared = json.loads(run("compare", folder / "data.csv", *COLUMNS, *ARX, "--guides", "laplace", "--json").stdout)
    assert list(compared["posteriors"]) == ["nuts", "laplace"]
    assert json.loads(run("coverage", GENERATOR, "--rows", 200, "--repeats", 2, *ARX, "--json").stdout)["repeats"] == 2
    table = run("batch", folder, folder / "absent.csv", *COLUMNS, *ARX, status=2).stdout
    assert "data.csv" in table and table.count("FAILED") == 1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--outputs", "y9", "--order", "2"], "no column 'y9'"),
        (["--outputs", "y1", "--order", "2", "--confidence", "95"], "give 0.95"),
        (["--outputs", "y1", "--order", "2", "--out", "absent/run.nc"], "Cannot write"),
        (["--outputs", "y1", "--order", "30", "--washout", "350"], "Too few rows"),
    ],
)
def test_a_refusal_has_status_2_no_traceback_and_never_imports_jax(folder, arguments, message):
    command = [sys.executable, "-X", "importtime", "-m", "paclti", "certify", "data.csv", *arguments]
    result = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
    assert (result.returncode, result.stdout) == (2, "")
    assert message in result.stderr
    assert "Traceback" not in result.stderr
    assert " numpy\n" in result.stderr and " jax\n" not in result.stderr and " arviz\n" not in result.stderr


def test_import_is_lazy_and_no_jax_setting_changes(cert):
    import jax

    check = "import sys, paclti; sys.exit(any(name in sys.modules for name in ('jax', 'arviz', 'numpy')))"
    assert subprocess.run([sys.executable, "-c", check], check=False).returncode == 0
    assert jax.numpy.ones(1).dtype == np.float32
