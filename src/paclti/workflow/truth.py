"""A certificate set against the generator that really made its data."""

from typing import Any

import numpy as np

from paclti.divergence.traces import arrays_in
from paclti.options import values
from paclti.systems.generator import Generator, process_of
from paclti.systems.lti import response_difference
from paclti.systems.predictor import error_filter, mean_square, predictor_response
from paclti.views.draws import delays_in, predictors_in
from paclti.workflow.certificate import Certificate
from paclti.workflow.single import STORED_KINDS

_MOST_DRAWS = 400


def posterior_true_loss(certificate: Certificate, generator: Generator) -> float:
    """E_ρ L, including the bias from offsets that are not the true means."""
    summary = certificate.to_dict()
    if summary["true_loss"] is not None:
        return float(summary["true_loss"])
    draws = predictors_in(arrays_in(certificate._trace, "posterior"), summary)
    draws = draws.take(slice(None, None, max(1, len(draws.A) // _MOST_DRAWS)))
    weights = values.weight_matrix(summary["settings"]["weights"], generator.n_outputs)
    errors = error_filter(predictor_response(draws, delays_in(summary)), weights).head
    bias = errors.sum(axis=1) @ (generator.mean - (summary["offsets"]["inputs"] + summary["offsets"]["outputs"]))
    source = process_of(generator).response.head
    batches = np.array_split(errors, 1 + len(errors) * len(source) // 2**16)
    noise = sum(len(batch) * mean_square(batch, source) for batch in batches if len(batch)) / len(errors)
    return float(noise + np.sum(bias**2, axis=1).mean())


def claims(certificate: Certificate, generator: Generator) -> dict[str, list[float]]:
    """For every claim that the certificate makes: [what it promises, what is true]."""
    truth, weights = posterior_true_loss(certificate, generator), certificate.to_dict()["settings"]["weights"]
    found = {name: [bound.value, truth] for name, bound in certificate.bounds.items()}
    for kind in (*STORED_KINDS, "average"):
        model = certificate.model(kind)
        found[f"{kind} model"] = [model.loss_bound, generator.true_loss(model, weights)]
        if np.isfinite(model.distance_bound):
            found[f"{kind} distance"] = [model.distance_bound, _distance(model, generator, weights)]
    return found


def _distance(model: Any, generator: Generator, weights: Any) -> float:
    best = generator.true_predictor()
    difference = response_difference(model._response.head, predictor_response(best.system, best.delays).head)
    return float(np.linalg.norm(values.weight_matrix(weights, generator.n_outputs) @ difference))
