"""A guide's posterior, with its divergences from the same prior that NUTS sampled."""

import functools
import math
from dataclasses import replace

import numpy as np
from scipy.special import logsumexp, softmax

from paclti import registry
from paclti.checks.sampler import LARGEST_PARETO_K
from paclti.divergence.chains import Estimate, pareto_k
from paclti.divergence.estimate import Divergence
from paclti.divergence.tilt import Tilt
from paclti.errors import Notice, PacltiError
from paclti.families.density import evaluate, joint_mode, log_prior_normaliser
from paclti.families.family import Family
from paclti.families.marginal import MarginalTarget, Parameters
from paclti.posteriors.gibbs import GibbsLadder
from paclti.posteriors.guides.guide import Approximand, Guide
from paclti.posteriors.guides.objectives import JointData, bound_objective, joint_potential
from paclti.posteriors.posterior import GuideFacts, Posterior
from paclti.sampling.compiled import on_device
from paclti.sampling.modes import laplace
from paclti.sampling.nuts import Sampler
from paclti.sampling.target import Draws

_UNSETTLED = Notice(
    "not_converged",
    "The guide's fit did not converge. Its bounds hold for the guide as it stands, but it is not the best "
    "of its kind. Try exact_gains=True, or method='nuts'.",
)


def guide_posterior(fit: GibbsLadder, name: str) -> Posterior:
    gibbs, target, settings = fit.posterior, fit.target, fit.problem.settings
    assert isinstance(target, MarginalTarget)  # the settings allow a guide no other prior
    guide: Guide = registry.load(registry.GUIDES[name])()
    objective = settings.objective if guide.is_trained else "mode"
    if settings.exact_gains and not target.dimension:
        nothing = "nothing (ARX has only gains)"
        facts = GuideFacts(objective=objective, converged=True, approximates=nothing, kl_to_gibbs=0.0, pareto_k=None)
        return replace(gibbs, method=name, guide=facts)

    shape, rng, temperature = gibbs.draws.loss.shape, fit.problem.rng(6), fit.inverse_temperature
    normaliser = Estimate(*log_prior_normaliser(target, fit.ladder.rungs[0.0], fit.problem.rng(5)))
    with fit.progress.stage(f"Fitting the {name} guide"):
        drawn = guide.draw(_approximand(fit, target, normaliser.value), math.prod(shape), rng)
    if not np.isfinite(drawn.log_density).all():
        raise PacltiError(f"The {name} guide diverged in training. Use another guide, or method='nuts'.")
    u, gains = np.split(drawn.positions, [target.dimension], axis=1)
    if settings.exact_gains:
        gains = target.complete(u[None], temperature, rng).values["gains"][0]
    at, log_density = evaluate(target, u, gains, temperature), drawn.log_density
    if settings.exact_gains:
        log_density = log_density + at.log_prior - at.log_marginal - temperature * at.loss - at.log_tilt
    log_ratio, loss = (log_density - at.log_prior + normaliser.value).reshape(shape), at.loss.reshape(shape)
    parameters = Parameters(*(each.reshape(*shape, *each.shape[1:]) for each in (u, gains, at.A, at.C)))
    draws = fit.predictors(Draws(Tilt.of_loss(loss), loss, parameters._asdict()))

    divergence = _divergence(log_ratio, normaliser.error)
    gap = np.mean(log_ratio + temperature * loss) + fit.log_z()
    approximates = "u and the gains" if u.size else "the gains"
    health, notices = fit.health(draws, chained=False, sound=gibbs.divergence.reliable)
    return replace(
        gibbs,
        method=name,
        sample=gibbs.sample._replace(posterior=draws, squared=draws.with_weights(log_ratio)),
        divergence=divergence,
        log_ratio=log_ratio,
        most_likely=draws.likeliest(log_density),
        mean=fit.mean_model(parameters),
        health=health,
        notices=notices if drawn.converged else (*notices, _UNSETTLED),
        is_gibbs=False,
        sample_stats={"lp": log_density.reshape(shape)},
        parameters=parameters,
        guide=GuideFacts(
            objective=objective,
            converged=drawn.converged,
            approximates="u; the gains are exact" if settings.exact_gains else approximates,
            kl_to_gibbs=max(float(gap), 0.0) if math.isfinite(gibbs.divergence.kl) else math.inf,
            pareto_k=divergence.pareto_k,
        ),
    )


def _divergence(log_ratio: np.ndarray, shared: float) -> Divergence:
    """D̄₂² = E_q[q/π] and KL = E_q ln(q/π), from independent draws. `shared` is the error of π's normaliser."""
    count, k = log_ratio.size, pareto_k(log_ratio)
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


@functools.lru_cache(maxsize=16)
def _joint_sampler(family: Family) -> Sampler:
    return Sampler(functools.partial(joint_potential, family))


def _approximand(fit: GibbsLadder, target: MarginalTarget, log_normaliser: float) -> Approximand:
    problem, temperature, sample = fit.problem, fit.inverse_temperature, fit.posterior.sample
    if problem.settings.exact_gains:
        return Approximand(target.sampler, target.data(temperature), target.modes(temperature)[0])
    sampler = _joint_sampler(problem.family)
    data = on_device(JointData(problem.family.loss_data(problem), target.prior_scale, temperature))
    peak = np.concatenate(joint_mode(target, fit.rung, temperature))
    sampled = Parameters(**fit.rung.draws.values)
    spread = np.concatenate([sampled.u, sampled.gains], axis=-1).std(axis=(0, 1))
    mode = laplace(sampler.energy(data), peak, 3 * max(1.0, target.prior_scale), np.diag(spread))
    if problem.settings.objective == "elbo":
        return Approximand(sampler, data, mode)
    rule = fit.posterior.rules[problem.settings.bound]
    return Approximand(sampler, data, mode, bound_objective(problem, rule, sample, log_normaliser))
