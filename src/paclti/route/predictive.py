"""ArviZ's groups of observed rows, and of the draws' one-step predictions of them plus Gaussian noise."""

from collections.abc import Mapping, Sequence

import numpy as np

from paclti.data.split.record import Piece, Record, Span, pieces_of
from paclti.divergence.traces import DRAW, Groups, Variables, group
from paclti.evidence.predictors import Predictors
from paclti.families.family import Problem
from paclti.systems.lti import StateSpace, apply_responses, impulse_response

_ROWS = 300
_DRAWS = 25  # a chain
_BATCH = 200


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


def _predicted(record: Record, draws: StateSpace, piece: Piece, history: int) -> np.ndarray:
    """(draw, row, output)."""
    segment, start, stop = piece.span
    first = max(0, start - history)
    inputs = record.n_inputs
    seen = record.in_user_units().window(segment, first, stop)
    rows = np.arange(start - first, stop - first)[piece.picked]
    left_out = _recorded(record, piece)[:, inputs:] - seen[rows, inputs:]  # what the predictor does not see of them
    batches = (draws.take(slice(each, each + _BATCH)) for each in range(0, len(draws.A), _BATCH))
    lags = min(len(seen), history + 1)
    return np.concatenate([apply_responses(impulse_response(each, lags), seen)[:, rows] for each in batches]) + left_out


def predictive_groups(
    problem: Problem, sources: Mapping[str, Predictors | None], spans: Sequence[Span], noise: np.ndarray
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

    def noisy(draws: Predictors, step: int, pieces: list[Piece]) -> np.ndarray:
        history = max(len(draws.averaged), _ROWS)
        predicted = np.concatenate([_predicted(record, draws.flat(step), each, history) for each in pieces], axis=1)
        predicted += rng.multivariate_normal(np.zeros(len(noise)), noise, predicted.shape[:2], check_valid="ignore")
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
