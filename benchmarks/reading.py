"""Reading files beside pandas, and the cost of many experiments.

python benchmarks/reading.py [files] [experiments]
"""

import tempfile
import timeit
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
        for rows, columns in ((2000, 2000), (1_000_000, 3)):
            path = Path(folder) / "data.csv"
            pd.DataFrame(np.random.default_rng(0).normal(size=(rows, columns)).round(4)).add_prefix("c").to_csv(
                path, index=False
            )
            ours = best_of_three(lambda path=path: paclti.read_data(path, outputs="c1", inputs="c2"))
            theirs = best_of_three(lambda path=path: pd.read_csv(path, usecols=["c1", "c2"]))
            row(f"{rows:,} rows of {columns:,} columns", f"{ours:.2f}", f"{theirs:.2f}")


def experiments():
    header("experiments of 150 rows", "seconds to certify")
    for count in (200, 2000):
        records = list(np.random.default_rng(0).normal(size=(count, 150)))
        row(f"{count:,}", f"{best_of_three(lambda records=records: paclti.certify(records, order=2, **LIGHT)):.1f}")


if __name__ == "__main__":
    run(files, experiments)
