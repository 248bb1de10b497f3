"""The talk's numerical example: the losses and bounds of two-state inputs-only predictors against N.

python benchmarks/talk_example.py      writes docs/figures/talk_example.png, and prints how r_N scales
"""

import json
from dataclasses import replace

import matplotlib.pyplot as plt
import numpy as np
from common import RESULTS, ROOT, header, machine, row

import paclti
from paclti.bounds.rule import Charges
from paclti.certificate.assessment import ONE_STEP
from paclti.views.canvas import BLACK, BOUND_COLOURS, GREY, PINK

ROWS = [10**2, 10**3, 10**4, 10**5, 10**6]
DATA_SETS = 10
BOUNDS = ("renyi", "weighted", "kl")
PLANT = paclti.running_example()
SETTINGS = {"order": 2, "past_outputs": False, "generator": PLANT, "chains": 2, "draws": 150, "warmup": 80}
# The talk's fixed prior is a narrow one, and its λ minimises the renyi bound.
PRIORS = {
    "fixed prior": {"prior_fraction": 0, "prior_scale": 0.5, "max_pole": 0.9, "bound": "renyi"},
    "learned prior": {"pole_scale": 1, "max_pole": 0.9, "bound": "renyi"},
}


def measured(prior, rows, seed):
    """The measured loss, the true loss and the three bounds; kept on disk, so that a run can resume."""
    RESULTS.mkdir(exist_ok=True)
    path = RESULTS / f"talk-{prior}-{rows}-{seed}.json"
    if not path.exists():
        cert = paclti.certify(*PLANT.simulate(rows, seed), seed=seed, **SETTINGS, **PRIORS[prior])
        values = [cert.empirical_loss, cert.to_dict()["true_loss"], *(cert.bounds[name].value for name in BOUNDS)]
        path.write_text(json.dumps(values))
    return json.loads(path.read_text())


def figure():
    names = ["measured error", "true error", "renyi bound", "weighted bound", "kl bound"]
    colours = [BLACK, PINK, *(BOUND_COLOURS[name] for name in BOUNDS)]
    panels = plt.subplots(1, 2, figsize=(9.5, 3.8), sharey=True, layout="constrained")[1]
    header("prior", "rows", *names)
    for panel, prior in zip(panels, PRIORS, strict=True):
        values = np.array([[measured(prior, rows, seed) for seed in range(DATA_SETS)] for rows in ROWS])
        for rows, each in zip(ROWS, values, strict=True):
            row(prior, f"{rows:,}", *(f"{value:.3g}" for value in np.median(each, axis=0)))
        for curves, name, colour in zip(values.transpose(2, 0, 1), names, colours, strict=True):
            panel.loglog(ROWS, curves, color=colour, alpha=0.2, linewidth=0.7)
            panel.plot(ROWS, np.median(curves, axis=1), "--" if name == "true error" else "-", color=colour, label=name)
        panel.axhline(2.556, color=GREY, linestyle=":", label="variance of y")
        panel.set(title=prior, xlabel="rows")
    panels[0].set_ylabel("mean squared error")
    panels[1].legend(frameon=False)
    (ROOT / "docs" / "figures").mkdir(parents=True, exist_ok=True)
    plt.savefig(ROOT / "docs" / "figures" / "talk_example.png", dpi=110)


def scaling():
    cert = paclti.certify(*PLANT.simulate(10**4), **SETTINGS, **PRIORS["learned prior"])
    claim, found = cert._own.assessment.claims[ONE_STEP], paclti.renyi_divergence(cert.trace)
    header("scored rows, one fixed ρ", "renyi r_N", "× √N")
    for rows in ROWS:
        longer = replace(claim, terms=replace(claim.terms, lengths=(rows,)))
        r_n = longer.margin("renyi", Charges(found.d2, found.kl, 0.05)).total
        row(f"{rows:,}", f"{r_n:.3g}", f"{r_n * np.sqrt(rows):.3g}")

    header("max_pole (fixed prior, 10,000 rows)", "G₁", "G₂", "renyi r_N")
    for cap in (0.99, 0.9, 0.7, 0.5):
        settings = SETTINGS | PRIORS["fixed prior"] | {"max_pole": cap, "inverse_temperature": 0.01, "draws": 1000}
        cert = paclti.certify(*PLANT.simulate(10**4), **settings)
        row(
            cap,
            *(f"{cert.to_dict()['constants'][name]:.3g}" for name in ("G1", "G2")),
            f"{cert.bounds['renyi'].r_n:.3g}",
        )


if __name__ == "__main__":
    machine()
    figure()
    scaling()
