"""The matrices of a trace's group, as one batch of predictors."""

from typing import Any

import numpy as np

from paclti.systems.lti import StateSpace
from paclti.systems.predictor import channel_delays


def predictors_in(group: Any, summary: dict[str, Any]) -> StateSpace:
    """From (delayed inputs, outputs) to predictions, with zeros for the matrices that the trace leaves out."""
    inputs, outputs, states = len(summary["inputs"]), len(summary["outputs"]), group["A"].shape[-1]
    count = group["A"].size // states**2

    def part(name: str, rows: int, columns: int) -> np.ndarray:
        shape = (count, rows, columns)
        return np.asarray(group[name]).reshape(shape) if name in group else np.zeros(shape)

    gains = np.concatenate([part("B", states, inputs), part("K", states, outputs)], axis=-1)
    direct = np.pad(part("D", outputs, inputs), ((0, 0), (0, 0), (0, outputs)))
    return StateSpace(part("A", states, states), gains, part("C", outputs, states), direct)


def delays_in(summary: dict[str, Any]) -> np.ndarray:
    return channel_delays(
        np.broadcast_to(summary["settings"]["delay"], len(summary["inputs"])), len(summary["outputs"])
    )
