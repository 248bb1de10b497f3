"""One model made elsewhere: prior and posterior are the same point, so there is no divergence to pay for."""

from dataclasses import replace

import numpy as np

from paclti import registry
from paclti.bounds.claim import planned_rules
from paclti.bounds.rule import Sample
from paclti.checks.sampler import Health
from paclti.divergence.estimate import Divergence
from paclti.evidence.evidence import Evidence
from paclti.evidence.predictors import Predictors
from paclti.families.family import Problem
from paclti.posteriors.posterior import Foreign, Posterior
from paclti.systems.lti import StateSpace


def given_posterior(system: StateSpace, problem: Problem, evidence: Evidence) -> Posterior:
    point = Predictors.one(evidence, system)
    terms = replace(evidence.terms, inflation=point.inflation)
    return Posterior(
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
