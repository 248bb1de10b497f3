"""Means over consecutive batches of a series, which are nearly independent where its rows are not."""

import numpy as np


def batch_means(series: np.ndarray, count: int) -> np.ndarray:
    """Of `count` batches along the first axis, whose lengths differ by at most one."""
    return np.array([batch.mean(axis=0) for batch in np.array_split(series, count)])


class RunningBatchMeans:
    """The same for a table of `rows` rows that comes a piece at a time."""

    def __init__(self, rows: int, count: int, width: int) -> None:
        self._rows = rows
        self._seen = 0
        self._sums = np.zeros((count, width))
        self.counts = np.zeros(count)

    def add(self, values: np.ndarray) -> None:
        count = len(self.counts)
        batch = (self._seen + np.arange(len(values))) * count // self._rows
        self._sums += np.stack([np.bincount(batch, column, count) for column in values.T], axis=1)
        self.counts += np.bincount(batch, minlength=count)
        self._seen += len(values)

    @property
    def means(self) -> np.ndarray:
        return self._sums / self.counts[:, None]
