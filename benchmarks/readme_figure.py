"""Prints the README's report, and writes its figure, docs/figures/forecast.png."""

import matplotlib.pyplot as plt
import pandas as pd
from common import ROOT
from statsmodels.datasets import elnino

import paclti

by_month = elnino.load_pandas().data.drop(columns="YEAR").to_numpy().ravel()
sea = pd.Series(by_month, pd.date_range("1950-01", periods=len(by_month), freq="MS"), name="sea (°C)")
cert = paclti.certify(sea, seasons=12)
print(cert)
cert.plot.forecast(sea, steps=24)
plt.savefig(ROOT / "docs" / "figures" / "forecast.png", dpi=90)
