import math
from itertools import pairwise
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from oracles import TINY, draw_predictions
from scipy import stats
from scipy.signal import lfilter

import paclti
from paclti.bounds.model_free import ModelFree
from paclti.bounds.rule import Charges, Sample, means_of
from paclti.bounds.stretches import Plan, stretch_starts
from paclti.evidence.evidence import Terms
from paclti.results.findings import ONE_STEP


def value_for(losses, plan, alpha):
    """The bound for one predictor with these squared errors."""
    totals = np.append(0, np.cumsum(losses))
    draws = SimpleNamespace(
        totals=lambda spans, marks: totals[marks][None, None],
        evidence=SimpleNamespace(record=SimpleNamespace(split=SimpleNamespace(scored=None))),
    )
    rule, terms = ModelFree(plan, None), Terms((len(losses),), False, 1.0, 3.0, 1.0)
    sample = Sample(None, SimpleNamespace(affordable_on_rows=lambda: draws), None, terms)
    return losses.mean() + rule.margin(means_of(rule.statistics(sample)), Charges(1.0, 0.0, alpha), terms).total


def test_it_holds_exactly_where_it_is_nearly_tight():
    """Each stretch's error is the cap or nothing, so the chance of failing is a binomial sum."""
    count, alpha, worst = 300, 0.05, 0.0
    plan = Plan(memory=0, rows=1, count=count, cap=1.0, guess=0.01, stake=0.999)
    values = np.array([value_for(1.0 * (np.arange(count) < hits), plan, alpha) for hits in range(count)])
    for mean in np.linspace(0.002, 0.2, 400):
        worst = max(worst, stats.binom.pmf(np.flatnonzero(values < mean), count, mean).sum())
    assert 0.8 * alpha < worst <= alpha


def test_the_mean_over_cuts_holds_exactly_where_the_errors_forget_only_after_the_memory():
    """The error is the cap or nothing, and each value lasts for three rows."""
    plan = Plan(memory=2, rows=1, count=300, cap=1.0, guess=0.01, stake=0.999)
    losses = (np.repeat(1.0 * (np.arange(300) < hits), 3) for hits in range(300))
    values = np.array([value_for(np.r_[0, 0, each], plan, 0.05) for each in losses])
    failing = (stats.binom.pmf(np.flatnonzero(values < mean), 300, mean).sum() for mean in np.linspace(0.002, 0.2, 400))
    assert 0.04 < max(failing) <= 0.05


@settings(max_examples=50, deadline=None, derandomize=True)
@given(st.lists(st.integers(1, 2000), min_size=1, max_size=4), st.integers(0, 9), st.sampled_from([1, 5, 64, 100, 192]))
def test_each_cut_skips_its_memory_and_crosses_no_gap_and_together_they_count_all_rows_alike(lengths, memory, rows):
    (starts, cuts), edges = stretch_starts(lengths, memory, rows), np.cumsum([0, *lengths])
    for first, end in pairwise(edges):
        own = starts[(starts >= first) & (starts < end)]
        assert np.all(own >= first + memory) and np.all(own + rows <= end)
        assert np.all(own[cuts:] - own[:-cuts] >= rows + memory)
        counted = [np.sum((own <= row) & (row < own + rows)) for row in range(first + memory + rows, end - 2 * rows)]
        assert len(set(counted)) <= 1 and 0 not in counted


def test_a_certificates_value_by_plain_loops(example):
    y, x = example
    cert = paclti.certify(y, x, order=3, bound="model-free", **TINY)
    summary, plan = cert.to_dict(), cert._own.claim(ONE_STEP).rules["model-free"].plan
    starts, cuts, sums = range(plan.memory, summary["rows_scored"] - plan.rows + 1), plan.memory + plan.rows, []
    for chain, draw in np.ndindex(2, 50):
        squared = ((y - draw_predictions(cert, y, x, chain, draw)) ** 2)[-summary["rows_scored"] :, 0]
        means = np.array([squared[start : start + plan.rows].mean() for start in starts])
        capped = np.minimum(means, summary["model_free"]["cap"])
        sums.append((np.log(1 + plan.stake * (plan.guess - capped)).sum() / cuts, np.mean(means - capped)))
    winnings, excess = np.mean(sums, axis=0)
    nats = summary["divergence"]["kl"] + math.log(20) - winnings
    count = len(starts) / cuts
    assert cert.bounds["model-free"].value == pytest.approx(plan.guess + nats / (count * plan.stake) + excess)
    assert summary["model_free"]["stretches"] == int(count)
    assert cert.reliable and summary["model_free"]["exact"] and "capped at" in cert.verdict
    assert "by the kl bound" in " ".join(str(cert.model()).split())


def test_the_scored_rows_change_nothing_that_it_chooses(example):
    y, x = (part + 3 for part in example)
    late = (np.arange(len(y)) >= 525)[:, None]
    first, second = (
        paclti.certify(*data, order=3, bound="model-free", **TINY) for data in ((y, x), (y + late * y, x - 2 * late))
    )
    assert first._own.claim(ONE_STEP).rules["model-free"] == second._own.claim(ONE_STEP).rules["model-free"]
    assert first.to_dict()["offsets"] == second.to_dict()["offsets"]
    np.testing.assert_array_equal(*(each.trace["prior"]["impulse_response"].values for each in (first, second)))
    assert not second.reliable and "For the long run it should not be relied on" in second.verdict


def test_it_is_offered_when_the_chosen_bound_is_disowned():
    rng = np.random.default_rng(0)
    x, noise = rng.normal(size=8000), rng.normal(size=8000) * np.repeat(rng.choice([0.1, 0.3], 400), 20)
    cert = paclti.certify(lfilter([0, 1], [1, -0.5], x) + lfilter([1], [1, -0.5], noise), x, order=1, **TINY)
    assert not cert.reliable and "The model-free bound stands" in cert.verdict and "90%" in cert.verdict
    assert not cert.to_dict()["model_free"]["exact"]


def test_no_number_without_prior_rows_or_enough_stretches(example):
    for keywords, reason in (({"prior_fraction": 0}, "no prior rows"), ({"memory": 100}, "fewer than 10 stretches")):
        cert = paclti.certify(*example, order=2, **keywords, **TINY)
        assert cert.bounds["model-free"].value == math.inf
        assert reason in " ".join(str(cert).split())
    with pytest.raises(paclti.InputError, match="Raise prior_fraction"):
        paclti.certify(*example, order=2, bound="model-free", prior_fraction=0)
