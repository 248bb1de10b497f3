"""Checks of the channels themselves, before anything is fitted."""

from collections.abc import Sequence

import numpy as np

from paclti.data.tables.dataset import Dataset
from paclti.errors import InputError
from paclti.values import SIZES

MOST_CHANNELS = 16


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
