"""A model in service: its bands on real records, the monitor's false alarms, and the nightly job's cost.

python benchmarks/service.py [bands] [false_alarms] [one_row] [nightly]
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from common import field_windows, header, row, run
from processes import LIGHT, gaussian, second_order

import paclti

LEVEL = 0.9


def interval_score(y, lower, upper):
    return np.mean(upper - lower + 2 / (1 - LEVEL) * ((lower - y).clip(0) + (y - upper).clip(0)))


def bands():
    """The peer's half-width is the 90% quantile of the last 300 errors that were known."""
    found = {1: [], 24: []}
    for _, y, x, cut in field_windows():
        y, x = y[:, 0], x if x.size else None
        cert = paclti.certify(y[:cut], None if x is None else x[:cut], family="arx", progress=False)
        for steps, own in found.items():
            mean, lower, upper = cert.predict_interval(y, x, steps=steps, level=LEVEL)
            half = pd.Series(np.abs(y - mean)).rolling(300).quantile(LEVEL).shift(steps).to_numpy()
            ours, theirs = (
                interval_score(y[cut:], low[cut:], high[cut:])
                for low, high in ((lower, upper), (mean - half, mean + half))
            )
            own.append(
                (np.mean(((lower <= y) & (y <= upper))[cut:]), np.mean((np.abs(y - mean) <= half)[cut:]), ours / theirs)
            )
    header(
        "steps ahead",
        "coverage, least to most",
        "88% to 92%",
        "at least 85%",
        "the peer's least",
        "interval score ÷ peer's, median",
    )
    for steps, own in found.items():
        covered, peers, ratios = np.transpose(own)
        counts = (f"{np.sum(each)} of {len(covered)}" for each in (np.abs(covered - LEVEL) <= 0.02, covered >= 0.85))
        row(
            steps,
            f"{covered.min():.1%} to {covered.max():.1%}",
            *counts,
            f"{peers.min():.1%}",
            f"{np.median(ratios):.3f}",
        )


def false_alarms(runs=40, rows=5000):
    """The stated rate allows an alarm in 5% of such runs."""

    def record(rng, rows, step, lost):
        x = gaussian(rng, rows)
        y = second_order(x, gaussian(rng, rows))
        y = step * np.round(y / step) if step else y
        return np.where(rng.random(rows) < lost, np.nan, y), x

    header("readings", f"false alarms in {runs} runs of {rows:,} rows")
    for name, step, lost in (("clean", 0, 0), ("2% missing", 0, 0.02), ("rounded to the signal's own sd", 2.5, 0)):
        alarms = 0
        for rng in map(np.random.default_rng, range(runs)):
            cert = paclti.certify(*record(rng, 2000, step, 0), order=6, horizons=[10], **LIGHT)
            alarms += cert.monitor().run(*record(rng, rows, step, lost)).alarm is not None
        row(name, alarms)


def one_row(rows=20_000):
    y, x = paclti.running_example().simulate(2000 + rows)
    watch = paclti.certify(y[:2000], x[:2000], order=4, family="arx").monitor()
    started = time.perf_counter()
    for each in zip(y[2000:], x[2000:], strict=True):
        watch.update(*each)
    print(f"\nA watched row takes {(time.perf_counter() - started) / rows * 1e6:.0f} microseconds.")


def nightly(days=365):
    def seconds(*arguments):
        started = time.perf_counter()
        subprocess.run([sys.executable, *arguments], cwd=folder, check=True, capture_output=True)
        return time.perf_counter() - started

    rng, rows = np.random.default_rng(0), 2400 + 24 * (days + 10)
    x = gaussian(rng, rows)
    log = pd.DataFrame(
        {"u": x, "y": second_order(x, gaussian(rng, rows))},
        pd.date_range("2025-01-01", periods=rows, freq="h", name="t"),
    )
    watch = "-m", "paclti", "watch", "run.nc", "new.csv", "--state", "site.json"
    header("after", "watch, s", "import pandas, s", "state, KiB")
    with tempfile.TemporaryDirectory() as name:
        folder, seen = Path(name), 2400
        log[:seen].to_csv(folder / "log.csv")
        seconds(
            "-m",
            "paclti",
            "certify",
            "log.csv",
            "--outputs=y",
            "--inputs=u",
            "--time=t",
            "--family=arx",
            "--out=run.nc",
        )
        for label, skipped in (("5 days", 5), ("a year", days - 10)):
            times = []
            for count in (24 * skipped, *[24] * 5):
                log[seen : seen + count].to_csv(folder / "new.csv")
                seen += count
                times.append((seconds(*watch), seconds("-c", "import pandas")))
            row(
                label,
                *(f"{each:.2f}" for each in np.median(times[1:], axis=0)),
                (folder / "site.json").stat().st_size // 1024,
            )


if __name__ == "__main__":
    run(bands, false_alarms, one_row, nightly)
