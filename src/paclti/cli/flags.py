"""The flags that commands share. Each keyword of `certify` is one, and the library checks its value."""

import csv
import json
import re
from collections.abc import Callable, Collection
from dataclasses import MISSING, fields
from typing import Any

import click

from paclti import registry
from paclti.kinds import Keywords
from paclti.output import check_writable, protecting
from paclti.readers.request import Reading, listed
from paclti.settings import Settings

Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]

_HELP = {
    "order": ("N|auto", "The number of states, or of lags for ARX."),
    "family": ("|".join(registry.FAMILIES), "Unnamed, it is state-space, and --order auto may pick either."),
    "past_outputs": (None, "Let the predictor read past outputs."),
    "feedthrough": (None, "Let the present input act on the present prediction."),
    "delay": ("N[,N...]", "By how many rows the inputs act late."),
    "difference": ("0|1|2", "Model the outputs' differences, for outputs that wander."),
    "seasons": ("N[,N...]", "Periods in rows, whose means are taken off."),
    "season_clock": ("auto|local|elapsed", "Whether daily and weekly seasons follow the clock through summer time."),
    "horizons": ("K[,K...]", "Also certify the error of predicting this many steps ahead."),
    "holdout": ("P", "The share of the last rows that nothing is fitted to, and that the report tests on."),
    "weights": ("noise|W[,W...]", "Output weights: 'noise', a diagonal, or a matrix as [[1,0],[0,2]]."),
    "confidence": ("P", "The probability with which each bound holds."),
    "bound": ("|".join(registry.BOUNDS), "The bound to quote; auto is model-free, or kl with a generator or limits."),
    "memory": ("N|auto", "Rows skipped before each stretch of the model-free bound."),
    "inverse_temperature": ("X|auto|bayes", "How sharply the posterior favours a low error."),
    "prior_fraction": ("P", "The share of rows that teach the prior; 0 for a fixed prior."),
    "prior_inverse_temperature": ("X|bayes", "How sharply the prior learns from those rows."),
    "prior_scale": ("X|auto", "The spread of the standardised gains in the base prior."),
    "lag_prior": ("auto|learned|flat", "For ARX: whether the prior rows teach the prior which lags matter."),
    "against": ("NAME=ROWS|FILE,...", "Further baselines: the value so many rows ago, or a model or certificate."),
    "pole_scale": ("X|auto", "The spread of the poles' parameters in the base prior. Less is faster."),
    "max_pole": ("R", "The cap on the radius of the predictor's poles."),
    "washout": ("N|auto", "Rows run but not scored at each segment's start."),
    "standardize": (None, "Centre and scale each channel internally."),
    "real": ("X[,X...]", "Values that look like placeholders, but were really measured."),
    "offsets": ("auto|mean|start|NAME=X,...", "What is taken off each channel; auto is the operating point."),
    "generator": ("FILE", "The TOML file of the true generator, for known evidence."),
    "limits": ("FILE", "A TOML file of limits on the process, for assumed evidence."),
    "gaussian": (None, "Your word that all the noise is Gaussian, the input's included."),
    "method": ("NAME", f"One of {', '.join(registry.METHODS)}."),
    "objective": ("elbo|bound", "What a guide is trained on."),
    "exact_gains": (None, "Let a guide leave the gains exact. Unnamed, it does for state-space predictors."),
    "log_likelihood": (None, "Save ArviZ's log_likelihood and log_prior groups too."),
    "sample_time": ("X", "The time between rows, if no --time column gives it."),
    "chains": ("N", "Chains on each rung."),
    "draws": ("N", "Draws in each chain."),
    "warmup": ("N", "Warm-up steps of each chain."),
    "target_accept_prob": ("P", "What NUTS tunes its step size for. Raise it after divergences."),
    "seed": ("N", "The same seed gives the same result."),
}
_PATHS = ("generator", "limits")


class Command(click.Command):
    """Every file that a command is given is safe from whatever that command writes."""

    def invoke(self, context: click.Context) -> object:
        given = [value for name, value in context.params.items() if name not in ("out", "checkpoint", "state")]
        words = [each for value in given for each in listed(value) if isinstance(each, str)]
        with protecting([*words, *(part for word in words for part in re.split("[=,]", word))]):
            if context.params.get("out") is not None:
                check_writable(context.params["out"])
            return super().invoke(context)


