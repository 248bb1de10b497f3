"""From what a user gives to a `Problem`: for one of our families, or for predictors that were made elsewhere."""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from paclti.api.other_models import baselines
from paclti.common.errors import InputError
from paclti.common.kinds import Keywords, UserData
from paclti.common.names import MODEL_FREE
from paclti.common.settings import Settings
from paclti.common.threads import single_threaded_blas
from paclti.core.preparation import Preparation, settled
from paclti.core.problem import Problem
from paclti.data.arrays import as_dataset
from paclti.data.dataset import Dataset
from paclti.data.prepare import structure_of
from paclti.data.rest import after_rest
from paclti.data.screening import screened
from paclti.data.segments import MOST_LINEAR_CHANNELS, check_channel_count, check_channels, running_on
from paclti.data.trend import Trend
from paclti.linear.evidence_kinds import evidence_for
from paclti.linear.families.family import FamilyProblem
from paclti.linear.fitting.selection import prepare
from paclti.linear.lti import StateSpace
from paclti.linear.stated_files import settings_of

_FEW_LAGS = 3  # the least that the pilot fit and the estimated process look back


class Reads(NamedTuple):
    """All that the record needs to know of a predictor made elsewhere."""

    past_outputs: bool = True
    feedthrough: bool = False
    lags: int = _FEW_LAGS  # at least
    takes_gaps: bool = False  # as in `Predictors`

    @classmethod
    def of(cls, systems: StateSpace, inputs: int) -> "Reads":
        past_outputs = bool(systems.B[..., inputs:].any()) or not inputs
        return cls(past_outputs, bool(systems.D.any()), min(systems.A.shape[-1], _FEW_LAGS))


def _preparation(
    dataset: Dataset, settings: Settings, trend: Trend | None = None, takes_gaps: bool = False, is_ours: bool = False
) -> Preparation:
    dataset = screened(dataset, settings)
    evidence = evidence_for(settings)
    if takes_gaps or (not settings.past_outputs and dataset.inputs):
        dataset = running_on(dataset)
    if settings.inputs_before is not None:
        dataset = after_rest(dataset, settings.inputs_before)
    check_channels(dataset)
    if dataset.is_sparse and not evidence.is_theorem:
        if not settings.prior_fraction:
            raise InputError(
                "With most outputs missing only the model-free bound can be given, and it needs prior rows. Raise "
                "prior_fraction above 0."
            )
        settings = replace(settings, bound=MODEL_FREE)
    structure = structure_of(dataset, settings)
    stated = evidence.stated(settings, structure)
    return Preparation(dataset, settings, structure, stated, trend, baselines(dataset, settings), is_ours)


def problem_of(y: UserData, x: UserData, keywords: Mapping[str, object]) -> FamilyProblem:
    settings = settings_of(keywords)
    with single_threaded_blas():
        dataset = as_dataset(y, x, settings.sample_time)
        check_channel_count(len(dataset.names), MOST_LINEAR_CHANNELS)
        return prepare(_preparation(dataset, settings, is_ours=True))


def problem_for(
    dataset: Dataset,
    reads: Reads,
    keywords: Keywords,
    offsets: np.ndarray | None = None,
    trend: Trend | None = None,
) -> Problem:
    """For predictors made elsewhere, with any `offsets` and `trend` of their own."""
    structure: Keywords = {"order": reads.lags, "past_outputs": reads.past_outputs, "feedthrough": reads.feedthrough}
    if trend:
        is_integrated = {"past_outputs": True} if trend.difference else {}
        structure |= {"difference": trend.difference, "seasons": trend.periods or None} | is_integrated
    settings = settings_of(keywords | structure)
    has_stated_mean = settings.generator or settings.limits
    if offsets is not None and not has_stated_mean:
        settings = replace(settings, offsets=dict(zip(dataset.names, offsets.tolist(), strict=True)))
    problem = settled(_preparation(dataset, settings, trend, reads.takes_gaps).problem(), is_exact=False)
    is_at_that_mean = offsets is None or np.allclose(offsets, problem.record.offsets, rtol=1e-9, atol=1e-12)
    if has_stated_mean and not is_at_that_mean:
        raise InputError(
            f"The model's offsets are {np.asarray(offsets).tolist()}, but the generator's or limits' mean is "
            f"{problem.record.offsets.tolist()}, and any other would put a bias into the error that the bounds leave "
            "out. Give the model that mean, or leave the generator or limits out."
        )
    is_stated = offsets is not None or not isinstance(settings.offsets, str)
    return replace(problem, offsets_came_with_model=is_stated)


def with_zero_offsets(keywords: Keywords, dataset: Dataset) -> Keywords:
    """For draws of a user's own model, which saw the data as they are unless offsets are stated."""
    offsets = keywords.get("offsets", {})
    if not isinstance(offsets, Mapping) or keywords.get("generator") or keywords.get("limits"):
        return keywords
    return keywords | {"offsets": dict.fromkeys(dataset.names, 0.0) | dict(offsets)}
