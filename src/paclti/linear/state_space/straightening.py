"""Sampling a rung in a chart's coordinates, where they are clearly straighter than u."""

import functools
from typing import NamedTuple

import numpy as np

from paclti.inference.compiled import on_device
from paclti.inference.modes import Energy, Mode, find_modes
from paclti.inference.nuts import Sampler
from paclti.inference.run import Chains, Run
from paclti.linear.families.family import Family
from paclti.linear.state_space.chart import Chart
from paclti.linear.state_space.lattice import unwound
from paclti.linear.state_space.model import Tempered, charted_potential

_PROBES = 64  # draws of a mode's Gaussian, to judge coordinates by
_EDGE_PROBES = 1024  # these need no gradient
_MOST_OFF_EDGE = 0.02  # of the mode's Gaussian. Paths that run off the chart diverge, at any step size
_HARMLESS_NATS = 5.0  # a smaller misfit does not repay a second compilation
_CLEAR_GAIN = 1.25  # by which a chart must fit better, to pay for its costlier gradient
_STEP = 1e-4  # of a mode's width
_BATCH = 256


@functools.lru_cache(maxsize=8)
def _sampler(family: Family) -> Sampler:
    return Sampler(functools.partial(charted_potential, family), is_tiny=False, name=f"charted {family!r}")


class Straightened(NamedTuple):
    """A rung's density, in the chart around its best mode."""

    family: Family
    data: Tempered
    chart: Chart

    @classmethod
    def around(cls, mode: Mode, family: Family, data: Tempered) -> "Straightened":
        return cls(family, data, Chart.around(*family.matrices(mode.position, 1.0)))

    def helps(self, energy: Energy, mode: Mode) -> bool:
        """Whether the mode's Gaussian fits `energy`, the potential of u, better when it is laid out in the chart."""
        white = np.random.default_rng(0).standard_normal((_PROBES, len(mode.root)))

        def misfit(positions: np.ndarray, is_valid: np.ndarray | bool = True) -> float:
            excess = np.where(is_valid, energy(positions)[0] - mode.potential - np.sum(white**2, axis=1) / 2, np.inf)
            return float(np.quantile(np.abs(np.nan_to_num(excess, nan=1e100, posinf=1e100)), 0.9))

        if (plain := misfit(mode.position + white @ mode.root.T)) < _HARMLESS_NATS:
            return False
        try:
            with np.errstate(all="ignore"):
                moved = self._moved(mode)
                # With several outputs u is so much more curved that the chart pays all the same.
                if self.family.n_outputs == 1 and self._share_off_edge(moved) > _MOST_OFF_EDGE:
                    return False
                u, log_jacobian = self._to_u(moved.position + white @ moved.root.T)
        except np.linalg.LinAlgError:  # a pole within rounding of the cap, where the chart ends
            return False
        return _CLEAR_GAIN * misfit(u, np.isfinite(log_jacobian)) < plain

    def sample(self, modes: list[Mode], run: Run) -> Chains:
        """As `Sampler.sample`: all that goes in and comes out is in u."""
        sampler = _sampler(self.family)
        given = (self.data, on_device(self.chart))
        sampler.prepare(self.family.n_lattice, given)
        moved = find_modes(sampler.energy(given), list(map(self._moved, modes)))
        x, statistics = sampler.sample(given, moved, run._replace(hints=self._to_x(run.hints)))
        u, log_jacobian = self._to_u(np.concatenate(x))
        return Chains(u.reshape(x.shape), statistics | {"lp": statistics["lp"] - log_jacobian.reshape(x.shape[:2])})

    def _share_off_edge(self, moved: Mode) -> float:
        white = np.random.default_rng(0).standard_normal((_EDGE_PROBES, len(moved.root)))
        return float(np.mean(~np.isfinite(self._to_u(moved.position + white @ moved.root.T)[1])))

    def _moved(self, mode: Mode) -> Mode:
        x = self._to_x(mode.position + _STEP * np.vstack([0 * mode.position, mode.root.T]))
        return Mode(x[0], mode.potential, (x[1:] - x[0]).T / _STEP)

    def _to_x(self, u: np.ndarray) -> np.ndarray:
        return self.chart.coordinates(*self.family.matrices(u, 1.0)) if len(u) else u

    def _to_u(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """With ln |∂u/∂x|."""
        located = map(self.chart.locate, np.split(x, range(_BATCH, len(x), _BATCH)))
        u, log_jacobian = zip(*((unwound(each.stacked), each.log_jacobian) for each in located), strict=True)
        return np.concatenate(u).reshape(x.shape), np.concatenate(log_jacobian)