def _value(text: str) -> object:
    """A number, a list, a matrix or NAME=X pairs if it reads as one, and otherwise the word itself."""
    try:
        if text.lstrip().startswith(("[", "{")):
            return json.loads(text)
        if "=" in text:
            pairs = (part.rpartition("=") for part in next(csv.reader([text], skipinitialspace=True)))
            return {name.strip(): _value(value.strip()) for name, _, value in pairs}
        numbers = [int(part) if part.strip().lstrip("-").isdecimal() else float(part) for part in text.split(",")]
    except ValueError:
        return text
    return numbers if len(numbers) > 1 else numbers[0]


def stack(*decorators: Decorator) -> Decorator:
    def apply(command: Callable[..., object]) -> Callable[..., Any]:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return apply


def settings(without: Collection[str] = (), defaults: Keywords | None = None) -> Decorator:
    """`defaults` only changes what the help shows: a flag that is not given is not passed on."""
    options = []
    for field in fields(Settings):
        if field.name in _HELP and field.name not in without:
            metavar, description = _HELP[field.name]
            flag = field.name.replace("_", "-")
            default = (defaults or {}).get(field.name, field.default)
            if default not in (None, MISSING, ()):
                shown = ("yes" if default else "no") if isinstance(default, bool) else default
                description += f"  [default: {shown}]"
            name = f"--{flag}" if metavar else f"--{flag}/--no-{flag}"
            options.append(click.option(name, metavar=metavar, help=description, default=None))
    return stack(*options, click.option("--progress/--no-progress", default=True, help="Show progress on stderr."))


def given(flags: Keywords) -> Keywords:
    named = {name: value for name, value in flags.items() if value is not None}
    return {
        name: _value(value) if isinstance(value, str) and name not in _PATHS else value for name, value in named.items()
    }


def names(context: click.Context, parameter: click.Parameter, values: tuple[str, ...]) -> list[str]:
    """Comma-separated names. One that holds a comma goes in double quotes."""
    return [name for row in csv.reader(values, skipinitialspace=True) for name in row if name.strip()]


def reading(outputs_required: bool = True) -> Decorator:
    columns: Keywords = {"multiple": True, "callback": names, "metavar": "A,B,..."}
    return stack(
        click.option(
            "--outputs", required=outputs_required, help="Names or numbers (from 1), separated by commas.", **columns
        ),
        click.option("--inputs", help="Likewise. Leave it out for a series with no input.", **columns),
        click.option(
            "--time",
            metavar="COLUMN[,COLUMN]",
            help="Times or dates, or a date and a time of day: gives the sample time, and finds skipped rows.",
        ),
        click.option("--time-format", metavar="FORMAT", help="How the times are spelled, such as '%d.%m.%Y %H:%M'."),
        click.option("--time-zone", metavar="ZONE", help="Of local times that state none, such as Europe/Berlin."),
        click.option("--ignore-time", is_flag=True, help="Pass over a column that looks like time."),
        click.option("--sort-times", is_flag=True, help="Sort the rows by time, and keep the first of each time."),
        click.option("--experiment", metavar="COLUMN", help="The column that says which unit or run a row is of."),
        click.option("--header-row", type=int, metavar="N", help="The header's line, or 0 if there is none."),
        click.option("--missing", help="Values or words that stand for a missing value.", **columns),
        click.option("--sheet", metavar="NAME", help="The worksheet, if several hold data."),
        click.option("--decimal", metavar=".|,", help="The decimal mark, if the numbers leave it unclear."),
    )


def take_reading(flags: Keywords) -> Keywords:
    return {
        name: flags.pop(name)
        for name in ("outputs", "inputs", *(field.name for field in fields(Reading) if field.name != "usual"))
    }


as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON instead of the report.")
parallel = stack(
    click.option(
        "--jobs", type=click.IntRange(min=1), default=1, metavar="N", help="Run independent fits in N processes."
    ),
    click.option("--scheduler", metavar="ADDRESS", help="Run them on this Dask scheduler instead."),
)


full = click.option("--full", is_flag=True, help="Print the long report, with every bound and how it was made.")
