"""The posterior that minimises the Rényi bound among all densities: ρ ∝ π · (τ − L̂)₊."""

import math
from dataclasses import replace

import numpy as np
import scipy
from scipy.special import logsumexp, softmax, xlogy

from paclti.bounds.claim import Claim
from paclti.bounds.renyi import Renyi
from paclti.bounds.rule import Charges
from paclti.common.batches import is_shared, members
from paclti.inference.divergence import Divergence
from paclti.inference.ladder import systematic
from paclti.inference.mbar import Tilt
from paclti.inference.target import Draws
from paclti.linear.families.marginal import Parameters
from paclti.linear.fitting.gibbs import GibbsLadder
from paclti.posteriors.fit import BestGibbs, Fit, OptimalFacts


def threshold(loss: np.ndarray, prior_weights: np.ndarray, price: float) -> float:
    """The τ with E_π (τ − L̂)₊² = price². It is the least value of E_ρ L̂ + price · D̄₂."""
    lowest = float(loss.min())
    mean = float(prior_weights @ loss)

    def shortfall(above: float) -> float:
        return float(prior_weights @ np.maximum(above - (loss - lowest) / price, 0) ** 2) - 1

    return lowest + price * scipy.optimize.brentq(
        shortfall, 0, (mean - lowest) / price + 1.001, xtol=1e-13, maxiter=500
    )


def _pooled(samples: list[np.ndarray]) -> np.ndarray:
    """Several samples (chain, draw, ...) as one flat batch. A matrix that all draws share is not copied."""
    flat = [each.reshape(math.prod(each.shape[:2]), *each.shape[2:]) for each in samples]
    if is_shared(flat[0]):
        return np.broadcast_to(flat[0][0], (sum(map(len, flat)), *flat[0].shape[1:]))
    return np.concatenate(flat)


def optimal_fit(model: GibbsLadder, name: str) -> Fit:
    gibbs = model.plain_fit
    rng = model.problem.rng(4)
    shape = gibbs.draws.loss.shape
    at_the_prior = Charges(d2=1.0, kl=0.0, alpha=model.problem.alpha)
    price = Claim.of(gibbs.sample, {"renyi": Renyi()}).margin("renyi", at_the_prior).total

    # Gibbs posteriors around the best one, with known normalisers, make one importance sample of π.
    pool = model.ladder.pooled()
    top = model.ladder.reach(8 * model.inverse_temperature)
    temperatures = [0.0, *(top / 4.0 ** np.arange(4))]
    samples = [pool.resample(temperature, shape, rng) for temperature in temperatures]
    loss = np.concatenate([sample.loss.ravel() for sample in samples])
    prior_weights = softmax(-logsumexp([-each * loss - pool.mbar.log_z(each) for each in temperatures], axis=0))
    tau = threshold(loss, prior_weights, price)
    ratio = np.maximum(tau - loss, 0)
    ratio /= prior_weights @ ratio
    weights = prior_weights * ratio
    squared = prior_weights * ratio**2

    pooled = {site: _pooled([each.values[site] for each in samples]) for site in Parameters._fields}

    def resampled(chances: np.ndarray) -> tuple[Draws, np.ndarray]:
        ranked = np.argsort(loss)  # stratified by the loss, so that resampling hardly moves its mean
        chosen = rng.permutation(ranked[systematic(chances[ranked], math.prod(shape), rng)]).reshape(shape)
        drawn = {site: members(values, chosen) for site, values in pooled.items()}
        return Draws(Tilt.of_loss(loss[chosen]), loss[chosen], drawn), chosen

    kl = float(np.sum(xlogy(weights, ratio)))
    log_d2_error = np.linalg.norm(0.5 * (squared / squared.sum() + prior_weights) - weights)
    kl_error = np.linalg.norm(xlogy(weights, ratio) - weights * (kl + 1) + prior_weights)
    ladder = gibbs.divergence
    # Its weights come from the whole ladder, so it has no figure if any link is broken.
    divergence = replace(ladder, kl=math.inf, kl_mcse=math.inf)
    if math.isfinite(ladder.log_d2):
        divergence = Divergence(
            max(0.5 * math.log(squared.sum()), 0.0),
            math.hypot(log_d2_error, ladder.log_d2_mcse),
            max(kl, 0.0),
            math.hypot(kl_error, ladder.kl_mcse),
            ladder.overlap,
            problems=ladder.problems,
        )
    draws, chosen = resampled(weights)
    # The Gibbs posterior is judged on the same draws, so that Monte Carlo error cannot decide the comparison.
    tilted = softmax(np.log(prior_weights.clip(1e-300)) - model.inverse_temperature * loss)
    gibbs_loss = float(tilted @ loss)
    gibbs_d2 = math.sqrt(np.sum(tilted**2 / prior_weights.clip(1e-300)))
    best_gibbs = BestGibbs(gibbs_loss, math.log(gibbs_d2), price * gibbs_d2, gibbs_loss + price * gibbs_d2)
    log_ratio = np.log(ratio[chosen]) if math.isfinite(divergence.kl) else np.full(shape, np.inf)
    losses = model.losses(draws)
    parameters = Parameters.of(draws)
    log_prior = model.log_prior(parameters.u, parameters)
    # The health stays that of the chains, because resampled draws would only look independent.
    optimal = replace(
        gibbs,
        method=name,
        sample=gibbs.sample._replace(posterior=losses, squared=model.losses(resampled(squared)[0])),
        divergence=divergence,
        log_ratio=log_ratio,
        most_likely=losses.likeliest(log_ratio + log_prior),
        sample_stats={},
        optimal=OptimalFacts(tau, best_gibbs),
    )
    return model.described(optimal, draws, log_prior)
