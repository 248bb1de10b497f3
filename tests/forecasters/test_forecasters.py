"""A forecaster of the user's own, and columns of forecasts."""

import json

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from oracles import codes
from scipy import stats
from scipy.signal import lfilter
from statsmodels.tsa.arima.model import ARIMA

import paclti
from paclti.cli.main import commands

Y = lfilter([1], [1, -0.7], np.random.default_rng(0).normal(size=1500))
BEFORE = np.r_[0, Y[:-1]]


class Echo:
    def __init__(self, forecast=lambda last: 0.7 * last):
        self.forecast = forecast

    def start(self):
        return 0.0

    def predict(self, state, x):
        return self.forecast(state)

    def update(self, state, y, x):
        return y[0]


def scored(cert):
    return slice(cert.to_dict()["scored"]["first"] - 1, None)


def test_a_forecaster_is_measured_as_by_a_plain_loop_and_goes_on_after_saving(tmp_path):
    cert = paclti.certify_model(Echo(), Y, horizons=[2])
    assert cert.empirical_loss == pytest.approx(np.mean((Y - 0.7 * BEFORE)[scored(cert)] ** 2))
    assert 1 < cert.bounds[cert.bound].value < 1.5 < cert.horizons[2].value < 2.5
    assert cert.reliable and cert.skill["last"].shown and "Plant" not in str(cert)
    cert.save(tmp_path / "run.nc")
    again = paclti.load(tmp_path / "run.nc", model=Echo())
    np.testing.assert_allclose(again.forecast(Y, steps=3).mean, Y[-1] * 0.7 ** np.arange(1, 4))
    assert again.monitor().run(4 * Y).alarm
    with pytest.raises(paclti.InputError):
        paclti.load(tmp_path / "run.nc", model=Echo(lambda last: 0.6 * last))


def test_it_is_given_no_outcome_before_it_has_predicted_it():
    class Hoarder(Echo):
        def __init__(self):
            self.seen = []

        def start(self):
            return 0

        def predict(self, state, x):
            return self.seen[state] if state < len(self.seen) else 0.0

        def update(self, state, y, x):
            self.seen += [y[0]] * (state == len(self.seen))
            return state + 1

    cert = paclti.certify_model(Hoarder(), Y, horizons=[2])
    assert min(cert.empirical_loss, cert.horizons[2].empirical_loss) > 1.5


def test_one_that_learns_in_its_own_attributes_is_certified_as_one_with_a_state(tmp_path):
    class Mutating:
        def start(self):
            self.last = 0.0

        def predict(self, state, x):
            return 0.7 * self.last

        def update(self, state, y, x):
            self.last = y[0]

    found, expected = (paclti.certify_model(each, Y, horizons=[3]) for each in (Mutating(), Echo()))
    assert found.horizons[3].value == expected.horizons[3].value
    found.save(tmp_path / "run.nc")
    again = paclti.load(tmp_path / "run.nc", model=Mutating())
    np.testing.assert_allclose(again.forecast(Y, steps=3), expected.forecast(Y, steps=3))


@pytest.mark.parametrize("fault", [lambda: np.nan, lambda: [1.0, 2.0], lambda: 1 / 0], ids=["NaN", "shape", "raises"])
def test_a_bad_prediction_is_refused_by_its_row(fault):
    with pytest.raises(paclti.InputError, match="row 41"):
        paclti.certify_model(Echo(lambda last: fault() if last == Y[39] else 0.0), Y)


@pytest.mark.parametrize(("size", "is_wrong"), [(1.0, False), (0.4, True)])
def test_its_distribution_is_scored_and_its_band_is_checked(size, is_wrong):
    y = Y[:500]
    cert = paclti.certify_model(Echo(lambda last: stats.norm(0.7 * last, size)), y)
    rows, first = scored(cert), scored(cert).start
    baseline = np.sqrt(np.mean((y - BEFORE[:500])[first - cert.to_dict()["prior_rows"] : first] ** 2))
    ratios = stats.norm.pdf(y, 0.7 * BEFORE[:500], size) / stats.norm.pdf(y, BEFORE[:500], baseline)
    assert cert.scores["log"]["last"].measured_gain == pytest.approx(np.log(0.98 * ratios + 0.02)[rows].mean())
    assert ("miscalibrated" in codes(cert)) == is_wrong


def test_a_model_of_statsmodels():
    class Extended:
        def start(self):
            return ARIMA(Y[:100], order=(1, 0, 0), trend="n").fit()

        def predict(self, state, x):
            return state.forecast()

        def update(self, state, y, x):
            return state.extend(y)

    cert = paclti.certify_model(Extended(), Y[100:340])
    pole = Extended().start().params[0]
    assert cert.empirical_loss == pytest.approx(np.mean((Y - pole * BEFORE)[100:340][scored(cert)] ** 2))


def test_columns_give_what_the_forecaster_that_made_them_gives(tmp_path):
    cert = paclti.certify_forecasts(Y, 0.7 * BEFORE, against={"vendor": 0 * Y}, scores=["absolute"])
    own = paclti.certify_model(Echo(), Y, scores=["absolute"])
    assert cert.bounds[cert.bound].value == pytest.approx(own.bounds[own.bound].value)
    assert cert.skill["vendor"].shown and cert.scores["absolute"]["vendor"].shown and "log" not in cert.scores
    cert.save(tmp_path / "run.nc")
    again = paclti.load(tmp_path / "run.nc")
    assert again.to_dict() == cert.to_dict() and again.monitor().run(Y, np.c_[-BEFORE, 0 * Y]).alarm
    with pytest.raises(paclti.InputError):
        again.forecast(Y, np.c_[BEFORE, BEFORE], np.zeros((2, 2)))


def test_forecasts_that_equal_the_outcomes_are_refused():
    with pytest.raises(paclti.InputError, match="beforehand"):
        paclti.certify_forecasts(Y, Y)


def test_the_command_for_a_backtest_of_many_series(tmp_path):
    days = pd.date_range("2024-01-01", periods=500)
    table = pd.DataFrame({"id": np.repeat(list("abc"), 500), "ds": np.tile(days, 3), "y": Y, "ours": 0.7 * BEFORE})
    table.assign(naive=BEFORE).to_csv(tmp_path / "cv.csv", index=False)
    flags = "--outputs y --forecasts ours --against naive,weekly=7 --time ds --experiment id --json"
    done = CliRunner().invoke(commands, ["certify-forecasts", str(tmp_path / "cv.csv"), *flags.split()])
    found, indexed = json.loads(done.stdout), table.set_index(["id", "ds"])
    assert found["empirical_loss"] == pytest.approx(paclti.certify_forecasts(indexed.y, indexed.ours).empirical_loss)
    assert found["skill"]["naive"]["shown"] and found["skill"]["weekly"]["shown"]
