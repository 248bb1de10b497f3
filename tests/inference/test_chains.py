"""Our diagnostics against ArviZ's, which users will run on the same trace."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.signal import lfilter

from paclti.inference.diagnostics import effective_size, pareto_k, r_hat
from paclti.inference.traces import arviz


@settings(derandomize=True, max_examples=150, deadline=None)
@given(
    seed=st.integers(0, 2**32),
    chains=st.integers(2, 5),
    draws=st.integers(10, 400),
    memory=st.floats(-0.8, 0.99),
    apart=st.sampled_from([0, 0.1, 3]),
    digits=st.sampled_from([1, 12]),
)
def test_r_hat_and_effective_sizes_are_arvizs(seed, chains, draws, memory, apart, digits):
    noise = np.random.default_rng(seed).standard_t(4, (chains, draws))
    series = (lfilter([1], [1, -memory], noise) + apart * np.arange(chains)[:, None]).round(digits)
    assert r_hat(series) == pytest.approx(float(arviz().rhat(series)), rel=1e-9)
    for method, extra in (("bulk", {}), ("mean", {}), ("tail", {"prob": (0.05, 0.95)})):
        theirs = float(arviz().ess(series, method=method, **extra))
        assert effective_size(series, method) == pytest.approx(theirs, rel=1e-8)


def test_units_do_not_matter_and_stuck_chains_are_seen():
    series = np.random.default_rng(0).normal(size=(4, 200)).cumsum(axis=1)
    assert effective_size(1e-200 * series, "mean") == pytest.approx(effective_size(series, "mean"))
    stuck = np.repeat([[0.0], [1.0]], 100, axis=1)
    assert r_hat(stuck) > 100 and effective_size(stuck) < 5
    assert (r_hat(np.ones((2, 50))), effective_size(np.ones((2, 50)))) == (1, 100)


@pytest.mark.parametrize("count", [100, 10000])  # whole tail lengths, which ArviZ 0.x rounds up and 1.x down
@pytest.mark.parametrize("index", [0.2, 0.7, 1.5])
def test_pareto_k_is_arvizs_and_finds_the_true_index(index, count):
    log_terms = index * np.random.default_rng(1).exponential(size=count)
    if hasattr(arviz(), "psislw"):
        theirs = arviz().psislw(log_terms)[1]
    else:
        from arviz_stats.base import array_stats

        theirs = array_stats.psislw(-log_terms)[1]
    assert pareto_k(log_terms) == pytest.approx(float(theirs), abs=1e-6)
    tail = min(count / 5, 3 * count**0.5)
    assert pareto_k(log_terms) == pytest.approx(index, abs=4 * (1 + index) / tail**0.5)
