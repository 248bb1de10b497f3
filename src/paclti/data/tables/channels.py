"""Checks of the channels themselves, before anything is fitted."""

from collections.abc import Sequence

import numpy as np

from paclti.data.tables.dataset import CHUNK_ROWS, Dataset, Experiment
from paclti.errors import InputError, Notice
from paclti.values import SIZES

MOST_CHANNELS = 16
_FEW = 0.05  # the share of a column at each end that may be outliers
_ABSURD = 20  # times the range of the others


def check_channel_count(count: int) -> None:
    if count > MOST_CHANNELS:
        raise InputError(f"There are {count} inputs and outputs, and at most {MOST_CHANNELS} are supported. Use fewer.")


def check_names(names: Sequence[str]) -> None:
    check_channel_count(len(names))
    if repeated := [name for name in names if names.count(name) > 1]:
        raise InputError(f"{repeated[0]!r} is given twice among the inputs and outputs. Name each channel once.")


def check_channels(dataset: Dataset) -> None:
    if dataset.rows < 10:  # the row count is the real trouble, and is reported once the order is known
        return
    ranges = np.array([(chunk.min(axis=0), chunk.max(axis=0)) for chunk in dataset.chunks()])
    for name, low, high in zip(dataset.names, ranges[:, 0].min(axis=0), ranges[:, 1].max(axis=0), strict=True):
        role = "input" if name in dataset.inputs else "output"
        if high - low <= 1e-14 * abs(high):
            raise InputError(
                f"The {role} {name!r} is constant (always {high:g}), so nothing can be learned "
                f"{'from' if role == 'input' else 'about'} it. Leave it out, or check the column."
            )
        if not SIZES[0] < high - low < SIZES[1]:
            raise InputError(
                f"The {role} {name!r} spans {high - low:.3g}, too extreme to compute with. Change its "
                "unit, or check it for a diverging signal or a placeholder value (--missing)."
            )


def outliers(experiments: Sequence[Experiment], names: Sequence[str]) -> list[Notice]:
    """Values cut off from all the others by an empty stretch many times as wide as their range, and placeholders."""
    seen: dict[str, str] = {}
    for experiment in experiments:
        for start in range(0, len(experiment.rows), CHUNK_ROWS):
            for name, column in zip(names, experiment.rows[start : start + CHUNK_ROWS].T, strict=True):
                if name not in seen and len(rows := _far_rows(column)):
                    where = f" of {experiment.label}" if len(experiments) > 1 else ""
                    others = f", and {len(rows) - 1} more such" if len(rows) > 1 else ""
                    seen[name] = f"{name!r} is {column[rows[0]]:g} in row {start + rows[0] + 1}{where}{others}"
    message = (
        f"A few values lie absurdly far from their neighbours: {'; '.join(seen.values())}. They were fitted as "
        "they are. If they stand for missing values, name them in read_data (--missing), or replace "
        "them by NaN."
    )
    return [Notice("outliers", message)] if seen else []


def _far_rows(column: np.ndarray) -> np.ndarray:
    ranked = np.sort(column[np.isfinite(column)])
    if not (few := int(_FEW * len(ranked))):
        return np.zeros(0, int)
    spread = ranked[-few - 1] - ranked[few]
    if not spread:
        return np.zeros(0, int)
    breaks = np.flatnonzero(np.diff(ranked) > _ABSURD * spread)
    low = ranked[breaks[breaks < few] + 1].max(initial=-np.inf)
    high = ranked[breaks[breaks >= few]].min(initial=np.inf)
    return np.flatnonzero((column < low) | (column > high) | np.isin(column, _placeholders(column)))


def _placeholders(column: np.ndarray) -> np.ndarray:
    """Values that come more than once, and that a noisy signal only ever reaches or leaves by an absurd jump.

    That finds them within the range of a trend too.
    """
    values = column[np.isfinite(column)]
    moves = np.abs(np.diff(values))
    if not np.median(moves):
        return values[:0]
    ends = np.column_stack([values[:-1], values[1:]])
    is_jump = moves > _ABSURD * np.quantile(moves, 1 - 2 * _FEW)
    only_jumped_to = np.setdiff1d(ends[is_jump], ends[~is_jump & (moves > 0)])
    found, counts = np.unique(values[np.isin(values, only_jumped_to)], return_counts=True)
    return found[counts > 1]
