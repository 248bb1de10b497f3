"""NumPyro's NUTS on a flat potential, compiled once for every rung, chain and length."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from numpyro.infer.hmc import hmc
from numpyro.infer.hmc_util import dual_averaging
from numpyro.infer.util import ParamInfo

from paclti.divergence.chains import r_hat
from paclti.posterior.compiled import Compiled, in_threads
from paclti.posterior.jumps import ModeMixture
from paclti.posterior.modes import Energy, Mode

_CHUNK = 50
_STAGE = 100  # warm-up draws between updates of the frame
_DRAWS_BETWEEN_JUMPS = 5
_TARGET_ACCEPTANCE = 0.85
_TREE_DEPTH = 7
_MOST_THINNING = 8
_STEP_BUDGET = 50  # gradients for each draw kept
_, _update_step_size = dual_averaging()
STATISTICS = ("lp", "energy", "diverging", "n_steps", "acceptance_rate", "step_size")


class Frame(NamedTuple):
    """position = centre + root · w. NUTS moves in w, so `root` acts as a dense mass matrix."""

    centre: np.ndarray
    root: np.ndarray


class Chains(NamedTuple):
    positions: np.ndarray  # (chain, draw, dimension)
    statistics: dict[str, np.ndarray]


class Sampler:
    """For a function `potential(position, data)`. Whatever varies between runs goes in `data`."""

    def __init__(self, potential: Callable[[jax.Array, Any], jax.Array]) -> None:
        self.potential = jax.jit(potential)  # so that it is traced and differentiated only once
        self.gradient = Compiled(self._gradient)
        self.advance = Compiled(self._advance)

    def energy(self, data: Any) -> Energy:
        gradient = functools.cache(lambda dimension: self.gradient.like(np.zeros(dimension), data))

        def evaluate(position: np.ndarray) -> tuple[float, np.ndarray]:
            packed = gradient(len(position))(position, data)
            return float(packed[0]), packed[1:]

        return evaluate

    def prepare(self, dimension: int, data: Any) -> None:
        position = np.zeros(dimension)
        self.gradient.prepare(position, data)
        walker = _Walker(position, 0.0, position, np.random.default_rng(0))
        self.advance.prepare(*walker.arguments(Frame(position, np.eye(dimension)), 0, False), data)

    def sample(
        self,
        data: Any,
        modes: list[Mode],
        shape: tuple[int, int],
        warmup: int,
        seed: np.random.SeedSequence,
        tick: Callable[[int], None],
        patience: float = 1.0,
    ) -> Chains:
        """`shape` is (chains, draws). The chains share what they learn of the scale in warm-up.

        While they disagree by more than `patience` times what chance explains, and the work stays
        within a budget, they run as long again and are thinned to the same number of draws.
        """
        energy, mixture = self.energy(data), ModeMixture(modes)
        walkers = [_start(energy, mixture, np.random.default_rng(child)) for child in seed.spawn(shape[0])]

        def run(frame: Frame, count: int, adapt: bool) -> dict[str, np.ndarray]:
            def walk(walker: _Walker) -> dict[str, np.ndarray]:
                pieces, stride = [], _CHUNK if len(mixture.modes) == 1 else _DRAWS_BETWEEN_JUMPS
                for done in range(0, count, stride):
                    if len(mixture.modes) > 1:
                        walker.jump(energy, mixture)
                    pieces.append(walker.step(self.advance, frame, min(stride, count - done), adapt, data))
                    tick(len(pieces[-1]["lp"]))
                if adapt:
                    walker.settle()
                return {name: np.concatenate([piece[name] for piece in pieces]) for name in pieces[0]}

            chains = in_threads(walk, walkers)
            return {name: np.stack([chain[name] for chain in chains]) for name in chains[0]}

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

    def _gradient(self, position: jax.Array, data: Any) -> jax.Array:
        return jnp.append(*jax.value_and_grad(self.potential)(position, data))

    def _advance(self, point: ParamInfo, tuning: Any, frame: Frame, key: jax.Array, count: jax.Array, data: Any) -> Any:
        """Up to `_CHUNK` transitions from `point`, which is in the frame's coordinates."""
        start, transition = hmc(lambda w: self.potential(frame.centre + frame.root @ w, data), algo="NUTS")
        state = start(
            point,
            num_warmup=1,
            adapt_step_size=False,
            adapt_mass_matrix=False,
            max_tree_depth=_TREE_DEPTH,
            rng_key=jax.random.wrap_key_data(key, impl="threefry2x32"),
        )
        adapt, averaging = tuning

        def step(index: jax.Array, carried: Any) -> Any:
            state, averaging, rows = carried
            step_size = jnp.exp(averaging[0])
            state = transition(state._replace(adapt_state=state.adapt_state._replace(step_size=step_size)))
            updated = _update_step_size(_TARGET_ACCEPTANCE - jnp.nan_to_num(state.accept_prob), averaging)
            averaging = jax.tree.map(lambda new, old: jnp.where(adapt, new, old), updated, averaging)
            statistics = [-state.potential_energy, state.energy, state.diverging, state.num_steps, state.accept_prob]
            row = jnp.concatenate([jnp.array([*statistics, step_size]), state.z, state.z_grad])
            return state, averaging, rows.at[index].set(row)

        rows = jnp.zeros((_CHUNK, len(STATISTICS) + 2 * len(frame.centre)))
        return jax.lax.fori_loop(0, count, step, (state, averaging, rows))[1:]


