"""What the data and the draws say against a posterior: its warnings, and the sampler's health."""

from typing import Any

import numpy as np

from paclti.bounds import advice, agreement, checks
from paclti.bounds.residuals import Residuals, Scores
from paclti.divergence.chains import effective_size, r_hat
from paclti.errors import Notice
from paclti.systems.generator import process_of
from paclti.systems.lti import Response
from paclti.threads import in_threads
from paclti.workflow.gibbs import GibbsFit, Posterior

LARGEST_R_HAT = 1.05
LEAST_ESS = 100
MOST_DIVERGENT = 0.01
_MOST_SERIES = 400


def data_notices(
    fit: GibbsFit, posterior: Posterior, averaged: np.ndarray, scores: Scores, residuals: Residuals
) -> list[Notice]:
    problem = fit.problem
    record, settings, structure = problem.record, problem.settings, problem.structure
    notices = [*record.dataset.notices]
    if residuals.rows >= checks.LEAST_ROWS:
        parameters = (structure.n_gains + structure.n_lattice) // structure.n_outputs
        regression = checks.regress_errors(residuals, structure.n_inputs, settings, parameters)
        notices += checks.stationarity(residuals, record.dataset, known=settings.evidence == "known")
        notices += checks.tails(regression.innovations, record.dataset, settings)
        if settings.generator:
            expected = fit.evidence.of_response(Response.exact(averaged))
            notices += agreement.generator_agreement(
                record, process_of(settings.generator), residuals, expected, parameters
            )
        if settings.limits:
            notices += agreement.limits_agreement(record, settings.limits, regression.innovations)
        notices += checks.whiteness(regression, record.dataset, settings)
    else:
        message = (
            f"Only {residuals.rows} rows follow the start-up, too few to check any assumption. Give a longer record."
        )
        notices.append(Notice("unchecked", message))
    notices += advice.excitation(record, structure.order)
    if structure.n_lattice:
        notices += advice.crowded_cap(np.concatenate(posterior.draws.values["A"][:, ::5]), settings.max_pole)
    if settings.weights is None:
        notices += advice.swamping(scores.covariance, record.dataset.outputs)
    return notices


def sampler_health(
    fit: GibbsFit, loss: np.ndarray, impulse_response: np.ndarray, chained: bool
) -> tuple[dict[str, Any], list[Notice]]:
    """Judged on what does not depend on the state basis: the loss and the impulse response.

    Draws that are not `chained` are independent, so the loss stands for them all.
    """
    entries = impulse_response.reshape(*loss.shape, -1)[..., : _MOST_SERIES * chained]
    series = [loss, *np.moveaxis(entries, -1, 0)]
    health = {
        "r_hat": max(in_threads(r_hat, series)),
        "ess": min(in_threads(effective_size, series)),
        "divergences": int(fit.rung.statistics["diverging"].sum()),
        "ladder_divergences": sum(int(rung.statistics["diverging"].sum()) for rung in fit.ladder.rungs.values()),
        "rungs": len(fit.ladder.rungs),
    }
    seen = []
    if chained and not health["r_hat"] <= LARGEST_R_HAT:
        seen.append(f"R-hat is {health['r_hat']:.3f}, above {LARGEST_R_HAT}")
    if chained and health["ess"] < LEAST_ESS:
        seen.append(f"there are only {health['ess']:.0f} effective draws")
    if health["ladder_divergences"] > MOST_DIVERGENT * fit.ladder.rungs[0.0].draws.loss.size * health["rungs"]:
        seen.append(f"{health['ladder_divergences']} transitions diverged")
    if fit.divergence.problems:
        seen.append("the rungs of its ladder cannot be relied on (see `diagnose`)")
    message = f"The sampler has not converged: {'; '.join(seen)}. Raise draws and warmup, or lower the order."
    return health | {"converged": not seen}, [Notice("not_converged", message)] * bool(seen)


def fitting_notices(fit: GibbsFit, posterior: Posterior, prior_pareto_k: float) -> list[Notice]:
    notices = []
    if not posterior.details.get("guide", {}).get("converged", True):
        message = (
            "The guide's fit did not converge. Its bounds hold for the guide as it stands, but it is not the best "
            "of its kind. Try exact_gains=True, or method='nuts'."
        )
        notices.append(Notice("not_converged", message))
    if fit.target.overlooked_nats > 1:
        message = (
            f"The search on the prior rows missed their best optimum, by {fit.target.overlooked_nats:.3g} nats. Prior "
            "and posterior are confined to the optima that it found, and the bounds hold for those. Another seed "
            "or a lower order may give a better predictor."
        )
        notices.append(Notice("local_optimum", message))
    if not prior_pareto_k <= 0.7:
        message = (
            f"G₁ and G₂ are means of a heavy-tailed quantity (Pareto k = {prior_pareto_k:.2f}), so they and the renyi "
            "bound may err low by more than the stated error. The other two bounds do not use them. Raise draws, "
            "or lower max_pole or the order."
        )
        notices.append(Notice("constants_unreliable", message))
    return notices
