"""Writes docs/figures/certificate.png from the running example."""

import matplotlib.pyplot as plt
from common import ROOT

import paclti

plant = paclti.running_example()
cert = paclti.certify(*plant.simulate(2000), order=2, generator=plant)
figure, (left, right) = plt.subplots(1, 2, figsize=(10, 3), layout="constrained")
cert.plot.step(left).set_title("step response, with the truth")
cert.plot.bounds(right).set_title("the bounds")
figure.savefig(ROOT / "docs" / "figures" / "certificate.png", dpi=90)
