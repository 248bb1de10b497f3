"""The `predict` command."""

import functools
from collections.abc import Sequence

import click
import pandas as pd

import paclti
from paclti.cli import flags, runtime
from paclti.cli.remedies import as_flags
from paclti.data.tables.names import matches, require_same_unit
from paclti.data.tables.placeholders import outliers
from paclti.data.time.labels import index_of
from paclti.kinds import Keywords, UserData
from paclti.readers.files import read_file
from paclti.readers.request import Reading, like_earlier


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
    inputs, outputs = (loaded.to_dict()[role] for role in ("inputs", "outputs"))
    earlier = loaded._forecaster.preprocessing.reading
    usual = earlier.get("columns", inputs + outputs)
    input_columns = given.pop("inputs") or usual[: len(inputs)]
    output_columns = given.pop("outputs") or usual[len(inputs) :]
    if (len(input_columns), len(output_columns)) != (len(inputs), len(outputs)) or ((free or future) and not inputs):
        raise paclti.InputError(
            f"The certificate has {len(inputs)} input(s) and {len(outputs)} output(s). Name as many columns and, "
            "without inputs, forecast with --horizon."
        )
    reading = like_earlier(Reading(**given), earlier)
    if reading.experiment is not None:
        raise paclti.InputError("predict takes one experiment at a time. Give each in a file of its own.")
    clock = loaded._forecaster.preprocessing.clock
    frame = functools.partial(
        _frame, reading=reading, real=loaded._summary.settings.real, is_timed=bool(clock and not clock.counts)
    )
    options: Keywords = {"level": level, "start": start}
    if free:
        result = loaded.simulate(frame(file, input_columns, inputs), initial=initial, **options)
    else:
        data = frame(file, input_columns + output_columns, inputs + outputs)
        y = data[outputs]
        x = data[inputs]
        if future or horizon:
            ahead = frame(future, input_columns, inputs) if future else None
            result = loaded.forecast(y, x, ahead, steps=horizon, **options)
        else:
            result = loaded.predict_interval(y, x, steps=steps, **options)
            if len(y.dropna()) > 20:
                click.echo(
                    repr(loaded.validate(y, x, steps=steps if steps in loaded.horizons else 1, start=start)), err=True
                )
    runtime.write_csv(out, _table(result, outputs, with_time=not isinstance(result.mean.index, pd.RangeIndex)))
    further = f", and that {' and '.join(map(str, loaded.horizons))} steps ahead" if loaded.horizons else ""
    click.echo(f"Only the one-step error is certified{further}: not the intervals, nor other predictions.", err=True)


def _table(result: "paclti.Prediction", outputs: list[str], with_time: bool) -> pd.DataFrame:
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
    return pd.DataFrame(columns).reset_index(names=free("time"), drop=not with_time)


def _frame(
    path: str, columns: list[str], names: list[str], reading: Reading, real: Sequence[float], is_timed: bool
) -> pd.DataFrame:
    """Columns that have the certificate's names go by them, and others in the order given."""
    (experiment,), found, *_ = read_file(path, columns, reading)
    by_name = {index: name for name in names for index in matches(name, found)[:1]}
    others = iter(name for name in names if name not in by_name.values())
    own = [by_name.get(index) or next(others) for index in range(len(found))]
    for in_file, name in zip(found, own, strict=True):
        require_same_unit(in_file, name, experiment.label)
    click.echo(experiment.description, err=True)
    for code, message in outliers([experiment], own, real):
        click.echo(f"{code}: {as_flags(message)}", err=True)
    times = experiment.times if experiment.times and (experiment.times.is_named or is_timed) else None
    return pd.DataFrame(experiment.rows[:], index_of(times), own)[names]
