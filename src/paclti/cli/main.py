"""The commands."""

import hashlib
import json
import sys
from dataclasses import fields
from pathlib import Path

import click
import numpy as np
import pandas as pd

import paclti
from paclti.cli import flags, runtime
from paclti.cli.predicting import predict, refit, watch
from paclti.cli.runtime import as_flags
from paclti.common.cache import cache_folder
from paclti.common.kinds import Keywords, UserData
from paclti.common.names import GUIDES
from paclti.common.output import write_text
from paclti.common.settings import FORECAST_SETTINGS, MODEL_SETTINGS, Settings
from paclti.data.names import default_names
from paclti.data.times import index_of
from paclti.linear.stated_files import settings_of

_DATA_SUFFIXES = {".csv", ".tsv", ".dat", ".txt", ".gz", ".xlsx", ".xls", ".ods", ".parquet", ".mat", ".npz", ".npy"}
_save = click.option("--out", metavar="FILE", help="Save the certificate and its trace here, as NetCDF.")


class _Commands(click.Group):
    command_class = flags.Command

    def invoke(self, context: click.Context) -> object:
        try:
            return super().invoke(context)
        except paclti.PacltiError as error:
            click.echo(f"Error: {as_flags(str(error))}", err=True)
            context.exit(2 if isinstance(error, paclti.InputError) else 1)
        except MemoryError:
            click.echo("Error: The memory ran out. Lower draws, chains or the order.", err=True)
            context.exit(1)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(paclti.__version__, prog_name="paclti")
def commands() -> None:
    """Learn a predictor from a time series, with a guarantee on its error.

    Start with `paclti demo`.
    """


def main() -> None:
    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):  # a narrow console must not lose a finished result
            stream.reconfigure(errors="backslashreplace")
    runtime.collect_garbage_rarely()
    runtime.stop_at_signals()
    try:
        commands(prog_name="paclti")
    except runtime.Stopped as stopped:
        status = stopped.status
    runtime.leave(status)


def _data_files(path: Path) -> list[Path]:
    """A file itself, or those in a folder, less hidden files and a spreadsheet's lock files."""
    if not path.is_dir():
        return [path]
    visible = (each for each in sorted(path.iterdir()) if not each.name.startswith((".", "~")))
    return [each for each in visible if each.suffix.lower() in _DATA_SUFFIXES]


def _data_and_settings(files: tuple[str, ...], given: Keywords, **assumed: object) -> tuple[UserData, Keywords]:
    """What is quick to check is checked before a file that may be long is read."""
    reading = flags.take_reading(given)
    settings = flags.given(given)
    settings_of(assumed | settings)
    data = paclti.read_data(files, **reading)
    click.echo(repr(data), err=True)
    return data, settings


@commands.command()
@click.argument("files", nargs=-1, required=True, metavar="FILE...")
@flags.stack(flags.reading(), _save, flags.as_json, flags.full, flags.settings(), flags.parallel)
def certify(
    files: tuple[str, ...],
    out: str | None,
    as_json: bool,
    full: bool,
    jobs: int,
    scheduler: str | None,
    **given: UserData,
) -> None:
    """Learn a predictor from a record, and bound its error.

    Several files are independent experiments on one plant, and - is standard input.
    """
    data, settings = _data_and_settings(files, given)
    with runtime.workers(jobs, scheduler) as executor:
        runtime.show_result(paclti.certify(data, executor=executor, **settings), as_json, out, full)


@commands.command("certify-model")
@click.argument("model")
@click.argument("files", nargs=-1, required=True, metavar="FILE...")
@flags.stack(
    flags.reading(),
    _save,
    flags.as_json,
    flags.full,
    flags.settings({each.name for each in fields(Settings)} - {*MODEL_SETTINGS}),
)
def certify_model(
    model: str, files: tuple[str, ...], out: str | None, as_json: bool, full: bool, **given: UserData
) -> None:
    """Bound the error of a model made elsewhere, on data that it was not fitted to.

    MODEL is a saved certificate, or a TOML or MATLAB file with A, B, C and D, and with K for a predictor that reads
    past outputs.
    """
    data, settings = _data_and_settings(files, given, order=1)
    runtime.show_result(paclti.certify_model(model, data, **settings), as_json, out, full)


