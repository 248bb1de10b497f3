"""Which kind of evidence a fit rests on."""

from paclti.common.assumptions import Assumption, departure
from paclti.common.settings import Settings
from paclti.core.evidence import Evidence
from paclti.core.problem import Problem
from paclti.linear.estimated import Estimated
from paclti.linear.evidence import LinearEvidence
from paclti.linear.stated import Assumed, Known

# A fit rests on the first that applies to its settings.
KINDS: dict[str, type[LinearEvidence]] = {kind.name: kind for kind in (Known, Assumed, Estimated)}


def evidence_for(settings: Settings) -> type[LinearEvidence]:
    return next(kind for kind in KINDS.values() if kind.applies(settings))


def evidence_of(problem: Problem) -> Evidence:
    kind = evidence_for(problem.settings)
    if not problem.dataset.is_sparse or kind.is_theorem:
        return kind(problem.record, problem.settings, problem.weights)
    reason = "most outputs are missing, so the process cannot be estimated"
    seen = "renyi, weighted, kl and the single models have no bound, and the verdict is by the model-free one"
    return problem.evidence(departure("sparse_outputs", Assumption.RIGHT_CONSTANTS, reason, seen, ""))
