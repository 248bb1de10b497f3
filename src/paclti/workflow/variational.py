"""A guide's posterior, with its divergences from the same prior that NUTS sampled."""

import functools
import math
from typing import Any, NamedTuple, cast

import numpy as np
from scipy.special import logsumexp, softmax

from paclti.bounds import formulas
from paclti.bounds.ingredients import Estimate
from paclti.divergence.chains import pareto_k
from paclti.divergence.estimate import Divergence
from paclti.divergence.tilt import Tilt
from paclti.errors import PacltiError
from paclti.posterior import guides
from paclti.posterior.compiled import Compiled, on_device
from paclti.posterior.density import evaluate, joint_mode, log_prior_normaliser
from paclti.posterior.gains import Draws, standard_normal_density
from paclti.posterior.joint import loss_data
from paclti.posterior.modes import Frame, Mode, laplace
from paclti.posterior.nuts import Sampler
from paclti.posterior.objectives import JointData, bound_objective, joint_potential, negative_elbo
from paclti.posterior.target import MarginalTarget
from paclti.systems.structure import Structure
from paclti.workflow.gibbs import GibbsFit, Posterior

LARGEST_PARETO_K = 0.7


class Approximand(NamedTuple):
    """The density that a guide approximates."""

    sampler: Sampler
    data: Any
    mode: Mode


@functools.lru_cache(maxsize=16)
def _joint_sampler(structure: Structure) -> Sampler:
    return Sampler(functools.partial(joint_potential, structure))


@functools.lru_cache(maxsize=32)
def _elbo_training(kind: str, sampler: Sampler) -> Compiled:
    return Compiled(functools.partial(guides.train, kind, [negative_elbo(sampler.potential)]))


