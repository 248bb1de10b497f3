"""The commands that take a certificate and new files: `predict`, `watch` and `refit`."""

import hashlib
import json
import sys
from collections.abc import Sequence
from pathlib import Path

import click
import pandas as pd
from filelock import FileLock

import paclti
from paclti.api.monitor import Monitor
from paclti.api.report import Report, alarm_sentence
from paclti.cli import flags, runtime
from paclti.cli.runtime import as_flags
from paclti.common.kinds import Keywords, UserData
from paclti.common.output import check_writable
from paclti.data.dataset import Dataset, Experiment
from paclti.data.names import matches, require_same_unit
from paclti.data.placeholders import outliers
from paclti.data.readers.files import read_file, read_files
from paclti.data.readers.request import Reading, like_earlier
from paclti.data.readers.text import HALF_WRITTEN
from paclti.data.record import Preprocessing
from paclti.data.times import index_of
from paclti.service.watch import Watch
from paclti.storage.monitors import read_state

_ALARM_STATUS = 3


@click.command(cls=flags.Command)
@click.argument("certificate", metavar="RUN.nc")
@click.argument("file")
@flags.reading(outputs_required=False)
@click.option(
    "--steps", type=click.IntRange(min=1), default=1, help="Predict from the outputs up to this many rows earlier."
)
@click.option("--future", metavar="FILE", help="Forecast beyond FILE, for the inputs in this file.")
@click.option(
    "--horizon", type=click.IntRange(min=1), help="Forecast this many rows beyond FILE, where there are no inputs."
)
@click.option("--simulate", "free", is_flag=True, help="Simulate from the inputs alone.")
@click.option("--initial", default="offsets", metavar="offsets|steady", help="Where a simulation starts.")
@click.option("--start", type=int, help="With seasons and no --time: the number of FILE's first row in the record.")
@click.option("--level", type=float, default=0.9, show_default=True, help="The probability of the interval.")
@click.option("--out", metavar="FILE", help="The CSV to write; by default, standard output.")
def predict(
    certificate: str,
    file: str,
    steps: int,
    future: str | None,
    horizon: int | None,
    free: bool,
    initial: str,
    start: int | None,
    level: float,
    out: str | None,
    **given: UserData,
) -> None:
    """Predict FILE's outputs with a saved certificate. Columns are found by the names it was made with."""
    if sum([steps > 1, bool(future or horizon), free]) > 1:
        raise click.UsageError("--steps, a forecast and --simulate exclude each other. Give one.")
    loaded = paclti.load(certificate)
    files = _NewFiles(loaded._own.assessment.deployment.preprocessing, given)
    inputs, outputs = files.inputs, files.outputs
    if (free or future) and not inputs:
        raise paclti.InputError("The certificate has no inputs. Forecast with --horizon.")
    options: Keywords = {"level": level, "start": start}
    if free:
        result = loaded.simulate(files.frame(file, with_outputs=False), initial=initial, **options)
    else:
        data = files.frame(file)
        real = loaded._summary.settings.real
        for code, message in outliers([Experiment(data.to_numpy())], list(data), len(inputs), real):
            click.echo(f"{code}: {as_flags(message)}", err=True)
        y = data[outputs]
        x = data[inputs]
        if future or horizon:
            ahead = files.frame(future, with_outputs=False) if future else None
            result = loaded.forecast(y, x, ahead, steps=horizon, **options)
        else:
            result = loaded.predict_interval(y, x, steps=steps, **options)
            if len(y.dropna()) > 20:
                click.echo(
                    repr(loaded.validate(y, x, steps=steps if steps in loaded.horizons else 1, start=start)), err=True
                )
    runtime.write_csv(out, _table(result, outputs))
    further = f", and that {' and '.join(map(str, loaded.horizons))} steps ahead" if loaded.horizons else ""
    promise = "A free run's band has no promise of coverage." if free else "The band tracks its misses."
    click.echo(f"Only the one-step error is certified{further}: not other predictions. {promise}", err=True)


@click.command(cls=flags.Command)
@click.argument("certificate", metavar="RUN.nc")
@click.argument("files", nargs=-1, metavar="FILE...")
@click.option("--state", required=True, metavar="FILE", help="What the monitor remembers. It is made on the first run.")
@click.option("--forecast", type=click.IntRange(min=1), metavar="N", help="Forecast so many rows, with bands.")
@click.option("--future", metavar="FILE", help="The inputs of the rows to forecast.")
@click.option("--out", metavar="FILE", help="The CSV to write the forecast to.")
@click.option("--reset", is_flag=True, help="Clear an alarm before the new rows.")
@click.option("--start", type=int, help="On the first run, with seasons and no times: the first row's number.")
@click.option("--level", type=float, default=0.9, show_default=True, help="Of the bands, on the first run.")
@flags.stack(flags.as_json, flags.reading(outputs_required=False))
def watch(
    certificate: str,
    files: tuple[str, ...],
    state: str,
    forecast: int | None,
    future: str | None,
    out: str | None,
    reset: bool,
    start: int | None,
    level: float,
    as_json: bool,
    **given: UserData,
) -> None:
    """Hold new rows against a certificate, going on from the last run. The exit status is 3 while an alarm stands.

    Rows that were seen before are skipped. The status is 2 if the only rows that are not came late.
    """
    if bool(forecast or future) != bool(out):
        raise click.UsageError("--forecast and --out go together. Give both.")
    if out and Path(out).resolve() == Path(state).resolve():
        raise click.UsageError("--out and --state are one file. Give two.")
    check_writable(state)
    with FileLock(f"{Path(state).expanduser().resolve()}.lock"):
        if out:  # an earlier night's forecast must not pass for tonight's
            Path(out).expanduser().unlink(missing_ok=True)
        monitor = _monitor(certificate, state, start, level)
        report = None
        try:
            new = _NewFiles(monitor._preprocessing, given)
            experiments = [
                each for path in files for each, _ in monitor._matcher.tables(new.frame(path, is_watched=True), None)
            ]
            if reset:
                monitor.reset()
            report = monitor._run(sorted(experiments, key=lambda each: each.times.origin if each.times else 0))
            monitor.save(state)
            runtime.show(json.dumps(report.to_dict(), indent=2, allow_nan=False) if as_json else repr(report))
            _require_rows(report)
            if out:
                ahead = new.frame(future, with_outputs=False) if future else None
                runtime.write_csv(out, _table(monitor.forecast(ahead, steps=forecast), new.outputs))
        except paclti.PacltiError as error:
            if not monitor.alarm:
                raise
            click.echo(f"Error: {as_flags(str(error))}", err=True)
            if report is None:
                click.echo(alarm_sentence(monitor.alarm, 0), err=as_json)
        if monitor.alarm:
            sys.exit(_ALARM_STATUS)


