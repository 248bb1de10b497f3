"""What a certificate says of its model-free bound, beside the figure."""

from paclti.bounds.claim import Claim
from paclti.bounds.model_free import ModelFree
from paclti.bounds.rule import Sample
from paclti.checks.assumptions import LEAST_ROWS
from paclti.checks.drift import Yardstick, wandering_outputs
from paclti.checks.steadiness import unsteadiness
from paclti.data.residuals import Residuals
from paclti.registry import MODEL_FREE
from paclti.results.summary import ModelFreeFacts


def model_free_facts(claim: Claim, sample: Sample, residuals: Residuals, yardstick: Yardstick) -> ModelFreeFacts:
    rule, evidence = claim.rules[MODEL_FREE], sample.posterior.evidence
    record = evidence.record
    assert isinstance(rule, ModelFree)
    plan, reasons, share = rule.plan, [str(rule.obstacle)], None
    if plan:
        share = min(1.0, float(claim.statistics[MODEL_FREE].excess.mean()) / claim.empirical_loss)
        reasons = list(unsteadiness(sample, residuals, plan, share, yardstick))
    judged = residuals.rows >= LEAST_ROWS and not evidence.knows_process
    return ModelFreeFacts(
        cap=plan.cap if plan else None,
        capped_share=share,
        stretches=int(plan.count) if plan else 0,
        stretch_rows=plan.rows if plan else None,
        memory=plan.memory if plan else None,
        steady=not reasons,
        exact=record.is_blind,
        within_range=judged and bool(wandering_outputs(residuals, record.dataset)),
        reasons=reasons,
    )
