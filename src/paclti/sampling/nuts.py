"""NumPyro's NUTS on a flat potential, compiled once for every rung, chain and length."""

import functools
from typing import Any

import jax
import numpy as np

from paclti.sampling import programs
from paclti.sampling.compiled import Compiled
from paclti.sampling.jumps import proposal
from paclti.sampling.kernel import JUMPS
from paclti.sampling.modes import Energy, Frame, Mode
from paclti.sampling.programs import CHUNK, Potential
from paclti.sampling.target import Chains, Run
from paclti.sampling.team import Team
from paclti.sampling.walker import blank_leg

_BATCH = CHUNK * JUMPS  # gradients in one call


class Sampler:
    """For a function `potential(position, data)`. Whatever varies between runs goes in `data`."""

    def __init__(self, potential: Potential, is_tiny: bool = True) -> None:
        self.is_tiny = is_tiny  # as in `Compiled`
        self.potential = jax.jit(potential)  # so that it is traced and differentiated only once
        self.gradients = Compiled(functools.partial(programs.gradients, self.potential), is_tiny)
        self.advance = Compiled(functools.partial(programs.advance, self.potential), is_tiny)

    def energy(self, data: Any) -> Energy:
        def evaluate(positions: np.ndarray) -> tuple[Any, np.ndarray]:
            flat = np.atleast_2d(positions)
            potentials, gradients = np.empty(len(flat)), np.empty(flat.shape)
            for start in range(0, len(flat), _BATCH):
                batch, padded = slice(start, start + _BATCH), np.zeros((_BATCH, flat.shape[1]))
                count = len(flat[batch])
                padded[:count] = flat[batch]
                potential, gradient = self.gradients(padded, np.array(count), data)
                potentials[batch], gradients[batch] = potential[:count], gradient[:count]
            return (float(potentials[0]), gradients[0]) if positions.ndim == 1 else (potentials, gradients)

        return evaluate

    def prepare(self, dimension: int, data: Any) -> None:
        """Begin to compile, in the background."""
        self.gradients.prepare(np.zeros((_BATCH, dimension)), np.array(0), data)
        frame = Frame(np.zeros(dimension), np.eye(dimension))
        students = proposal([Mode(frame.centre, 0.0, frame.root)], frame, np.zeros((0, dimension)))
        self.advance.prepare(blank_leg(dimension), frame, students, data)

    def sample(self, data: Any, modes: list[Mode], run: Run) -> Chains:
        return Team(self.energy(data), lambda *arguments: self.advance(*arguments, data), modes, run).sample()
