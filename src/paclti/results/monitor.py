"""Watching a deployed predictor, row by row. It needs only NumPy."""

import numpy as np

from paclti.data.split.preprocessing import Preprocessing
from paclti.errors import InputError
from paclti.kinds import Json, UserData
from paclti.results.alarm import Alarm


class Monitor:
    """Predicts one row at a time in constant memory, and raises an alarm when the errors outgrow the bound.

    Rows are sequences in the certificate's order of channels, or dicts or Series by name. A missing value (NaN or
    None) restarts the predictor and raises no alarm; a predictor that reads no outputs runs on without them. An
    infinite reading is a fault, and raises the alarm at once. Errors count only from `washout` rows after each start.

    Attributes
    ----------
    alarm_row
        None, or the row, from 0, at which the alarm came. It stays set until `reset`.
    rows
        How many rows have been seen.
    steps
        How far ahead the watched predictions are made.
    bound, patience
        While the error to be expected over each stretch of `stretch_rows` rows is within `bound`, a false alarm comes
        at most once in `patience` rows on average.

    Examples
    --------
    >>> watch = cert.monitor()
    >>> alarm = any(watch.update(*row) for row in zip(y, x))
    """

    def __init__(
        self,
        *,
        head: np.ndarray,
        preprocessing: Preprocessing,
        weights: np.ndarray,
        bound: float,
        stretch_rows: int,
        washout: int,
        patience: float,
        start: int | None,
        steps: int,
    ) -> None:
        self._preprocessing = preprocessing
        self._weights = weights
        self._start = start or 0
        self._goes_by_labels = start is None
        self._inputs = preprocessing.inputs
        self._outputs = preprocessing.outputs
        self._offsets = np.array(preprocessing.offsets)
        self._direct = head[0, :, : len(self._inputs)].copy()
        self._past_gains = np.ascontiguousarray(head[:0:-1].transpose(1, 0, 2).reshape(len(self._outputs), -1))
        self._lags = len(head) - 1
        # Each row is written twice, so that the last rows always lie side by side.
        self._past = np.zeros((2 * self._lags + 1, len(self._offsets)))
        self._level = np.zeros(len(self._outputs))  # at the last start, for outputs that are differenced
        self._since_start = 0
        self.bound = bound
        self.stretch_rows = stretch_rows
        self.washout = washout
        self.patience = patience
        self.steps = steps
        self.rows = 0
        self.reset()

    def __setstate__(self, state: Json) -> None:
        """A monitor that an earlier release pickled holds the parts of its preprocessing apart."""
        if "_preprocessing" not in state:
            state["steps"] = 1
            state["_goes_by_labels"] = False
            state["_past_gains"] = state.pop("_memory")
            state["_preprocessing"] = Preprocessing(
                inputs=state["_inputs"],
                outputs=state["_outputs"],
                numbers={},
                sample_time=None,
                clock=None,
                offsets=state["_offsets"].tolist(),
                trend=state.pop("_trend"),
                delays=[],
                reads_outputs=True,
                unsettled_rows=0,
            )
        self.__dict__.update(state)

    def reset(self) -> None:
        """Clear the alarm and the evidence for it. The predictor keeps its past, and `rows` counts on."""
        self._alarm = Alarm(self.bound, self.stretch_rows, self.patience)
        self.alarm_row: int | None = None

    def predict(self, x_row: UserData = None) -> np.ndarray:
        """The next row's outputs, from that row's inputs and the outputs up to `steps` rows before it.

        Parameters
        ----------
        x_row
            The next row's inputs.

        Returns
        -------
        numpy.ndarray
            One number for each output.

        Examples
        --------
        >>> expected = cert.monitor().predict(x[0])
        """
        baseline = self._baseline(x_row)
        inputs = len(self._inputs)
        x = _row(x_row, self._inputs, "x_row") - baseline[:inputs]
        return self._predicted(x) + baseline[inputs:] + self._level

    def update(self, y_row: UserData, x_row: UserData = None) -> bool:
        """Take the next row, and test its error against the bound.

        Parameters
        ----------
        y_row, x_row
            That row's outputs and inputs.

        Returns
        -------
        bool
            Whether the alarm has come, now or earlier.

        Examples
        --------
        >>> alarm = cert.monitor().update(y[0], x[0])
        """
        inputs = len(self._inputs)
        z = np.concatenate([_row(x_row, self._inputs, "x_row"), _row(y_row, self._outputs, "y_row")])
        z -= self._baseline(x_row, y_row)
        if np.isfinite(z).all():
            self._take(z[:inputs], z[inputs:], z)
        else:
            self._miss(z)
        self.rows += 1
        return self.alarm_row is not None

    def _miss(self, z: np.ndarray) -> None:
        if np.isinf(z).any() and self.alarm_row is None:
            self.alarm_row = self.rows
        if np.isfinite(z[: self._preprocessing.needed_channels]).all():
            self._remember(np.where(np.isfinite(z), z, 0))
        else:
            self._past[:] = 0
            self._since_start = 0

    def _take(self, x: np.ndarray, y: np.ndarray, z: np.ndarray) -> None:
        """`x` and `y` are views of `z`."""
        if self._preprocessing.trend.difference:
            self._level = self._level if self._since_start else y.copy()
            y -= self._level
        if self._since_start >= self.washout and self.alarm_row is None:
            error = self._weights @ (y - self._predicted(x))
            if self._alarm.add(float(error @ error)):
                self.alarm_row = self.rows
        self._remember(z)

    def _remember(self, z: np.ndarray) -> None:
        oldest = self.rows % max(self._lags, 1)
        self._past[oldest] = self._past[oldest + self._lags] = z
        self._since_start += 1

    def _predicted(self, x: np.ndarray) -> np.ndarray:
        oldest = self.rows % max(self._lags, 1)
        return self._past_gains @ self._past[oldest : oldest + self._lags].ravel() + self._direct @ x

    def _baseline(self, *given: UserData) -> np.ndarray:
        """A row of a frame is named by its time, which places it in the seasons."""
        if self._preprocessing.trend.is_flat:
            return self._offsets
        return self._preprocessing.baseline(self._start + self.rows, 1)[0]

    def __repr__(self) -> str:
        state = "no alarm" if self.alarm_row is None else f"an alarm at row {self.alarm_row:,}"
        return (
            f"Monitor after {self.rows:,} rows: {state}. While the error to be expected over each {self.stretch_rows} "
            f"row(s) is within the bound, a false alarm comes at most once in {self.patience:,.0f} rows on average."
        )


def _row(given: UserData, names: tuple[str, ...], label: str) -> np.ndarray:
    if hasattr(given, "keys") and all(name in given for name in names):
        given = [given[name] for name in names]
    elif hasattr(given, "keys") and any(isinstance(key, str) for key in given.keys()):  # noqa: SIM118 (a Series)
        raise InputError(f"{label} must have the names {', '.join(names)}. Rename it, or give plain numbers.")
    try:
        if given is None and label == "y_row":
            return np.full(len(names), np.nan)
        return np.asarray(() if given is None and not names else given, dtype=float).reshape(len(names))
    except (TypeError, ValueError):
        raise InputError(
            f"{label} must hold {len(names)} number(s) ({', '.join(names) or 'none'}), but is {given!r}. "
            "Give one row at a time, with NaN for a missing value."
        ) from None
