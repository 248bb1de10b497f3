"""NumPyro's NUTS on a flat potential, compiled once for every rung, chain and length."""

import functools
from typing import Any

import jax
import numpy as np

from paclti.kinds import PyTree
from paclti.sampling import programs
from paclti.sampling.chain import blank_input
from paclti.sampling.chain_group import ChainGroup
from paclti.sampling.compiled import Compiled
from paclti.sampling.jumps import proposal
from paclti.sampling.kernel import JUMPS
from paclti.sampling.modes import Coordinates, Energy, Mode
from paclti.sampling.programs import CHUNK, Potential
from paclti.sampling.run import Chains, Run

_BATCH = CHUNK * JUMPS  # gradients in one call


class Sampler:
    """For a function `potential(position, data)`. Whatever varies between runs goes in `data`."""

    def __init__(self, potential: Potential, is_tiny: bool = True) -> None:
        self.is_tiny = is_tiny  # as in `Compiled`
        self.potential = jax.jit(potential)  # so that it is traced and differentiated only once
        self.gradients = Compiled(functools.partial(programs.gradients, self.potential), is_tiny)
        self.advance = Compiled(functools.partial(programs.advance, self.potential), is_tiny)

    def energy(self, data: PyTree) -> Energy:
        def evaluate(positions: np.ndarray) -> tuple[Any, np.ndarray]:
            flat = np.atleast_2d(positions)
            potentials = np.empty(len(flat))
            gradients = np.empty(flat.shape)
            for start in range(0, len(flat), _BATCH):
                batch = slice(start, start + _BATCH)
                padded = np.zeros((_BATCH, flat.shape[1]))
                count = len(flat[batch])
                padded[:count] = flat[batch]
                potential, gradient = self.gradients(padded, np.array(count), data)
                potentials[batch] = potential[:count]
                gradients[batch] = gradient[:count]
            return (float(potentials[0]), gradients[0]) if positions.ndim == 1 else (potentials, gradients)

        return evaluate

    def prepare(self, dimension: int, data: PyTree) -> None:
        """Begin to compile, in the background."""
        self.gradients.prepare(np.zeros((_BATCH, dimension)), np.array(0), data)
        coordinates = Coordinates(np.zeros(dimension), np.eye(dimension))
        mixture = proposal([Mode(coordinates.centre, 0.0, coordinates.root)], coordinates, np.zeros((0, dimension)))
        self.advance.prepare(blank_input(dimension), coordinates, mixture, data)

    def sample(self, data: PyTree, modes: list[Mode], run: Run) -> Chains:
        return ChainGroup(self.energy(data), lambda *arguments: self.advance(*arguments, data), modes, run).sample()
