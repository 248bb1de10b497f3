"""From checked data and settings to a `Problem`. Bad input is refused here, before anything is compiled."""

from paclti.data.dataset import Dataset
from paclti.data.pilot import fit_pilot
from paclti.data.prepare import record_of, structure_of
from paclti.errors import InputError
from paclti.evidence.evidence import evidence_for
from paclti.families.family import Problem, family_named
from paclti.settings import DEFAULT_FAMILY, MOST_GAINS, Settings


def prepare(dataset: Dataset, settings: Settings) -> Problem:
    structure = structure_of(dataset, settings)
    record = record_of(dataset, settings, structure, evidence_for(settings).stated(settings, structure))
    pilot = fit_pilot(record, structure, settings)
    family = family_named(settings.family or DEFAULT_FAMILY, structure, structure.order)
    if family.n_gains > MOST_GAINS:
        raise InputError(
            f"This order and these channels make {family.n_gains} gains, and at most {MOST_GAINS} "
            "are supported. Lower the order, or use fewer channels."
        )
    return Problem(settings, record, family, pilot)
