"""A certificate set against the generator that really made its data."""

import math
from typing import NamedTuple

import numpy as np

from paclti.api.certificate import Certificate
from paclti.api.model import Model
from paclti.results.findings import STORED_KINDS
from paclti.systems.generator import Generator, process_of
from paclti.systems.horizon import errors_ahead
from paclti.systems.lti import response_difference
from paclti.systems.predictor import error_filter, mean_square, predictor_response

_MOST_DRAWS = 400


class Outcome(NamedTuple):
    promised: float
    true: float


def posterior_true_loss(
    certificate: Certificate, generator: Generator, steps: int = 1, weights: np.ndarray | None = None
) -> float:
    """E_ρ L, including the bias from offsets that are not the true means."""
    summary = certificate._summary
    if summary.true_loss is not None and steps == 1 and weights is None:
        return summary.true_loss
    draws = certificate._own.predictors("posterior")
    draws = draws.take(slice(None, None, max(1, len(draws.A) // _MOST_DRAWS)))
    weights = summary.weights if weights is None else weights
    errors = weights @ errors_ahead(error_filter(predictor_response(draws, summary.delays)), steps).head
    bias = errors.sum(axis=1) @ (generator.mean - summary.channel_offsets)
    source = process_of(generator).response.head
    batches = np.array_split(errors, 1 + len(errors) * len(source) // 2**16)
    noise = sum(len(batch) * mean_square(batch, source) for batch in batches if len(batch)) / len(errors)
    return float(noise + np.sum(bias**2, axis=1).mean())


def outcomes(certificate: Certificate, generator: Generator) -> dict[str, Outcome]:
    """For every claim that the certificate makes."""
    truth = posterior_true_loss(certificate, generator)
    weights = certificate._summary.weights
    found = {name: Outcome(bound.value, truth) for name, bound in certificate.bounds.items()}
    for steps, bound in certificate.horizons.items():
        found[f"{steps} steps ahead"] = Outcome(bound.value, posterior_true_loss(certificate, generator, steps))
    for kind in (*STORED_KINDS, "average"):
        model = certificate.model(kind)
        found[f"{kind} model"] = Outcome(model.loss_bound, generator.true_loss(model, weights))
        if math.isfinite(model.distance_bound):
            found[f"{kind} distance"] = Outcome(model.distance_bound, _distance(model, generator, weights))
    return found


def _distance(model: Model, generator: Generator, weights: np.ndarray) -> float:
    best = generator.true_predictor()
    difference = response_difference(model._response.head, predictor_response(best.system, best.delays).head)
    return float(np.linalg.norm(weights @ difference))
