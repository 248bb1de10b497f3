"""How often the bounds fail: inside the theory, and outside it. It resumes where it stopped.

python benchmarks/coverage_table.py [inside] [nuts] [outside] [segments]
"""

import numpy as np
from common import MODELS, RESULTS, header, row, run
from processes import garch

import paclti
from paclti.common.names import BOUNDS
from paclti.common.rounding import number

REPEATS = 100
HORIZONS = (5, 20)
LIGHT = {"chains": 2, "draws": 50, "progress": False}
ARX_ORDERS = {"running_example": 4, "mimo": 4, "closed_loop": 4, "slow_pole": 8, "heavy_tails": 4}
ASSUMPTIONS = {"nonstationary", "heavy_tails", "generator_mismatch", "limits_exceeded", "replayed_input"}
ASSUMPTIONS |= {"residuals_correlated", "poor_excitation", "pole_at_cap"}


def cell(name, rows, evidence, family, **settings):
    RESULTS.mkdir(exist_ok=True)
    journal = RESULTS / f"coverage-{name}-{rows}-{evidence}-{family}.jsonl"
    found = paclti.coverage(
        MODELS / f"{name}.toml",
        rows=rows,
        repeats=REPEATS,
        evidence=evidence,
        family=family,
        checkpoint=journal,
        horizons=HORIZONS,
        **settings,
    )
    bounds = [f"{each['failures']} ({number(each['slack'])})" for each in found.bounds.values()]
    warned = ", ".join(f"{code} {count}" for code, count in found.warnings.items() if code in ASSUMPTIONS)
    ahead = [found.models.pop(f"{steps} steps ahead")["failures"] for steps in HORIZONS]
    single = max(each["failures"] for each in found.models.values())
    row(name, rows, evidence, family, *bounds, ", ".join(map(str, ahead)), single, warned or "none")


def cells_header():
    header("generator", "rows", "evidence", "family", *BOUNDS, "k = 5, 20", "single models", "warnings")


def inside():
    cells_header()
    for name, order in ARX_ORDERS.items():
        for rows in (200, 2000):
            for evidence in ("known", "estimated"):
                cell(name, rows, evidence, "arx", order=order, **LIGHT)


def nuts():
    cells_header()
    cell("running_example", 200, "estimated", "state-space", chains=2, draws=200, warmup=100, progress=False)


def varying_example(rng, rows, noise, gain):
    """The running example with the given innovations and a gain on its input that varies by row."""
    plant, x = paclti.running_example(), rng.standard_normal(rows)
    state, y = np.zeros(2), np.empty(rows)
    for t in range(rows):
        y[t] = state[0] + noise[t]
        state = plant.A @ state + plant.B[:, 0] * gain[t] * x[t] + plant.K[:, 0] * noise[t]
    return y, x


def outside():
    """The truth is the averaged predictor's: under the GARCH noise's variance, or at the plant's final gain."""
    header("process", "rows", "kl bound fails", "and the verdict does not warn", "verdict warns")
    keys = paclti.running_example().to_dict()
    for name, final_gain in (("GARCH(1,1) noise, 0.12 and 0.85", 1.0), ("input gain drifts from 1 to 2", 2.0)):
        truth = paclti.Generator(**keys | {"B": final_gain * np.array(keys["B"])})
        for rows in (200, 2000):
            outcomes = []
            for repeat in range(REPEATS):
                rng, total = np.random.default_rng([rows, repeat]), rows + 500
                noise = 0.5 * garch(rng, total) if final_gain == 1 else 0.5 * rng.standard_normal(total)
                y, x = varying_example(rng, total, noise, np.r_[np.ones(500), np.linspace(1, final_gain, rows)])
                cert = paclti.certify(y[500:], x[500:], order=4, family="arx", bound="kl", seed=repeat, **LIGHT)
                failed = truth.true_loss(cert.model("average")) > cert.bounds["kl"].value
                outcomes.append((failed, failed and cert.reliable, not cert.reliable))
            row(name, rows, *np.sum(outcomes, axis=0))


def segments():
    from paclti.api.studies.coverage import posterior_true_loss

    header("record", "evidence", *BOUNDS)
    plant = paclti.running_example()

    def experiments(rng):
        return map(list, zip(*(plant.simulate(int(rows), rng) for rows in rng.integers(30, 70, 20)), strict=True))

    def missing(rng):
        y, x = plant.simulate(2000, rng)
        return np.where(rng.random(y.shape) < 0.02, np.nan, y), x

    for name, make in (("20 experiments of 30 to 70 rows", experiments), ("2,000 rows, 2% missing", missing)):
        for evidence, given in (("known", plant), ("estimated", None)):
            ratios = []
            for repeat in range(REPEATS):
                y, x = make(np.random.default_rng(repeat))
                cert = paclti.certify(y, x, order=4, family="arx", generator=given, seed=repeat, **LIGHT)
                truth = posterior_true_loss(cert, plant)
                ratios.append([bound.value / truth for bound in cert.bounds.values()])
            row(name, evidence, *(f"{np.sum(each < 1)} ({np.median(each):.2f})" for each in np.transpose(ratios)))


if __name__ == "__main__":
    run(inside, nuts, outside, segments)
