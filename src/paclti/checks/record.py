"""All that the record says against a posterior."""

from paclti.checks import advice, assumptions
from paclti.checks.drift import Yardstick, stationarity
from paclti.checks.tails import tails
from paclti.data.residuals import Residuals
from paclti.errors import Notice
from paclti.evidence.predictors import Predictors
from paclti.families.family import Problem
from paclti.systems.predictor import complement


def record_notices(
    problem: Problem, draws: Predictors, residuals: Residuals, yardstick: Yardstick, chosen: bool
) -> list[Notice]:
    record, settings, family, evidence = problem.record, problem.settings, problem.family, draws.evidence
    notices = [*record.dataset.notices]
    if residuals.rows >= assumptions.LEAST_ROWS:
        parameters = family.parameters_per_output
        regression = assumptions.regress_errors(residuals, family.n_inputs, settings, parameters)
        notices += stationarity(residuals, evidence, yardstick)
        notices += tails(regression.innovations, residuals, evidence, yardstick)
        notices += evidence.check(residuals, regression.innovations, complement(draws.averaged), parameters)
        notices += assumptions.whiteness(regression, record.dataset, settings, chosen)
        notices += assumptions.periods(regression, record, family.order)
        notices += assumptions.late_inputs(residuals, record, family.order)
    else:
        message = (
            f"Only {residuals.rows} rows follow the start-up, too few to check any assumption. Give a longer record."
        )
        notices.append(Notice("unchecked", message))
    notices += advice.excitation(record, family.order)
    if family.n_lattice:
        notices += advice.crowded_cap(draws.flat(5).A, settings.max_pole)
    if draws.loss.size > 1 and not settings.noise_weights:
        notices += advice.unequal_noise(problem.weights @ draws.scores.covariance @ problem.weights.T)
    if settings.weights is None:
        notices += advice.swamping(draws.scores.covariance, record.dataset.outputs)
    return notices
