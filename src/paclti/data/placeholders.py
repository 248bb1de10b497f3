"""Values that stand for a missing one, and spikes that do not."""

import re
from collections.abc import Sequence

import numpy as np

from paclti.common.errors import InputError, Notice
from paclti.data.dataset import Experiment
from paclti.data.rows import CHUNK_ROWS, Rows

_FEW = 0.05  # the share of a column at each end that may be outliers
_ABSURD = 20  # times the range of the others
_FAR = 2  # likewise, for a value that comes again, or that loggers are known to write
_CUSTOMARY = re.compile(r"-?(9{3,}0?|9+\.9{2,}|9{2,}\.9|8{3,}|7{3,}|3276[78]|65535|214748364[78])")


def are_among(values: np.ndarray, listed: Sequence[float]) -> np.ndarray:
    """Also after a trip through single precision."""
    return np.asarray(np.isclose(values[..., None], listed, rtol=1e-7, atol=0).any(axis=-1))


class WithoutPlaceholders:
    """A table whose `missing` values read as NaN."""

    def __init__(self, source: Rows, missing: Sequence[float]) -> None:
        self._source = source
        self._missing = missing

    def __len__(self) -> int:
        return len(self._source)

    def __getitem__(self, rows: slice) -> np.ndarray:
        values = self._source[rows]
        return np.where(are_among(values, self._missing), np.nan, values)


def outliers(experiments: Sequence[Experiment], names: Sequence[str], real: Sequence[float] = ()) -> list[Notice]:
    """A notice of spikes. A placeholder is refused, unless the user has called it `real`."""
    seen: dict[str, str] = {}
    for experiment in experiments:
        where = f" of {experiment.label}" if len(experiments) > 1 else ""
        for start in range(0, len(experiment.rows), CHUNK_ROWS):
            for name, column in zip(names, experiment.rows[start : start + CHUNK_ROWS].T, strict=True):
                rows = np.flatnonzero(_are_far(column) & ~are_among(column, real))
                for value in _placeholders(column, rows, real):
                    own = start + 1 + np.flatnonzero(column == value)
                    raise InputError(
                        f"{name!r} is {value:g} in {len(own)} row(s), first in row {own[0]}{where}, far from its other "
                        f"values. If that is a placeholder for a missing value, give missing={value:.10g}, or replace "
                        f"it by NaN. If it was really measured, give real={value:.10g}."
                    )
                if len(rows) and name not in seen:
                    others = f", and {len(rows) - 1} more such" if len(rows) > 1 else ""
                    seen[name] = f"{name!r} is {column[rows[0]]:g} in row {start + rows[0] + 1}{where}{others}"
    message = (
        f"A few values lie absurdly far from their neighbours: {'; '.join(seen.values())}. They were fitted as "
        "they are. If they stand for missing values, name them with missing=, or replace them by NaN."
    )
    return [Notice("outliers", message)] if seen else []


def _placeholders(column: np.ndarray, far_rows: np.ndarray, real: Sequence[float]) -> list[float]:
    """Values that stand apart, and are either customary or come again exactly in a signal that is otherwise noisy."""
    distinct, counts = np.unique(column[np.isfinite(column)], return_counts=True)
    apart = np.unique(column[far_rows]).tolist()
    if len(distinct) < 1 / _FEW:  # a switched signal repeats all its values
        return list(filter(_is_customary, apart))
    spread = np.ptp(np.quantile(distinct, [_FEW, 1 - _FEW]))
    for end, neighbour in (distinct[:2], distinct[:-3:-1]):
        if abs(end - neighbour) > _FAR * spread and not are_among(end, real):
            apart.append(end)

    def drops_out(value: float) -> bool:
        count = counts[np.searchsorted(distinct, value)]
        is_first_rest = (column[:count] == value).all()
        return 1 < count < _FEW * len(column) and not is_first_rest

    return [value for value in apart if _is_customary(value) or drops_out(value)]


def _is_customary(value: float) -> bool:
    return abs(value) > 1e19 or bool(_CUSTOMARY.fullmatch(f"{value:.{10 if value.is_integer() else 7}g}"))


def _are_far(column: np.ndarray) -> np.ndarray:
    """Cut off from all the others by an empty stretch many times as wide as their range, or reached only by jumps."""
    ranked = np.sort(column[np.isfinite(column)])
    few = int(_FEW * len(ranked))
    if not few or not (spread := ranked[-few - 1] - ranked[few]):
        return np.zeros(len(column), bool)
    breaks = np.flatnonzero(np.diff(ranked) > _ABSURD * spread)
    low = ranked[breaks[breaks < few] + 1].max(initial=-np.inf)
    high = ranked[breaks[breaks >= few]].min(initial=np.inf)
    return (column < low) | (column > high) | np.isin(column, _only_jumped_to(column))


def _only_jumped_to(column: np.ndarray) -> np.ndarray:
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
