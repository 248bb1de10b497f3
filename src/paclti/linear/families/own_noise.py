"""The noise of a state-space model itself, which only a search for its best optimum can tell."""

from dataclasses import replace

import numpy as np

from paclti.core.residuals import score
from paclti.data.record import Split
from paclti.linear.families.family import FamilyProblem
from paclti.linear.families.marginal import MarginalTarget, Parameters
from paclti.linear.filters import Framing, Systems

_WORTH_A_NEW_SEARCH = 0.1  # the share by which a variance must differ; a posterior's spread then moves by half of it


def target_with_own_noise(problem: FamilyProblem) -> tuple[FamilyProblem, MarginalTarget]:
    """The search starts from the pilot's noise, and is made again if the model's own is clearly another."""
    family = problem.family
    record = problem.record
    target = family.target(problem)
    if not target.dimension:
        return problem, target
    temperature = 0.0 if problem.prior_temperature else problem.bayes_temperature
    if record.split.prior and temperature:  # a prior that learns nothing must not depend on the scored rows
        return problem, target
    given = target.conditional(target.modes(temperature)[0].position[None])
    gains = given.gains(temperature, np.zeros((1, target.n_gains)))[0][0]
    best = family.assemble(Parameters(np.zeros(0), gains, given.A[0], given.C[0]), record.scales)
    learning = replace(record, split=Split((), record.learning_spans))
    rows = sum(span.rows for span in record.learning_spans)
    noise = score(learning, Systems.one(best, Framing.of(record)).average, problem.weights).covariance
    noise *= rows / max(rows - family.parameters_per_output, rows / 2)
    if np.abs(np.diag(noise) / np.diag(problem.pilot.noise) - 1).max() < _WORTH_A_NEW_SEARCH:
        return problem, target
    own = problem.with_noise(noise)
    is_same = own.prior_temperature == problem.prior_temperature and own.tempers_its_loss
    return own, target if is_same else family.target(own)
