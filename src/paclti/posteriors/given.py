"""One model made elsewhere: prior and posterior are the same point, so there is no divergence to pay for."""

from dataclasses import replace

import numpy as np

from paclti import registry
from paclti.bounds.claim import planned_rules
from paclti.bounds.rule import Sample
from paclti.checks.sampler import Health
from paclti.core.evidence import Evidence
from paclti.core.losses import Losses
from paclti.core.problem import Problem
from paclti.divergence.estimate import Divergence
from paclti.posteriors.posterior import Fit, Foreign
from paclti.systems.filters import Framing, Systems
from paclti.systems.lti import StateSpace


def given_posterior(system: StateSpace, problem: Problem, evidence: Evidence) -> Fit:
    point = Losses.of(evidence, Systems.one(system, Framing.of(problem.record)))
    terms = replace(evidence.terms, inflation=point.inflation)
    return Fit(
        method=registry.GIVEN,
        inverse_temperature=0.0,
        sample=Sample(point, point, point, terms),
        rules=planned_rules(registry.BOUNDS, point, terms, problem.alpha),
        divergence=Divergence(0.0, 0.0, 0.0, 0.0),
        log_ratio=np.zeros((1, 1)),
        most_likely=point,
        mean=point,
        health=Health(r_hat=1.0, ess=1.0, divergences=0, ladder_divergences=0, rungs=0, converged=True),
        foreign=Foreign(len(system.A)),
    )