@commands.command("certify-forecasts")
@click.argument("files", nargs=-1, required=True, metavar="FILE...")
@click.option(
    "--forecasts",
    required=True,
    multiple=True,
    callback=flags.names,
    metavar="A,B,...",
    help="A column for each output.",
)
@click.option(
    "--against",
    "rivals",
    multiple=True,
    callback=flags.names,
    metavar="A,B,...",
    help="Further baselines: columns of other forecasts, or NAME=ROWS for the value that long ago.",
)
@click.option("--steps", type=int, default=1, show_default=True, help="How many rows ahead the forecasts were made.")
@flags.stack(
    flags.reading(has_inputs=False),
    _save,
    flags.as_json,
    flags.full,
    flags.settings({each.name for each in fields(Settings)} - {*FORECAST_SETTINGS} | {"against", "horizons"}),
)
def certify_forecasts(
    files: tuple[str, ...],
    forecasts: list[str],
    rivals: list[str],
    steps: int,
    out: str | None,
    as_json: bool,
    full: bool,
    **given: UserData,
) -> None:
    """Bound the error of forecasts that were made beforehand, such as a backtest's. You vouch for that."""
    periods = {
        name: int(rows) for name, _, rows in (each.rpartition("=") for each in rivals) if name and rows.isdecimal()
    }
    others = [each for each in rivals if each.rpartition("=")[0] not in periods]
    if len(forecasts) != (count := len(given["outputs"])) or len(others) % count:
        raise click.UsageError(f"Give {count} column(s) for --forecasts, and as many for each baseline in --against.")
    data, settings = _data_and_settings(files, given | {"inputs": [*forecasts, *others]})
    frames = [pd.DataFrame(each.rows[:], index_of(each.times), list(data.names)) for each in data.experiments]
    ours, *theirs, y = (
        [each.iloc[:, first : first + count] for each in frames] for first in range(0, len(data.names), count)
    )
    against = periods | {str(each[0].columns[0]): each for each in theirs}
    runtime.show_result(paclti.certify_forecasts(y, ours, steps=steps, against=against, **settings), as_json, out, full)


@commands.command()
@click.option("--rows", type=int, default=2000, show_default=True, help="The length of the simulated record.")
@flags.stack(_save, flags.as_json, flags.full, flags.settings(("generator", "limits"), {"order": 2}))
def demo(rows: int, out: str | None, as_json: bool, full: bool, **given: UserData) -> None:
    """Certify a simulated record of a built-in plant, whose true error is known."""
    plant = paclti.running_example()
    settings: Keywords = {"order": 2, "generator": plant} | flags.given(given)
    runtime.show_result(
        paclti.certify(*plant.simulate(rows, settings_of(settings).seed), **settings), as_json, out, full
    )


@commands.command()
@click.argument("files", nargs=-1, required=True, metavar="FILE...")
@click.option("--guides", multiple=True, callback=flags.names, metavar="NAMES", help=f"[default: {','.join(GUIDES)}]")
@click.option("--out", metavar="FILE", help="Save each certificate, with its method added to this name.")
@flags.stack(flags.reading(), flags.as_json, flags.settings(("method",)))
def compare(files: tuple[str, ...], guides: list[str], out: str | None, as_json: bool, **given: UserData) -> None:
    """Set variational posteriors beside the sampled one."""
    data, settings = _data_and_settings(files, given, method="full")
    comparison = paclti.compare(data, guides=guides or list(GUIDES), **settings)
    runtime.show_result(comparison, as_json)
    for name, certificate in comparison.items() if out else ():
        certificate.save(target := Path(str(out)).with_stem(f"{Path(str(out)).stem}-{name}"))
        click.echo(f"Saved {target}", err=True)


