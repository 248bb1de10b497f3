"""Values that stand for a missing one, and spikes that do not.

A value is a dropout if the signal only ever jumps to it and from it, and nothing in the record leads to those jumps or
follows from them.
"""

import math
import re
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from paclti.common.assumptions import clear
from paclti.common.errors import InputError, Notice
from paclti.data.dataset import Experiment
from paclti.data.rows import CHUNK_ROWS, Rows

Missing = Sequence[float] | Mapping[str, Sequence[float]]  # for all channels, or for each by name
# The next are judgements.
_FEW = 0.05  # the share of a column at each end that may be outliers
_ABSURD = 20  # times the range of the others, for a spike
_JUMP = 6  # times a signal's large moves
_LARGEST_MOVES = 20  # at whose ends a dropout is looked for
_LAGS = 30  # at most, by which a jump may be foreseen or felt
_CUSTOMARY = re.compile(r"-?(9{3,}0?|9+\.9{2,}|9{2,}\.9|8{3,}|7{3,}|3276[78]|65535|214748364[78])")


def are_among(values: np.ndarray, listed: Sequence[float]) -> np.ndarray:
    """Also after a trip through single precision."""
    return np.asarray(np.isclose(values[..., None], listed, rtol=1e-7, atol=0).any(axis=-1))


def without(missing: Missing, rows: np.ndarray, names: Sequence[str]) -> np.ndarray:
    """With NaN for those values. The last axis has the channels."""
    if not isinstance(missing, Mapping):
        return np.where(are_among(rows, missing), np.nan, rows)
    marks = [are_among(rows[..., channel], missing.get(name, ())) for channel, name in enumerate(names)]
    return np.where(np.stack(marks, axis=-1), np.nan, rows)


class WithoutPlaceholders:
    """A table whose `missing` values read as NaN."""

    def __init__(self, source: Rows, missing: Missing, names: Sequence[str]) -> None:
        self._source = source
        self._missing = missing
        self._names = names

    def __len__(self) -> int:
        return len(self._source)

    def __getitem__(self, rows: slice) -> np.ndarray:
        return without(self._missing, self._source[rows], self._names)


def outliers(
    experiments: Sequence[Experiment], names: Sequence[str], inputs: int, real: Sequence[float]
) -> list[Notice]:
    """A notice of spikes. A dropout is refused, unless the user has called it `real`."""
    seen: dict[str, str] = {}
    for experiment in experiments:
        where = f" of {experiment.label}" if len(experiments) > 1 else ""
        for start in range(0, len(experiment.rows), CHUNK_ROWS):
            chunk = experiment.rows[start : start + CHUNK_ROWS]
            for channel, value in dropouts(chunk, inputs):
                if not are_among(np.array(value), real):
                    own = start + 1 + np.flatnonzero(chunk[:, channel] == value)
                    raise InputError(
                        f"{names[channel]!r} is {value:g} in {len(own)} row(s), first in row {own[0]}{where}, far from "
                        f"its other values. If that is a placeholder for a missing value, give missing={value:.10g} "
                        f"or, for this column alone, missing={{{names[channel]!r}: {value:.10g}}}. If it was really "
                        f"measured, give real={value:.10g}."
                    )
            for name, column in zip(names, chunk.T, strict=True):
                rows = np.flatnonzero(_are_far(column) & ~are_among(column, real))
                if len(rows) and name not in seen:
                    others = f", and {len(rows) - 1} more such" if len(rows) > 1 else ""
                    seen[name] = f"{name!r} is {column[rows[0]]:g} in row {start + rows[0] + 1}{where}{others}"
    message = (
        f"A few values lie absurdly far from their neighbours: {'; '.join(seen.values())}. They were fitted as "
        "they are. If they stand for missing values, name them with missing=, or replace them by NaN."
    )
    return [Notice("outliers", message)] if seen else []


def dropouts(rows: np.ndarray, inputs: int) -> Iterator[tuple[int, float]]:
    """Each one's channel and value. One that loggers are known to write needs only the jumps."""
    for channel, column in enumerate(rows.T):
        for value in _only_jumped_to(column[np.isfinite(column)]):
            is_explained = _is_felt if channel < inputs else _is_foreseen
            if _is_customary(value) or not is_explained(rows[np.isfinite(rows).all(axis=1)], inputs, channel, value):
                yield channel, value


def _is_customary(value: float) -> bool:
    return abs(value) > 1e19 or bool(_CUSTOMARY.fullmatch(f"{value:.{10 if value.is_integer() else 7}g}"))


