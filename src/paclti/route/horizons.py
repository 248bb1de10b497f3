"""The claim for the error several steps ahead: the same prior, posterior and divergence, with another error filter."""

from dataclasses import replace

from paclti.bounds.claim import Claim, planned_rules
from paclti.bounds.rule import Sample
from paclti.divergence.chains import Estimate


def horizon_claim(sample: Sample, steps: int, bound: str, alpha: float) -> Claim:
    prior, posterior, squared = (each.ahead(steps) for each in (sample.prior, sample.posterior, sample.squared))
    terms = replace(sample.terms, inflation=posterior.inflation)
    claim = Claim.of(Sample(prior, posterior, squared, terms), planned_rules([bound], prior, terms, alpha))
    loss = Estimate.of_mean(posterior.affordable_on_rows().scored_losses())
    return replace(claim, empirical_loss=loss.value, loss_error=loss.error)
