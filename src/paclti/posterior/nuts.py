"""NumPyro's NUTS on a flat potential, compiled once for every rung, chain and length."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np

from paclti.divergence.chains import r_hat
from paclti.posterior import kernel
from paclti.posterior.compiled import Compiled, on_device
from paclti.posterior.jumps import proposal
from paclti.posterior.kernel import CHUNK, JUMPS, STATISTICS, Potential
from paclti.posterior.modes import Energy, Frame, Mode
from paclti.posterior.walker import Course, Walk, Walker
from paclti.threads import in_threads

_BATCH = CHUNK * JUMPS  # gradients in one call
_STAGE = 100  # warm-up draws between updates of the frame
_MOST_THINNING = 8
_STEP_BUDGET = 50  # gradients for each draw kept


class Chains(NamedTuple):
    positions: np.ndarray  # (chain, draw, dimension)
    statistics: dict[str, np.ndarray]


class Sampler:
    """For a function `potential(position, data)`. Whatever varies between runs goes in `data`.

    With a `name` that settles the function, its programs may be kept on disk.
    """

    def __init__(self, potential: Potential, name: str | None = None) -> None:
        self.potential = jax.jit(potential)  # so that it is traced and differentiated only once
        self.gradients = Compiled(functools.partial(kernel.gradients, self.potential), name and f"gradients {name}")
        self.advance = Compiled(functools.partial(kernel.advance, self.potential), name and f"advance {name}")

    def energy(self, data: Any) -> Energy:
        def evaluate(positions: np.ndarray) -> tuple[Any, np.ndarray]:
            flat, pieces = np.atleast_2d(positions), []
            for start in range(0, len(flat), _BATCH):
                count, padded = min(_BATCH, len(flat) - start), np.zeros((_BATCH, flat.shape[1]))
                padded[:count] = flat[start : start + count]
                pieces.append(self.gradients(padded, np.array(count), data)[:count])
            rows = np.concatenate(pieces)
            return (float(rows[0, 0]), rows[0, 1:]) if positions.ndim == 1 else (rows[:, 0], rows[:, 1:])

        return evaluate

    def prepare(self, dimension: int, data: Any) -> None:
        """Begin to compile, in the background."""
        self.gradients.prepare(np.zeros((_BATCH, dimension)), np.array(0), data)
        frame = Frame(np.zeros(dimension), np.eye(dimension))
        students = proposal([Mode(frame.centre, 0.0, frame.root)], frame, np.zeros((0, dimension)))
        shapes = np.zeros(1 + 2 * dimension), np.zeros(7), np.zeros((CHUNK, JUMPS, 3 + 2 * dimension))
        self.advance.prepare(*shapes, np.zeros((CHUNK, 2), np.uint32), frame, students, data)

    def sample(
        self,
        data: Any,
        modes: list[Mode],
        shape: tuple[int, int],
        warmup: int,
        seed: np.random.SeedSequence,
        tick: Callable[[int], None],
        patience: float = 1.0,
        hints: np.ndarray | None = None,
    ) -> Chains:
        """`shape` is (chains, draws). The chains share what they learn in warm-up.

        `hints` are positions that roughly follow the target. They only shape the jumps' proposals.
        While the chains disagree by more than `patience` times what chance explains, and the work
        stays within a budget, they run as long again and are thinned to the same number of draws.
        """
        walkers = [Walker(self.energy(data), modes, np.random.default_rng(child)) for child in seed.spawn(shape[0])]
        seen = [np.zeros((0, len(modes[0].position))) if hints is None else hints]

        def run(frame: Frame, count: int, adapt: bool) -> Walk:
            students = proposal(modes, frame, np.concatenate(seen))
            fixed = (*on_device((frame, students)), data)
            course = Course(frame, students, lambda *moving: self.advance(*moving, *fixed))
            walks = in_threads(lambda walker: walker.walk(course, count, adapt, tick), walkers)
            seen.extend(walk["position"] for walk in walks)
            return {name: np.stack([walk[name] for walk in walks]) for name in walks[0]}

        frame = Frame(modes[0].position, modes[0].root)
        stages = max(2, warmup // _STAGE)
        for _ in range(stages - 1):
            frame = _refined(frame, run(frame, warmup // stages, adapt=True))
        run(frame, warmup // stages + warmup % stages, adapt=True)
        kept = run(frame, shape[1], adapt=False)
        tolerance, thinning = 1 + patience * max(0.006, 4 / shape[1]), 1
        while thinning < _MOST_THINNING and kept["n_steps"].sum() < _STEP_BUDGET * shape[0] * shape[1]:
            if max(map(r_hat, np.moveaxis(kept["position"][:, ::thinning], -1, 0))) < tolerance:
                break
            more = run(frame, thinning * shape[1], adapt=False)
            kept, thinning = {name: np.concatenate([kept[name], more[name]], axis=1) for name in kept}, 2 * thinning
        statistics = {name: kept[name][:, ::thinning] for name in STATISTICS}
        statistics["diverging"] = kept["diverging"].reshape(*shape, thinning).max(axis=-1)
        return Chains(kept["position"][:, ::thinning], statistics)


def _refined(frame: Frame, pilot: Walk) -> Frame:
    """Whiten by the geometric mean of the draws' covariance and the gradients' inverse one.

    For a Gaussian that is exact after a few draws, and it is less misled by a second mode.
    """

    def covariance(values: np.ndarray) -> np.ndarray:
        flat = values[:, values.shape[1] // 5 :].reshape(-1, values.shape[-1])
        centred = flat - flat.mean(axis=0)
        return (centred.T @ centred + np.eye(flat.shape[1])) / (len(flat) + 1)

    def power(matrix: np.ndarray, exponent: float) -> np.ndarray:
        sizes, axes = np.linalg.eigh(matrix)
        return axes * sizes.clip(1e-16 * sizes[-1]) ** exponent @ axes.T

    stiffness = covariance(pilot["slope"])
    half = power(stiffness, 0.5)
    root = power(stiffness, -0.5) @ power(half @ covariance(pilot["w"]) @ half, 0.25)
    return Frame(frame.centre, frame.root @ root)