def _require_rows(report: Report) -> None:
    if report.rows_late and not report.rows_new:
        raise paclti.InputError(
            f"No row was checked: {report.rows_late:,} are older than the last one that was watched. Check their "
            "times. To check late rows by themselves, give another --state."
        )


def _monitor(certificate: str, state: str, start: int | None, level: float) -> Monitor:
    """A state that has met this very file needs nothing more of it, which spares loading the draws."""
    saved = Path(state).expanduser()
    location = Path(certificate).expanduser()
    checksum = hashlib.sha256(location.read_bytes()).hexdigest() if location.is_file() else None
    if saved.is_file() and (content := saved.read_bytes()).startswith(b"{"):
        plan, models, remembered = read_state(content, state)
        if remembered.file == checksum and models:
            return Monitor(Watch(plan, models, remembered))
    loaded = paclti.load(certificate)
    monitor = loaded.monitor(state=state) if saved.exists() else loaded.monitor(start=start, level=level)
    monitor._state.file = checksum or ""
    return monitor


@click.command(cls=flags.Command)
@click.argument("certificate", metavar="RUN.nc")
@click.argument("files", nargs=-1, required=True, metavar="FILE...")
@click.option("--out", metavar="FILE", help="Save the new certificate here.")
@flags.stack(flags.as_json, flags.full, flags.reading(outputs_required=False), flags.settings())
def refit(
    certificate: str, files: tuple[str, ...], out: str | None, as_json: bool, full: bool, **given: UserData
) -> None:
    """Fit again to newer data, with the certificate's settings, and say whether the new model is shown to be better."""
    loaded = paclti.load(certificate)
    new = _NewFiles(loaded._own.assessment.deployment.preprocessing, flags.take_reading(given))
    runtime.show_result(loaded.refit(new.dataset(files), **flags.given(given)), as_json, out, full)


class _NewFiles:
    """They are read as the certificate's own were, unless a flag says otherwise."""

    def __init__(self, preprocessing: Preprocessing, given: Keywords) -> None:
        self.inputs = list(preprocessing.inputs)
        self.outputs = list(preprocessing.outputs)
        self._clock = preprocessing.clock
        usual = preprocessing.reading.get("columns", self.inputs + self.outputs)
        self._input_columns = given.pop("inputs") or usual[: len(self.inputs)]
        self._output_columns = given.pop("outputs") or usual[len(self.inputs) :]
        if (len(self._input_columns), len(self._output_columns)) != (len(self.inputs), len(self.outputs)):
            raise paclti.InputError(
                f"The certificate has {len(self.inputs)} input(s) and {len(self.outputs)} output(s). Name as many "
                "columns."
            )
        self._reading = like_earlier(Reading(**given), preprocessing.reading)

    def dataset(self, paths: Sequence[str]) -> Dataset:
        data = read_files(paths, self._input_columns, self._output_columns, self._reading)
        click.echo(repr(data), err=True)
        return data

    def frame(self, path: str, with_outputs: bool = True, is_watched: bool = False) -> pd.DataFrame:
        """Columns that have the certificate's names go by them, and others in the order given."""
        if self._reading.experiment is not None:
            raise paclti.InputError("This command takes one experiment at a time. Give each in a file of its own.")
        names = self.inputs + self.outputs * with_outputs
        (experiment,), found, *_ = read_file(
            path, self._input_columns + self._output_columns * with_outputs, self._reading
        )
        by_name = {index: name for name in names for index in matches(name, found)[:1]}
        others = iter(name for name in names if name not in by_name.values())
        own = [by_name.get(index) or next(others) for index in range(len(found))]
        for in_file, name in zip(found, own, strict=True):
            require_same_unit(in_file, name, experiment.label)
        if not is_watched or HALF_WRITTEN in experiment.remarks:  # cron mails whatever a job prints
            click.echo(experiment.description, err=True)
        times = experiment.times
        is_used = times and (times.is_named or is_watched or (self._clock and self._clock.places(times)))
        return pd.DataFrame(experiment.rows[:], index_of(times if is_used else None), own)[names]


def _table(result: "paclti.Prediction", outputs: list[str]) -> pd.DataFrame:
    """A column of ours whose name an output has taken gets an underscore more."""
    taken = set(outputs)

    def free(name: str) -> str:
        while name in taken:
            name += "_"
        taken.add(name)
        return name

    columns = {}
    for name in outputs:
        columns[name] = result.mean[name]
        columns[free(f"{name}_lower")] = result.lower[name]
        columns[free(f"{name}_upper")] = result.upper[name]
    return pd.DataFrame(columns).reset_index(names=free("time"), drop=result.mean.index.dtype.kind == "i")