class _Walker:
    """One chain between calls into compiled code."""

    def __init__(self, position: np.ndarray, potential: float, gradient: np.ndarray, rng: np.random.Generator) -> None:
        self._point, self._rng = (position, potential, gradient), rng
        self._restart(np.log(0.5))

    def _restart(self, log_step: float) -> None:
        # The state of NumPyro's dual averaging: iterate, its mean, mean gradient, count and centre.
        self._averaging = tuple(map(np.array, (log_step, log_step, 0.0, 0, log_step + np.log(2))))

    def settle(self) -> None:
        self._restart(float(self._averaging[1]))

    def jump(self, energy: Energy, mixture: ModeMixture) -> None:
        for _ in range(2):
            self._point = mixture.jump(energy, self._point[0], self._point[1], self._rng) or self._point

    def arguments(self, frame: Frame, count: int, adapt: bool) -> tuple[Any, ...]:
        position, potential, gradient = self._point
        w = np.linalg.solve(frame.root, position - frame.centre)
        key = self._rng.integers(2**32, size=2, dtype=np.uint32)
        point = ParamInfo(w, np.array(potential, dtype=float), gradient @ frame.root)
        return point, (np.array(adapt), self._averaging), frame, key, np.array(count)

    def step(self, advance: Compiled, frame: Frame, count: int, adapt: bool, data: Any) -> dict[str, np.ndarray]:
        self._averaging, rows = advance(*self.arguments(frame, count, adapt), data)
        drawn = dict(zip(STATISTICS, rows[:count].T, strict=False))
        w, slope = np.split(rows[:count, len(STATISTICS) :], 2, axis=1)
        position = frame.centre + w @ frame.root.T
        self._point = position[-1], -drawn["lp"][-1], np.linalg.solve(frame.root.T, slope[-1])
        counted = {"diverging": drawn["diverging"] > 0, "n_steps": drawn["n_steps"].astype(int)}
        return drawn | counted | {"position": position, "w": w, "slope": slope}


def _start(energy: Energy, mixture: ModeMixture, rng: np.random.Generator) -> _Walker:
    mode = mixture.modes[rng.choice(len(mixture.modes), p=mixture.masses)]
    offset = mode.root @ rng.standard_normal(len(mode.position))
    for reach in (1.0, 0.3, 0.1, 0.0):
        position = mode.position + reach * offset
        potential, gradient = energy(position)
        if potential < mode.potential + 5 + 2 * len(offset):
            break
    return _Walker(position, potential, gradient, rng)


def _refined(frame: Frame, pilot: dict[str, np.ndarray]) -> Frame:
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
