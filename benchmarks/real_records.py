"""Later error and bounds on real records, beside plain least squares.

python benchmarks/real_records.py [standing] [autoarima] [state_space] [guides]

`autoarima` needs: pip install statsforecast
"""

import time

import numpy as np
from common import field_windows, header, laboratory_records, least_squares_error, record, row, run

import paclti
from paclti.common.rounding import number, share_down, upward

# The order and later error of a prediction-error fit of our state-space class.
PEM = {
    "hair_dryer": (4, 0.001493),
    "gas_furnace": (4, 0.2036),
    "robot_arm": (6, 5.83e-8),
    "cd_player_arm": (6, 0.002655),
    "cascaded_tanks": (2, 0.002242),
    "tclab": (2, 0.0646),
    "sunspots": (2, 433.9),
}


def fitted(y, x, cut, **settings):
    """The certificate of the first `cut` rows, its error on the others, and its seconds."""
    x = x if x.size else None
    started = time.perf_counter()
    cert = paclti.certify(y[:cut], None if x is None else x[:cut], progress=False, **settings)
    seconds = time.perf_counter() - started
    return cert, np.sum((y - cert.predict(y, x))[cut:] ** 2, axis=1).mean(), seconds


def long_run_statement(cert):
    """The name of the verdict's bound, if it stands for the long run."""
    return cert.bound if cert.reliable else None


def standing():
    """With the default call."""
    for records in (field_windows, laboratory_records):
        figures = "bound", "÷ measured", "later ÷ bound", "skill", "s"
        header("record", "model", "later ÷ least squares", "24 steps ahead", "stands", *figures)
        errors, slacks, times = [], [], []
        for name, y, x, cut in records():
            cert, later, seconds = fitted(y, x, cut)
            further = np.sum((y - cert.predict(y, x if x.size else None, steps=24))[cut:] ** 2, axis=1).mean()
            errors.append([later / least_squares_error(y, x, cut), further / least_squares_error(y, x, cut, 24)])
            stands, value, summary = long_run_statement(cert), cert.bounds[cert.bound].value, cert.to_dict()
            slacks += [value / cert.empirical_loss] if stands else []
            times.append(seconds)
            ratios = upward(value, 4), upward(value / cert.empirical_loss), number(later / value, 3)
            skill = share_down(cert.skill["last"].share) if cert.skill["last"].shown else "-"
            start = name, f"{summary['family']} {summary['order']}", *(f"{each:.2f}" for each in errors[-1])
            row(*start, stands or "-", *ratios, skill, f"{seconds:.1f}")
        means, worst = np.exp(np.log(errors).mean(axis=0)), np.max(errors, axis=0)
        print(
            f"\nLater error ÷ least squares at 1 and 24 steps: geometric mean {means.round(3)}, worst {worst.round(2)}."
        )
        print(f"{len(slacks)} stand, at a median of {upward(np.median(slacks))} times the measured error.")
        print(f"A certificate takes {np.median(times):.1f} s in the median, and {max(times):.1f} s at most.")


def autoarima():
    from statsforecast.models import AutoARIMA

    times = []
    for _, y, x, cut in field_windows():
        started = time.perf_counter()
        AutoARIMA().fit(y[1:cut, 0].astype(float), X=x[: cut - 1].astype(float) if x.size else None)
        times.append((time.perf_counter() - started, fitted(y, x, cut, order="auto", family="arx")[2]))
    header("seconds for a field window", "median", "most")
    for name, own in zip(("AutoARIMA's point fit", "our certificate"), np.transpose(times), strict=True):
        row(name, f"{np.median(own):.1f}", f"{max(own):.1f}")


def state_space():
    header("record (order)", "later error", "÷ PEM", "stands", "s", "warnings")
    for name, y, x, cut in laboratory_records():
        if name in PEM:
            order, pem = PEM[name]
            cert, later, seconds = fitted(y, x, cut, order=order)
            codes = ", ".join(notice.code for notice in cert.warnings) or "none"
            stands = long_run_statement(cert) or "-"
            row(f"{name} ({order})", number(later, 4), f"{later / pem:.2f}", stands, f"{seconds:.0f}", codes)


def guides():
    for name in ("hair_dryer", "cd_player_arm"):
        print(f"\n{name}", paclti.compare(*record(name), order=PEM[name][0]), sep="\n", flush=True)


if __name__ == "__main__":
    run(standing, autoarima, state_space, guides)
