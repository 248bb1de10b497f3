"""Batches of arrays that may all be one array in memory."""

import numpy as np


def is_shared(matrices: np.ndarray) -> bool:
    """Whether a batch is one matrix in memory, as the large A of ARX draws is."""
    return matrices.ndim == 3 and matrices.strides[0] == 0


def members(matrices: np.ndarray, index: int | slice | np.ndarray | None) -> np.ndarray:
    if isinstance(index, np.ndarray) and is_shared(matrices):
        return np.broadcast_to(matrices[0], (*index.shape, *matrices.shape[1:]))
    return matrices[index]