@commands.command()
@click.argument("generator", metavar="FILE")
@click.option("--rows", type=int, required=True, help="The length of the record.")
@click.option("--seed", type=int, default=0, show_default=True)
@click.option("--out", metavar="FILE", help="The CSV to write; by default, standard output.")
def simulate(generator: str, rows: int, seed: int, out: str | None) -> None:
    """Write a record from a generator's TOML file, with columns u1… and y1…."""
    y, x = paclti.Generator.from_toml(generator).simulate(rows, seed)
    names = default_names("u", x.shape[1]) + default_names("y", y.shape[1])
    runtime.write_csv(out, pd.DataFrame(np.hstack([x, y]), columns=names))


for _command in (predict, watch, refit):
    commands.add_command(_command)


@commands.command()
@click.argument("generator", metavar="FILE")
@click.option("--rows", type=int, required=True, help="The length of each record.")
@click.option("--repeats", type=int, default=100, show_default=True)
@click.option("--evidence", default="known", show_default=True, metavar="known|assumed|estimated")
@click.option(
    "--checkpoint", metavar="FILE", help="Keep the repeats here. Without it, they stay in the cache until all are done."
)
@flags.stack(
    flags.as_json,
    flags.settings(("generator", "limits"), {"order": "the generator's", "chains": 2, "draws": 200}),
    flags.parallel,
)
def coverage(
    generator: str,
    rows: int,
    repeats: int,
    evidence: str,
    checkpoint: str | None,
    as_json: bool,
    jobs: int,
    scheduler: str | None,
    **given: UserData,
) -> None:
    """Measure how often the bounds fail on records from a generator. If interrupted, run it again."""
    source = paclti.Generator.from_toml(generator)
    settings = flags.given(given)
    temporary = None
    if checkpoint is None and (folder := cache_folder("coverage")):
        identity = repr((paclti.__version__, source, rows, evidence, sorted((settings | {"progress": None}).items())))
        temporary = folder / f"{hashlib.sha256(identity.encode()).hexdigest()[:24]}.jsonl"
    with runtime.workers(jobs, scheduler) as executor:
        result = paclti.coverage(
            source,
            rows=rows,
            repeats=repeats,
            evidence=evidence,
            checkpoint=checkpoint or temporary,
            executor=executor,
            **settings,
        )
    runtime.show_result(result, as_json)
    if temporary:
        temporary.unlink(missing_ok=True)


@commands.command()
@click.argument("paths", nargs=-1, required=True, metavar="FILE_OR_FOLDER...")
@click.option("--out-dir", metavar="FOLDER", help="Save each certificate here as soon as it is finished.")
@flags.stack(flags.reading(), flags.as_json, flags.settings(), flags.parallel)
def batch(
    paths: tuple[str, ...], out_dir: str | None, as_json: bool, jobs: int, scheduler: str | None, **given: UserData
) -> None:
    """Certify each file on its own. A bad one does not stop the others, but makes the exit status 2."""
    files = [file for path in paths for file in _data_files(Path(path))]
    if not files:
        raise paclti.InputError(
            f"There is no data file in {', '.join(paths)}. Give files, or a folder that holds some."
        )
    reading = flags.take_reading(given)
    with runtime.workers(jobs, scheduler) as executor:
        results = paclti.certify_files(files, out_dir=out_dir, executor=executor, **reading, **flags.given(given))
    from paclti.api.studies.batch import table  # here, so that --help loads no statistics library

    runtime.show(json.dumps({"files": results}, indent=2, allow_nan=False) if as_json else table(results))
    if any("error" in result for result in results.values()):
        sys.exit(2)


@commands.command()
@click.argument("certificate", metavar="RUN.nc")
@click.option("--out", metavar="FILE", help="Write one self-contained HTML page here, instead of printing the report.")
@flags.stack(flags.as_json, flags.full)
def report(certificate: str, out: str | None, as_json: bool, full: bool) -> None:
    """Show a saved certificate, or write it as a page with plots."""
    loaded = paclti.load(certificate)
    if out is None or as_json:
        runtime.show_result(loaded, as_json, full=full)
    if out is not None:
        write_text(out, loaded.to_html())
        click.echo(f"Saved {out}", err=True)
