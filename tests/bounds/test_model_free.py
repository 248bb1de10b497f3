import math
from dataclasses import replace
from itertools import product

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from oracles import TINY, draw_predictions
from scipy import stats
from scipy.signal import lfilter

import paclti
from paclti.bounds.model_free import ModelFree
from paclti.bounds.rule import Charges, means_of
from paclti.bounds.stretches import Cut, Plan, Stretches, bet, plan_for_loss, stretch_starts
from paclti.certificate.assessment import ONE_STEP


def value_for(losses, plan, alpha):
    """The bound for one predictor with these squared errors."""
    totals = np.append(0, np.cumsum(losses))
    statistics = bet(Stretches.of(lambda marks: totals[marks][None, None], len(losses), plan), plan)
    return losses.mean() + ModelFree(plan, None).margin(means_of(statistics), Charges(1.0, 0.0, alpha), None).total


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


@pytest.mark.parametrize("count", [10, 40, 1000])
def test_a_plan_foresees_its_own_rows_and_no_other_guess_does_better_on_them(count):
    losses = np.random.default_rng(count).chisquare(3, count)
    margin, plan = plan_for_loss(losses, Cut(memory=0, rows=1, stretches=count), alpha=0.05)
    assert value_for(losses, plan, 0.05) == pytest.approx(losses.mean() + margin)
    ruin = plan.guess + 1 / plan.stake  # the error at which a stretch would lose everything
    assert ruin > plan.cap
    for guess in np.linspace(0, plan.cap, 50):
        assert value_for(losses, replace(plan, guess=guess, stake=1 / (ruin - guess)), 0.05) >= losses.mean() + margin


@settings(max_examples=50, deadline=None, derandomize=True)
@given(st.integers(1, 4000), st.integers(0, 9), st.sampled_from([1, 5, 64, 100, 192]))
def test_each_cut_skips_its_memory_and_together_they_count_all_rows_alike(scored, memory, rows):
    starts, cuts = stretch_starts(scored, memory, rows)
    assert np.all(starts >= memory) and np.all(starts + rows <= scored)
    assert np.all(starts[cuts:] - starts[:-cuts] >= rows + memory)
    counted = [np.sum((starts <= row) & (row < starts + rows)) for row in range(memory + rows, scored - 2 * rows)]
    assert len(set(counted)) <= 1 and 0 not in counted


def stretch_means(squared, plan):
    return np.array(
        [squared[start : start + plan.rows].mean() for start in range(plan.memory, len(squared) - plan.rows + 1)]
    )


def test_a_certificates_anchored_value_by_plain_loops(example):
    y, x = example
    cert = paclti.certify(y, x, order=3, bound="model-free", **TINY)
    summary, rule = cert.to_dict(), cert._own.assessment.claims[ONE_STEP].rules["model-free"]
    plan, step, rows = rule.plan, rule.step, summary["rows_scored"]
    errors = {
        group: np.array([(y - draw_predictions(cert, y, x, *place, group))[-rows:, 0] for place in np.ndindex(2, 50)])
        for group in ("prior", "posterior")
    }
    anchor = stretch_means(errors["prior"].mean(axis=0) ** 2, plan)
    count = len(anchor) / (plan.memory + plan.rows)
    winnings = np.log(1 + plan.stake * (plan.guess - np.minimum(anchor, plan.cap))).mean()
    anchor_bound = plan.guess + (math.log(20) / count - winnings) / plan.stake + (anchor - plan.cap).clip(0).mean()
    means = {group: np.array([stretch_means(each**2, plan) for each in own]) for group, own in errors.items()}
    capped = {
        group: np.minimum(np.minimum(own, plan.cap) - np.minimum(anchor, plan.cap), step.cap)
        for group, own in means.items()
    }
    excess = max(np.mean(means[group] - anchor - capped[group]) for group in means)
    nats = summary["divergence"]["kl"] + math.log(20)
    step_bound = (nats / count - np.log(1 - step.stake * capped["posterior"]).mean()) / step.stake + excess
    # Rows at the two ends count in fewer cuts. Where they err more than the others, the certificate adds that.
    ends = [
        errors["prior"].mean(axis=0) ** 2,
        np.mean(errors["posterior"] ** 2, axis=0) - errors["prior"].mean(axis=0) ** 2,
    ]
    added = sum(max(0, each.mean() - stretch_means(each, plan).mean()) for each in ends)
    assert cert.bounds["model-free"].value == pytest.approx(anchor_bound + step_bound + added)
    assert summary["anchor"]["bound"] + summary["anchor"]["step"] == pytest.approx(cert.bounds["model-free"].value)
    earlier = np.array([y - draw_predictions(cert, y, x, *place, "prior") for place in np.ndindex(2, 50)])
    earlier = earlier[:, -rows - summary["prior_rows"] : -rows]
    averaged = np.mean(earlier.mean(axis=0) ** 2)
    expected = averaged * (np.mean(earlier**2) / averaged) ** 3  # raised by what fitting those rows hides
    assert step.cap == pytest.approx(4 * expected / plan.rows) and summary["model_free"]["stretches"] == int(count)
    assert cert.reliable and summary["model_free"]["exact"] and "counts as at most" in cert.verdict
    assert "by the kl bound" in " ".join(str(cert.model()).split())


