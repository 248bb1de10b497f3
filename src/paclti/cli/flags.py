"""The flags that commands share. Each keyword of `certify` is one, and the library checks its value."""

import csv
import json
import re
from collections.abc import Callable, Collection
from dataclasses import MISSING, fields
from typing import Any

import click

from paclti.common.kinds import Keywords
from paclti.common.output import check_writable, protecting
from paclti.common.settings import SWITCH, Settings
from paclti.data.readers.request import READING_KEYWORDS, listed

Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]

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
        if (metavar := field.metadata.get("flag")) and field.name not in without:
            description = field.metadata["meaning"].replace("`", "")
            flag = field.name.replace("_", "-")
            default = (defaults or {}).get(field.name, field.default)
            if default not in (None, MISSING, ()):
                shown = ("yes" if default else "no") if isinstance(default, bool) else default
                description += f"  [default: {shown}]"
            name, metavar = (f"--{flag}/--no-{flag}", None) if metavar == SWITCH else (f"--{flag}", metavar)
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


def reading(outputs_required: bool = True, has_inputs: bool = True) -> Decorator:
    columns: Keywords = {"multiple": True, "callback": names, "metavar": "A,B,..."}
    return stack(
        click.option(
            "--outputs", required=outputs_required, help="Names or numbers (from 1), separated by commas.", **columns
        ),
        *[click.option("--inputs", help="Likewise. Leave it out for a series with no input.", **columns)] * has_inputs,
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
        click.option(
            "--missing", help="Values or words that stand for a missing value. NAME=X is for one column.", **columns
        ),
        click.option("--sheet", metavar="NAME", help="The worksheet, if several hold data."),
        click.option("--decimal", metavar=".|,", help="The decimal mark, if the numbers leave it unclear."),
    )


def take_reading(flags: Keywords) -> Keywords:
    return {name: flags.pop(name) for name in ("outputs", "inputs", *READING_KEYWORDS)}


as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON instead of the report.")
parallel = stack(
    click.option(
        "--jobs", type=click.IntRange(min=1), default=1, metavar="N", help="Run independent fits in N processes."
    ),
    click.option("--scheduler", metavar="ADDRESS", help="Run them on this Dask scheduler instead."),
)


full = click.option("--full", is_flag=True, help="Print the long report, with every bound and how it was made.")
