"""The groups of a trace that hold predictions with their noise, for any predictors."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from paclti.core.losses import Losses
from paclti.core.predictors import Predictors, errors_over
from paclti.core.problem import Problem
from paclti.data.record import Piece, Record, Span, pieces_of
from paclti.inference.traces import DRAW, Groups, Variables, group

_ROWS = 300  # enough for a plot, and few enough to keep the file small
_DRAWS = 25  # a chain
_BATCH = 200
# (draw, row, output): what each draw would have had on these rows, less what was observed.
Noise = Callable[[Predictors, Sequence[Span], np.random.Generator], np.ndarray]


def _recorded(record: Record, piece: Piece) -> np.ndarray:
    segment, start, stop = piece.span
    return record.origin.dataset.segments[segment][start:stop][piece.picked]


def _dates(record: Record, segment: int, rows: np.ndarray) -> np.ndarray | None:
    place = record.dataset.place(segment)
    times = record.dataset.experiments[place.experiment].times if record.dataset.experiments else None
    if not (times and times.dated):
        return None
    own = times.values[place.row + rows[0] : place.row + rows[-1] + 1][rows - rows[0]]
    return times._replace(values=own).dates.tz_localize(None).round("ms").to_numpy("datetime64[ms]")


def _spans(pieces: Sequence[Piece]) -> list[Span]:
    found = []
    for span, picked in pieces:
        rows = np.arange(span.start, span.stop)[picked]
        runs = np.split(rows, np.flatnonzero(np.diff(rows) > 1) + 1)
        found += [Span(span.segment, int(run[0]), int(run[-1]) + 1) for run in runs]
    return found


def gaussian_noise(record: Record, covariance: np.ndarray) -> Noise:
    def noise(draws: Predictors, spans: Sequence[Span], rng: np.random.Generator) -> np.ndarray:
        errors = np.concatenate(list(errors_over(draws, record.origin.dataset, spans)), axis=1)
        return (
            rng.multivariate_normal(np.zeros(len(covariance)), covariance, errors.shape[:2], check_valid="ignore")
            - errors
        )

    return noise


def predictive_groups(
    problem: Problem, sources: Mapping[str, Losses | None], spans: Sequence[Span], noise: Noise
) -> Groups:
    """`y` holds the last rows of `spans`.

    With a `log_likelihood`, the posterior has all its draws, and each output a variable over the likelihood's rows.
    """
    record = problem.record
    rng = problem.rng(8)
    inputs = problem.record.n_inputs
    last = max(reversed(list(pieces_of(spans))), key=lambda piece: min(piece.span.rows, _ROWS))
    rows = np.arange(last.span.start, last.span.stop)[last.picked][-_ROWS:]
    shown = Piece(last.span._replace(start=int(rows[0])), rows - rows[0])
    labels = {"input": list(record.dataset.inputs), "output": list(record.dataset.outputs), "time": rows}
    groups = {"observed_data": group({"y": (("time", "output"), _recorded(record, shown)[:, inputs:])}, labels)}
    if (dates := _dates(record, last.span.segment, rows)) is not None:
        groups["observed_data"] = groups["observed_data"].assign_coords(date=("time", dates))
    if inputs:
        groups["constant_data"] = group({"x": (("time", "input"), _recorded(record, shown)[:, :inputs])}, labels)

    def noisy(draws: Losses, step: int, pieces: list[Piece]) -> np.ndarray:
        some = draws.predictors.thinned(step)
        observed = np.concatenate([_recorded(record, each)[:, inputs:] for each in pieces])
        predicted = observed + np.concatenate([noise(batch, _spans(pieces), rng) for batch in some.batches(_BATCH)])
        return predicted.reshape(len(draws.loss), -1, *predicted.shape[1:])

    for name, draws in sources.items():
        if draws is None:
            continue
        is_whole = name == "posterior" and problem.settings.log_likelihood
        count = draws.loss.shape[1]
        step = 1 if is_whole else max(1, count // _DRAWS)
        variables: Variables = {"y": ((*DRAW, "time", "output"), noisy(draws, step, [shown]))}
        if is_whole:
            pieces = list(pieces_of(spans))
            observed = np.concatenate([_recorded(record, each)[:, inputs:] for each in pieces])
            predicted = noisy(draws, step, pieces)
            for index, output in enumerate(record.dataset.outputs):
                own = f"{output}_scored".replace("/", ".")
                variables[own] = (*DRAW, "scored_row"), predicted[..., index]
                groups["observed_data"] = groups["observed_data"].merge(
                    group({own: (("scored_row",), observed[:, index])})
                )
        groups[f"{name}_predictive"] = group(variables, labels | {"draw": np.arange(0, count, step)})
    return groups
