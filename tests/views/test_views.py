from html.parser import HTMLParser

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from oracles import TINY, fit, two_inputs

import paclti
from paclti.common.rounding import upward, with_interval


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


@settings(derandomize=True, database=None)
@given(st.floats(1e-30, 1e30))
def test_printed_bounds_are_rounded_up(value):
    assert value <= float(upward(value)) <= 1.01 * value * (1 + 1e-12)


def test_a_printed_interval_shows_its_width_and_holds_the_real_one():
    assert with_interval(2.00013, 1.99781, 2.00242) == "2 [1.997, 2.003]"
    assert with_interval(-1.5, -1.734, -1.266) == "-1.5 [-1.74, -1.26]"
    assert with_interval(3.0, 3.0, 3.0) == "3"


def test_the_short_report_answers_in_order(cert, mimo_cert):
    lines = str(cert).splitlines()
    assert len(lines) <= 25 and max(map(len, lines)) <= 88
    labels = [line[:13].strip() for line in lines[2:-2] if line[0] != " "]
    assert labels == ["Rely on it?", "Error", "Baseline", "Plant", "Next", "The paper's"]
    report = " ".join(str(cert).split())
    assert (
        f"at most {upward(cert.bounds['kl'].value ** 0.5)} RMS" in report and upward(cert.bounds["renyi"].r_n) in report
    )
    assert f"y2 alone: at most {upward(mimo_cert.per_output['y2'].value ** 0.5)} RMS" in str(mimo_cert)


def test_the_long_report_shows_what_an_engineer_needs(cert):
    report = " ".join(cert.details().split())
    assert cert.verdict in report
    assert "95% confidence" in cert.verdict and "known evidence" in cert.verdict
    for part in ("r_N", "same as the last value", "variance of the outputs", "G1", "D2", "R-hat"):
        assert part in report
    assert all(upward(bound.value) in report for bound in cert.bounds.values())


def test_persistence_and_variance(cert, example):
    y, summary = example[0][:, 0], cert.to_dict()
    assert summary["persistence_loss"] == pytest.approx(np.mean(np.diff(y)[-475:] ** 2))
    assert summary["output_variance"] == pytest.approx(y.var())


def test_plots_take_and_return_axes_and_show_the_truth(cert):
    axes = plt.subplots()[1]
    assert cert.plot.impulse(axes, lags=4) is axes
    median, truth = (line.get_ydata() for line in axes.lines)
    np.testing.assert_allclose(truth, [0, 1, 0.82, 0.498])
    np.testing.assert_allclose(median, truth, atol=0.1)
    gain, phase = cert.plot.bode()[:, 0]
    assert gain.lines[1].get_ydata()[0] == pytest.approx(20 * np.log10(0.42 / 0.25), abs=0.02)
    np.testing.assert_allclose(*(line.get_ydata() for line in phase.lines), atol=15)
    with pytest.raises(paclti.InputError, match="2 × 1 axes"):
        cert.plot.bode(axes)


def test_plots_of_several_channels(mimo_cert):
    assert mimo_cert.plot.step().shape == (2, 2)
    assert mimo_cert.plot.bode(system="predictor", group="prior").shape == (4, 4)
    assert mimo_cert.plot.residuals().shape == (2, 3)
    assert [bar.get_width() >= 0 for bar in mimo_cert.plot.margins().patches].count(False) == 0


def test_names_stay_text_in_the_page(example):
    name = '<script>alert("x")</script> $\\bad{ & $'
    page = paclti.certify(pd.Series(example[0][:, 0], name=name), order=2, **TINY).to_html()
    tags, texts = [], []

    class Reader(HTMLParser):
        def handle_starttag(self, tag, attributes):
            tags.append((tag, dict(attributes)))

        def handle_data(self, data):
            texts.append(data)

    Reader().feed(page)
    assert "script" not in [tag for tag, _ in tags]
    assert any(name in text for text in texts)
    assert [attributes["src"][:10] for tag, attributes in tags if tag == "img"] == ["data:image"] * 9
    assert page.index("confidence") < page.index("<img")


def test_diagnosis_covers_every_rung(cert):
    found = cert.diagnose()
    assert [rung["inverse_temperature"] for rung in found.rungs] == cert.trace["ladder"][
        "inverse_temperature"
    ].values.tolist()
    assert all(rung["r_hat"] < 1.1 and rung["ess_tail"] > 30 and rung["bfmi"] > 0.3 for rung in found.rungs)
    assert "BFMI" in str(found) and "BFMI" in found._repr_html_()


def test_the_short_report_has_at_most_150_words_and_names_its_rows():
    log = two_inputs(2000, index=pd.date_range("2025-01-06", periods=2000, freq="h"))
    cert = fit(log.y, log[["u"]])
    report, first = " ".join(str(cert).split()), cert.to_dict()["scored"]["first"]
    assert not cert.warnings and len(report.split()) <= 150
    assert f"rows {first:,} to 2,000 ({log.index[first - 1]:%Y-%m-%d}" in report and "capped" in report
    assert not any(word in report.lower() for word in ("stretch", "anchor", "rung", "squared"))


def test_a_bound_that_reaches_its_cap_is_vacuous():
    sizes = np.where(np.arange(1600) < 830, 1, 4)
    bound = fit(np.cumsum(sizes * np.random.default_rng(0).normal(size=1600))).bounds["model-free"]
    assert bound.value >= bound.cap and bound.vacuous