def test_the_two_parts_together_fail_no_more_often_than_each_may():
    """Each part pays for all of α. The stretches of two independent series are the cap or nothing."""
    plan = Plan(memory=0, rows=1, count=300, cap=1.0, guess=0.01, stake=0.999)
    values = np.array([value_for(1.0 * (np.arange(300) < hits), plan, 0.05) for hits in range(120)])
    worst = 0.0
    for first, second in product(np.linspace(0.002, 0.1, 40), repeat=2):
        chances = np.outer(*(stats.binom.pmf(np.arange(120), 300, mean) for mean in (first, second)))
        worst = max(worst, chances[values[:, None] + values < first + second].sum())
    assert 0.001 < worst <= 0.05


def test_the_scored_rows_change_nothing_that_it_chooses(example):
    y, x = (part + 3 for part in example)
    late = (np.arange(len(y)) >= 525)[:, None]
    first, second = (
        paclti.certify(*data, order=30, lag_prior="learned", bound="model-free", **TINY)
        for data in ((y, x), (y + late * y, x - 2 * late))
    )
    assert (
        first._own.assessment.claims[ONE_STEP].rules["model-free"]
        == second._own.assessment.claims[ONE_STEP].rules["model-free"]
    )
    assert first.to_dict()["anchor"] and first.to_dict()["settings"] == second.to_dict()["settings"]
    assert first.to_dict()["offsets"] == second.to_dict()["offsets"]
    np.testing.assert_array_equal(*(each.trace["prior"]["impulse_response"].values for each in (first, second)))
    assert not second.reliable and "For the long run it should not be relied on" in second.verdict


def test_it_is_the_default_and_nothing_that_it_plans_sees_a_scored_row():
    rng = np.random.default_rng(0)
    x, noise = rng.normal(size=8000), rng.normal(size=8000) * np.repeat(rng.choice([0.1, 0.3], 400), 20)
    y = lfilter([0, 1], [1, -0.5], x) + lfilter([1], [1, -0.5], noise)
    cert, other = (paclti.certify(y + late * (np.arange(8000) > 4100), x, order=1, **TINY) for late in (0, 5))
    assert cert.bound == "model-free" and cert.reliable and not cert.bounds["kl"].reliable
    assert cert.to_dict()["model_free"]["exact"] and cert.to_dict()["offsets"] == other.to_dict()["offsets"]
    for own, theirs in (
        (cert.bounds["model-free"], other.bounds["model-free"]),
        (cert.skill["last"], other.skill["last"]),
    ):
        assert (own.cap, own.step_cap, own.stretch_rows) == (theirs.cap, theirs.step_cap, theirs.stretch_rows)


def test_no_number_without_prior_rows_or_enough_stretches(example):
    for keywords, reason in (({"prior_fraction": 0}, "no prior rows"), ({"memory": 100}, "which needs about")):
        cert = paclti.certify(*example, order=2, **keywords, **TINY)
        assert cert.bounds["model-free"].value == math.inf
        assert reason in " ".join(cert.details().split())
    with pytest.raises(paclti.InputError, match="Raise prior_fraction"):
        paclti.certify(*example, order=2, bound="model-free", prior_fraction=0)