class Guides:
    """Fits guides to one Gibbs posterior, sharing what they have in common."""

    def __init__(self, fit: GibbsFit, gibbs: Posterior) -> None:
        self._fit, self._gibbs = fit, gibbs
        self._target = cast(MarginalTarget, fit.target)
        self._normaliser = Estimate(*log_prior_normaliser(self._target, fit.ladder.rungs[0.0], fit.rng(5)))

    def posterior(self, kind: str) -> Posterior:
        fit, target, settings = self._fit, self._target, self._fit.problem.settings
        described = {"objective": "mode" if kind == "laplace" else settings.objective, "converged": True}
        if settings.exact_gains and not target.dimension:
            exact = {"approximates": "nothing (ARX has only gains)", "kl_to_gibbs": 0.0, "pareto_k": None}
            return self._gibbs._replace(method=kind, details={"guide": described | exact})
        shape, rng, temperature = fit.rung.draws.loss.shape, fit.rng(6), fit.inverse_temperature
        with fit.progress.stage(f"Fitting the {kind} guide"):
            positions, log_density, described["converged"] = self._draw(kind, math.prod(shape), rng)
        if not np.isfinite(log_density).all():
            raise PacltiError(f"The {kind} guide diverged in training. Use another guide, or method='nuts'.")
        u, gains = np.split(positions, [target.dimension], axis=1)
        if settings.exact_gains:
            gains = target.complete(u[None], temperature, rng).values["gains"][0]
        at = evaluate(target, u, gains, temperature)
        if settings.exact_gains:
            log_density = log_density + at.log_prior - at.log_marginal - temperature * at.loss - at.log_tilt
        log_ratio = (log_density - at.log_prior + self._normaliser.value).reshape(shape)
        loss, values = at.loss.reshape(shape), {"u": u, "gains": gains, "A": at.A, "C": at.C}
        draws = Draws(
            Tilt.of_loss(loss), loss, {name: each.reshape(*shape, *each.shape[1:]) for name, each in values.items()}
        )

        divergence = self._divergence(log_ratio)
        gap = np.mean(log_ratio + temperature * loss) + fit.ladder.pooled().mbar.log_z(temperature)
        described |= {
            "approximates": "u; the gains are exact"
            if settings.exact_gains
            else "u and the gains"
            if u.size
            else "the gains",
            "kl_to_gibbs": max(float(gap), 0.0) if math.isfinite(self._gibbs.divergence.kl) else math.inf,
            "pareto_k": divergence.pareto_k,
        }
        v, weights = fit.constants(draws).v, softmax(log_ratio[:, :: fit.thinning(draws)], axis=None)
        mean_v = float(np.sum(weights * v))
        squared_v = Estimate(mean_v, float(np.linalg.norm(weights * (v - mean_v))))
        statistics = {"lp": log_density.reshape(shape)}
        return Posterior(kind, draws, statistics, divergence, log_ratio, squared_v, {"guide": described})

    def _divergence(self, log_ratio: np.ndarray) -> Divergence:
        """D̄₂² = E_q[q/π] and KL = E_q ln(q/π), from independent draws."""
        count, shared, k = log_ratio.size, self._normaliser.error, pareto_k(log_ratio)
        kl, kl_error = max(float(log_ratio.mean()), 0.0), math.hypot(log_ratio.std() / math.sqrt(count), shared)
        if not k <= LARGEST_PARETO_K:
            problem = (
                f"The guide's weights q/π are too heavy-tailed for D̄₂ to be estimated (Pareto k = {k:.2f}, above "
                f"{LARGEST_PARETO_K}): it reaches where the prior hardly does. The renyi and weighted bounds are "
                "withheld; the kl bound stands. Use exact_gains=True or method='nuts' to get them."
            )
            return Divergence(math.inf, math.inf, kl, kl_error, (), k, (problem,))
        log_d2 = max(0.5 * (float(logsumexp(log_ratio)) - math.log(count)), kl / 2)
        error = 0.5 * math.hypot(np.linalg.norm(softmax(log_ratio, axis=None) - 1 / count), shared)
        return Divergence(log_d2, error, kl, kl_error, (), k)

    @functools.cached_property
    def _approximand(self) -> Approximand:
        fit, target, temperature = self._fit, self._target, self._fit.inverse_temperature
        if fit.problem.settings.exact_gains:
            return Approximand(target.sampler, target.data(temperature), target.modes(temperature)[0])
        sampler = _joint_sampler(fit.problem.structure)
        data = on_device(JointData(loss_data(fit.problem), target.prior_scale, temperature))
        peak = np.concatenate(joint_mode(target, fit.rung, temperature))
        sampled = np.concatenate([np.concatenate(fit.rung.draws.values[name]) for name in ("u", "gains")], axis=1)
        widest = 3 * max(1.0, target.prior_scale)
        return Approximand(sampler, data, laplace(sampler.energy(data), peak, widest, np.diag(sampled.std(axis=0))))

    def _draw(self, kind: str, count: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray, bool]:
        """Positions, their log density, and whether the fit converged."""
        sampler, data, mode = self._approximand
        noise = guides.ball_noise(rng, count, len(mode.position))
        if kind == "laplace":
            log_density = standard_normal_density(noise) - mode.log_volume - math.log(guides.BALL)
            at_peak = np.linalg.norm(sampler.energy(data)(mode.position)[1] @ mode.root) < 0.1
            return mode.position + noise @ mode.root.T, log_density, bool(at_peak)
        root = mode.root
        if kind == "diagonal":  # a diagonal frame, so that the parameters themselves are independent
            root = np.diag(1 / np.linalg.norm(np.linalg.inv(root), axis=0))
        if len(root) == 1:  # a flow needs two dimensions
            kind = "full"
        training = _elbo_training(kind, sampler)
        if self._fit.problem.settings.objective == "bound":
            fit = self._fit
            G = formulas.renyi_constants(fit.prior_constants, fit.evidence.terms)
            bound = bound_objective(fit.problem, fit.evidence, self._normaliser.value, G)
            training = Compiled(functools.partial(guides.train, kind, [negative_elbo(sampler.potential), bound]))
        trained = training(Frame(mode.position, root), rng.integers(2**32, size=2, dtype=np.uint32), noise, data)
        return trained.positions, trained.log_density, guides.has_settled(trained.losses)
