"""The classical tests against statsmodels and SciPy."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.signal import lfilter
from statsmodels.stats.diagnostic import acorr_ljungbox
from statsmodels.tsa.adfvalues import mackinnonp
from statsmodels.tsa.stattools import adfuller

from paclti.checks.series_tests import UNIT_ROOT_CRITICAL, dickey_fuller, ljung_box


@pytest.mark.filterwarnings("ignore::FutureWarning")
@settings(derandomize=True, max_examples=60, deadline=None)
@given(seed=st.integers(0, 2**32), rows=st.integers(48, 512), first=st.floats(0, 1), second=st.floats(-0.9, 0.9))
def test_the_statistics_are_the_libraries(seed, rows, first, second):
    series = 7 + lfilter([1], np.poly([first, second]), np.random.default_rng(seed).normal(size=rows))
    assert dickey_fuller(series) == pytest.approx(adfuller(series, maxlag=4, autolag="BIC")[0], rel=1e-7)
    assert ljung_box(series, 5) == pytest.approx(acorr_ljungbox(series, lags=[5])["lb_pvalue"].iloc[0], rel=1e-7)


def test_the_critical_value_is_the_one_percent_point():
    assert mackinnonp(UNIT_ROOT_CRITICAL) == pytest.approx(0.01, rel=0.02)
