"""Reading files beside pandas, and the cost of many experiments.

python benchmarks/reading.py [files] [experiments]
"""

import tempfile
import timeit
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from common import header, row, run
from processes import LIGHT

import paclti


def best_of_three(call):
    return min(timeit.repeat(call, number=1, repeat=3))


def files():
    header("two columns of a CSV file", "paclti, s", "pandas, s")
    with tempfile.TemporaryDirectory() as folder:
        for rows, columns, is_timed in ((2000, 2000, False), (1_000_000, 3, False), (1_000_000, 3, True)):
            path = Path(folder) / "data.csv"
            frame = pd.DataFrame(np.random.default_rng(0).normal(size=(rows, columns)).round(4)).add_prefix("c")
            frame.set_axis(pd.date_range("2025", periods=rows, freq="s", name="t")).to_csv(path, index=is_timed)
            times = ["t"] * is_timed
            ours = partial(paclti.read_data, path, outputs="c1", inputs="c2", time=times or None)
            theirs = partial(pd.read_csv, path, usecols=[*times, "c1", "c2"], parse_dates=times)
            name = f"{rows:,} rows of {columns:,} columns" + ", with dates" * is_timed
            row(name, *(f"{best_of_three(each):.2f}" for each in (ours, theirs)))


def experiments():
    header("experiments of 150 rows", "seconds to certify")
    for count in (200, 2000):
        records = list(np.random.default_rng(0).normal(size=(count, 150)))
        row(f"{count:,}", f"{best_of_three(lambda records=records: paclti.certify(records, order=2, **LIGHT)):.1f}")


if __name__ == "__main__":
    run(files, experiments)
