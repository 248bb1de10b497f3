"""The posterior that minimises the Rényi bound among all densities: ρ ∝ π · (τ − L̂)₊."""

import math

import numpy as np
import scipy
from scipy.special import logsumexp, softmax, xlogy

from paclti.bounds import formulas
from paclti.bounds.ingredients import Estimate
from paclti.divergence.estimate import Divergence
from paclti.divergence.tilt import Tilt
from paclti.posterior.gains import Draws
from paclti.posterior.ladder import systematic
from paclti.workflow.gibbs import GibbsFit, Posterior


def threshold(loss: np.ndarray, prior_weights: np.ndarray, price: float) -> float:
    """The τ with E_π (τ − L̂)₊² = price². It is the least value of E_ρ L̂ + price · D̄₂."""
    lowest, mean = float(loss.min()), float(prior_weights @ loss)

    def shortfall(above: float) -> float:
        return float(prior_weights @ np.maximum(above - (loss - lowest) / price, 0) ** 2) - 1

    return lowest + price * scipy.optimize.brentq(
        shortfall, 0, (mean - lowest) / price + 1.001, xtol=1e-13, maxiter=500
    )


def optimal_posterior(fit: GibbsFit, gibbs: Posterior) -> Posterior:
    terms, rng, shape = fit.evidence.terms, fit.rng(4), gibbs.draws.loss.shape
    price = formulas.renyi_margin(1.0, *formulas.renyi_constants(fit.prior_constants, terms), terms)

    # Gibbs posteriors around the best one, with known normalisers, make one importance sample of π.
    pool, top = fit.ladder.pooled(), fit.ladder.reach(8 * fit.inverse_temperature)
    temperatures = [0.0, *(top / 4.0 ** np.arange(4))]
    samples = [pool.resample(temperature, shape, rng) for temperature in temperatures]
    loss = np.concatenate([sample.loss.ravel() for sample in samples])
    prior_weights = softmax(-logsumexp([-each * loss - pool.mbar.log_z(each) for each in temperatures], axis=0))
    tau = threshold(loss, prior_weights, price)
    ratio = np.maximum(tau - loss, 0)
    ratio /= prior_weights @ ratio
    weights, squared = prior_weights * ratio, prior_weights * ratio**2

    def resampled(chances: np.ndarray) -> tuple[Draws, np.ndarray]:
        ranked = np.argsort(loss)  # stratified by the loss, so that resampling hardly moves its mean
        chosen = rng.permutation(ranked[systematic(chances[ranked], math.prod(shape), rng)]).reshape(shape)
        pooled = {
            name: np.concatenate([np.concatenate(each.values[name]) for each in samples]) for name in samples[0].values
        }
        return Draws(
            Tilt.of_loss(loss[chosen]), loss[chosen], {name: each[chosen] for name, each in pooled.items()}
        ), chosen

    kl = float(np.sum(xlogy(weights, ratio)))
    log_d2_error = np.linalg.norm(0.5 * (squared / squared.sum() + prior_weights) - weights)
    kl_error = np.linalg.norm(xlogy(weights, ratio) - weights * (kl + 1) + prior_weights)
    ladder = gibbs.divergence
    divergence = ladder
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
    tilted = softmax(np.log(prior_weights.clip(1e-300)) - fit.inverse_temperature * loss)
    gibbs_loss, gibbs_d2 = float(tilted @ loss), math.sqrt(np.sum(tilted**2 / prior_weights.clip(1e-300)))
    beside = {"empirical_loss": gibbs_loss, "log_d2": math.log(gibbs_d2), "r_n": price * gibbs_d2}
    details = {"optimal": {"tau": tau, "gibbs": beside | {"value": gibbs_loss + price * gibbs_d2}}}
    squared_v = Estimate.of_mean(fit.constants(resampled(squared)[0]).v)
    log_ratio = np.log(ratio[chosen]) if math.isfinite(divergence.kl) else gibbs.log_ratio
    return Posterior("optimal", draws, {}, divergence, log_ratio, squared_v, details)
