"""Test error and bounds on real records: fit on the first 70% of the rows, test on the last 30%.

python benchmarks/real_records.py [standing] [fixed] [auto] [guides]
"""

import time

import numpy as np
from common import header, record, row, run

import paclti
from paclti.registry import BOUNDS
from paclti.rounding import number, upward

# The order and test error of a prediction-error fit, the test error of ARX by BIC, and the best seen.
OTHERS = {
    "hair_dryer": (4, 0.001493, 0.001516, 0.001372),
    "gas_furnace": (4, 0.2036, 0.2271, 0.1899),
    "robot_arm": (6, 5.83e-8, 3.16e-9, 3.16e-9),
    "cd_player_arm": (6, 0.002655, 0.001478, 0.001478),
    "cascaded_tanks": (2, 0.002242, 0.002229, 0.002229),
    "tclab": (2, 0.0646, 0.03284, 0.02556),
    "sunspots": (2, 433.9, 435.3, 343.2),
}

RECORDS = [*OTHERS, "ball_beam", "flutter", "silverbox", "emps", "mirror", "vic_elec"]


def fitted(name, **settings):
    y, x = record(name)
    cut, started = int(0.7 * len(y)), time.perf_counter()
    cert = paclti.certify(y[:cut], x[:cut], **settings)
    seconds = time.perf_counter() - started
    return cert, ((y - cert.predict(y, x))[cut:] ** 2).sum(axis=1).mean(), seconds


def codes(cert):
    return ", ".join(notice.code for notice in cert.warnings) or "none"


def long_run_statement(cert):
    """The name of a bound that the verdict lets stand for the long run, if there is one."""
    if cert.reliable:
        return cert.bound
    return "model-free" if "model-free bound stands" in cert.verdict else None


def standing():
    for bound in ("kl", "model-free"):
        header(f"record (bound={bound})", "order", "stands", "÷ measured", "later error ÷ bound", "warnings")
        ratios = []
        for name in RECORDS:
            y, x = record(name)
            cut = int(0.7 * len(y))
            cert = paclti.certify(y[:cut], x[:cut], order="auto", family="arx", bound=bound)
            stands = long_run_statement(cert)
            value = cert.bounds[stands or bound].value
            later = ((y - cert.predict(y, x))[cut:] ** 2).sum(axis=1).mean()
            ratios += [value / cert.empirical_loss] if stands else []
            figures = upward(value / cert.empirical_loss), number(later / value, 2)
            row(name, cert.to_dict()["order"], stands or "-", *figures, codes(cert))
        print(f"\n{len(ratios)} stand, at a median of {upward(np.median(ratios))} times the measured error")


def fixed():
    header("record (order)", "test error", "÷ PEM", *BOUNDS, "variance", "R-hat", "div.", "s", "warnings")
    for name, (order, pem, _, _) in OTHERS.items():
        cert, error, seconds = fitted(name, order=order)
        summary = cert.to_dict()
        bounds = [upward(each.value) + (" (vacuous)" if each.vacuous else "") for each in cert.bounds.values()]
        health = upward(summary["sampler"]["r_hat"], 4), summary["sampler"]["divergences"], f"{seconds:.0f}"
        row(
            f"{name} ({order})",
            number(error, 4),
            f"{error / pem:.2f}",
            *bounds,
            number(summary["output_variance"]),
            *health,
            codes(cert),
        )


def auto():
    header("record", "chosen", "delay", "test error", "÷ best seen", "÷ ARX by BIC", "kl", "warnings")
    for name, (_, _, arx, best) in OTHERS.items():
        cert, error, _ = fitted(name, order="auto")
        summary = cert.to_dict()
        model = f"{summary['family']} {summary['order']}", summary["settings"]["delay"]
        row(
            name,
            *model,
            number(error, 4),
            f"{error / best:.2f}",
            f"{error / arx:.2f}",
            upward(cert.bounds["kl"].value),
            codes(cert),
        )


def guides():
    plant = paclti.running_example()
    print("\nrunning example", paclti.compare(*plant.simulate(1000), order=2, generator=plant), sep="\n", flush=True)
    for name in ("hair_dryer", "cd_player_arm"):
        print(f"\n{name}", paclti.compare(*record(name), order=OTHERS[name][0]), sep="\n", flush=True)


if __name__ == "__main__":
    run(standing, fixed, auto, guides)
