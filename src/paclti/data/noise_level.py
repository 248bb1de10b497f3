"""Weights for rows whose noise comes in quiet and loud spells."""

import numpy as np
import scipy

from paclti.common.assumptions import DECISIVE_NATS

_MEMORIES = (3, 10, 30, 100)  # rows
_SHARES = (1 / 3, 2 / 3)  # of the variance, that may come and go. With more, the quiet rows alone would set the model


def row_weights(errors: np.ndarray) -> np.ndarray | None:
    """One over each row's variance, with a mean of 1, from errors (row, output). None if the noise is steady.

    As in a GARCH model, a variance follows the errors before its row. The row's own would bias a fit to skewed noise.
    """
    squares = np.mean(errors**2 / np.mean(errors**2, axis=0).clip(1e-300), axis=1)

    def nats(variances: np.ndarray | float) -> float:
        return -errors.shape[1] / 2 * float(np.sum(np.log(variances) + squares / variances))

    recent = (scipy.signal.lfilter([0, 1 / rows], [1, 1 / rows - 1], squares - 1) for rows in _MEMORIES)
    variances = max((1 + share * each for each in recent for share in _SHARES), key=nats)
    return 1 / variances / np.mean(1 / variances) if nats(variances) - nats(1.0) > DECISIVE_NATS else None
