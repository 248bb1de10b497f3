"""One model from the posterior: a draw, the mode, the mean of the parameters, or the average."""

import contextlib
import math
from typing import Any

import numpy as np

from paclti.bounds import formulas
from paclti.bounds.constants import Constants
from paclti.bounds.formulas import Terms
from paclti.bounds.residuals import score
from paclti.errors import InputError
from paclti.posterior.density import evaluate, joint_mode
from paclti.posterior.target import MarginalTarget
from paclti.systems.generator import process_of
from paclti.systems.lti import StateSpace, response_difference
from paclti.systems.predictor import predictor_response
from paclti.workflow.gibbs import GibbsFit, Posterior

STORED_KINDS = ("draw", "map", "mean")


def pick_models(fit: GibbsFit, posterior: Posterior, averaged: np.ndarray) -> tuple[StateSpace, dict[str, Any]]:
    """The models of `STORED_KINDS` as one batch, and the figures that their bounds need."""
    values, loss = posterior.draws.values, posterior.draws.loss
    drawn = np.unravel_index(fit.rng(7).integers(loss.size), loss.shape)
    picks = [{name: each[drawn] for name, each in values.items()}, _most_likely(fit, posterior)]
    picks.append(_with_dynamics(fit, values["u"].mean(axis=(0, 1)), values["gains"].mean(axis=(0, 1))))
    models = fit.predictors({name: np.stack([pick[name] for pick in picks])[None] for name in values})

    problem, figures = fit.problem, {}
    for index, kind in enumerate(STORED_KINDS):
        response = predictor_response(models.take(index), problem.record.delays)
        difference = response_difference(response.head, averaged)
        figures[kind] = {"distance": math.sqrt(fit.evidence.mean_square(difference))}
        if "loss" in picks[index]:
            figures[kind]["empirical_loss"] = float(picks[index]["loss"])
        else:
            covariance = score(problem.record, response.head, problem.weights).covariance
            figures[kind]["empirical_loss"] = float(np.trace(problem.weights @ covariance @ problem.weights.T))
    own = fit.evidence.of_response(predictor_response(models.take(0), problem.record.delays))
    extra = {"constants": [float(each) for each in own], "log_ratio": float(posterior.log_ratio[drawn])}
    return models, figures | {"draw": figures["draw"] | extra, "identifiability": _identifiability(fit)}


def _with_dynamics(fit: GibbsFit, u: np.ndarray, gains: np.ndarray) -> dict[str, np.ndarray]:
    if isinstance(fit.target, MarginalTarget):
        at = evaluate(fit.target, u[None], gains[None])
        return {"u": u, "gains": gains, "A": at.A[0], "C": at.C[0], "loss": at.loss[0]}
    from paclti.posterior.compiled import Compiled
    from paclti.posterior.joint import dynamics

    A, C = Compiled(lambda u: dynamics(fit.problem.structure, u, fit.problem.settings.max_pole))(u)
    return {"u": u, "gains": gains, "A": A, "C": C}


def _most_likely(fit: GibbsFit, posterior: Posterior) -> dict[str, np.ndarray]:
    """The Gibbs posterior's mode. Any other posterior gives its draw of highest density."""
    values, target = posterior.draws.values, fit.target
    if isinstance(target, MarginalTarget) and posterior.draws is fit.rung.draws:
        return _with_dynamics(fit, *joint_mode(target, fit.rung, fit.inverse_temperature))
    if isinstance(target, MarginalTarget) and "lp" not in posterior.statistics:
        log_prior = evaluate(target, np.concatenate(values["u"]), np.concatenate(values["gains"])).log_prior
        log_density = posterior.log_ratio + log_prior.reshape(posterior.log_ratio.shape)
    else:
        log_density = posterior.statistics["lp"]
    best = np.unravel_index(np.argmax(log_density), log_density.shape)
    return {name: each[best] for name, each in values.items()}


def _identifiability(fit: GibbsFit) -> dict[str, float] | None:
    """The noise floor and S_min. Both must be lower bounds, which only a generator supplies."""
    if generator := fit.problem.settings.generator:
        with contextlib.suppress(InputError):
            generator.true_predictor()
            if least := process_of(generator).least_spectrum():
                return {"floor": generator.noise_floor(fit.problem.weights), "least_spectrum": least}
    return None


def loss_bound(kind: str, figures: dict[str, Any], posterior_bound: float, form: str, terms: Terms) -> float:
    """The bound on one model's true loss. `form` is the certificate's bound, fixed before the draw."""
    if kind == "average":
        return posterior_bound
    if kind != "draw":
        return (math.sqrt(posterior_bound) + figures["distance"]) ** 2
    own, log_ratio = Constants(*map(np.float64, figures["constants"])), figures["log_ratio"]
    if form == "kl":
        margin = formulas.kl_margins(log_ratio, formulas.psi(own, terms.etas, terms), terms).min()
    else:
        margin = formulas.weighted_margin(math.exp(min(log_ratio / 2, 700)), own.beta, own.v, terms)
    return figures["empirical_loss"] + max(float(margin), 0.0) if math.isfinite(log_ratio) else math.inf