def _only_jumped_to(column: np.ndarray) -> Iterator[float]:
    """Of the values that are customary, or that come again exactly. A first rest is only left, and so is none."""
    if len(column) <= _LARGEST_MOVES:
        return
    moves = np.abs(np.diff(column))
    largest = np.argpartition(-moves, _LARGEST_MOVES - 1)[:_LARGEST_MOVES]
    ends, counts = np.unique(column[np.union1d(largest, largest + 1)], return_counts=True)
    likeliest = ends[np.argsort(-counts, kind="stable")[:3]].tolist()
    for value in dict.fromkeys([*filter(_is_customary, ends.tolist()), *likeliest]):
        is_it = column == value
        usual = np.abs(np.diff(column[~is_it]))
        jumps = moves[is_it[1:] != is_it[:-1]]
        is_suspect = _is_customary(value) or (is_it.sum() > 1 and np.any(is_it[1:] > is_it[:-1]))
        if is_suspect and usual.any() and len(jumps):
            large = np.quantile(usual[usual > 0], 0.9)
            if np.median(jumps) > _JUMP * large and np.quantile(jumps, 0.1) > _JUMP / 2 * large:
                yield value


def _unexplained(wanted: np.ndarray, signals: np.ndarray, first_lags: np.ndarray) -> float:
    """The variance that a regression on each signal's past leaves, from that signal's first lag on."""
    lags = int(np.clip(len(signals) // (8 * signals.shape[1]), 1, _LAGS))
    past = sliding_window_view(signals, lags + 1, axis=0)[..., ::-1][:, np.arange(lags + 1) >= first_lags[:, None]]
    design = np.column_stack([past - past.mean(axis=0), np.ones(len(past))])
    design /= np.abs(design).max(axis=0).clip(1e-300)
    solution, _, rank, _ = np.linalg.lstsq(design, wanted[lags:])
    return float(np.sum((wanted[lags:] - design @ solution) ** 2)) / max(len(design) - int(rank), 1)


def _is_felt(rows: np.ndarray, inputs: int, channel: int, value: float) -> bool:
    """Whether an output is predicted notably better from the input as it reads than with its last other value held."""
    if len(rows) <= _LARGEST_MOVES:
        return False
    rows = np.pad(rows, ((_LAGS, 0), (0, 0)), mode="edge")  # or a step in the first rows would go unseen
    held = rows.copy()
    others = np.flatnonzero(rows[:, channel] != value)
    held[:, channel] = rows[others[(np.searchsorted(others, np.arange(len(rows)), "right") - 1).clip(0)], channel]
    # By chance, each regression explains a χ² with a degree of freedom for each lag of the input.
    notably = min(_FEW, clear(1) * math.sqrt(4 * _LAGS) / len(rows))
    return any(
        _unexplained(rows[:, output], rows[:, [channel, output]], np.arange(2))
        < (1 - notably) * _unexplained(rows[:, output], held[:, [channel, output]], np.arange(2))
        for output in range(inputs, rows.shape[1])
    )


def _is_foreseen(rows: np.ndarray, inputs: int, channel: int, value: float) -> bool:
    """Whether the inputs or a calendar mostly say when the output jumps to it, as to a shop's 0 on Sundays."""
    is_it = (rows[:, channel] == value).astype(float)
    arrivals = np.diff(is_it, prepend=1).clip(0)
    if arrivals.sum() < 2 or len(rows) <= _LARGEST_MOVES:
        return False
    moves = np.diff(rows[:, :inputs], axis=0, prepend=rows[:1, :inputs])
    causes = np.column_stack([arrivals, moves.clip(0), moves.clip(None, 0)])
    return _unexplained(arrivals, causes, np.eye(causes.shape[1], dtype=int)[0]) < arrivals.var() / 2


def _are_far(column: np.ndarray) -> np.ndarray:
    """Cut off from all the others by an empty stretch many times as wide as their range."""
    ranked = np.sort(column[np.isfinite(column)])
    few = int(_FEW * len(ranked))
    if not few or not (spread := ranked[-few - 1] - ranked[few]):
        return np.zeros(len(column), bool)
    breaks = np.flatnonzero(np.diff(ranked) > _ABSURD * spread)
    low = ranked[breaks[breaks < few] + 1].max(initial=-np.inf)
    high = ranked[breaks[breaks >= few]].min(initial=np.inf)
    return (column < low) | (column > high)
