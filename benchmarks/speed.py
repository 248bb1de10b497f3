"""Wall time, peak memory and effective draws a second, each in a fresh process, imports and compilation included.

python benchmarks/speed.py [--repeats N] [--cap SECONDS] [CASE ...]      (the Kalman peer needs: pip install dynamax)
"""

import argparse
import importlib.util
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from common import MODELS, RECORDS, header, machine, record, row

import paclti

ENOUGH_SECONDS = 120  # a case that has taken this long is not repeated


def three_by_three():
    rng = np.random.default_rng(0)
    A = np.zeros((6, 6))
    for block, (radius, angle) in enumerate([(0.9, 0.3), (0.8, 1.0), (0.7, 2.0)]):
        turn = [[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]]
        A[2 * block : 2 * block + 2, 2 * block : 2 * block + 2] = radius * np.array(turn)
    C = rng.normal(size=(3, 6))
    return paclti.Generator(
        A=A,
        B=rng.normal(size=(6, 3)),
        K=0.3 * A @ np.linalg.pinv(C),
        C=C,
        noise_cov=0.25 * np.eye(3),
        input_cov=np.eye(3),
    )


def random_plant(inputs, outputs, states):
    rng = np.random.default_rng(0)
    A, C = 0.85 * np.linalg.qr(rng.normal(size=(states, states)))[0], rng.normal(size=(outputs, states))
    noises = {"noise_cov": 0.25 * np.eye(outputs), "input_cov": np.eye(inputs)}
    return paclti.Generator(A=A, B=rng.normal(size=(states, inputs)), K=0.3 * A @ np.linalg.pinv(C), C=C, **noises)


def dryer():
    return [part[:700].to_numpy() for part in record("hair_dryer")]


def example(rows):
    return paclti.running_example().simulate(rows)


def with_gaps(share, rows=10_000):
    y, x = paclti.Generator.from_toml(MODELS / "mimo.toml").simulate(rows)
    return np.where(np.random.default_rng(0).random((len(y), 1)) < share, np.nan, y), x


def ours(data, order, seed, again=False, test=None, **settings):
    if again:
        paclti.certify(*(part[100:] for part in data), order=order)
    started = time.perf_counter()
    cert = paclti.certify(*data, order=order, seed=seed, **settings)
    seconds = time.perf_counter() - started
    with tempfile.TemporaryDirectory() as folder:
        cert.save(path := Path(folder) / "run.nc")
        found = paclti.load(path).to_dict()["sampler"] | {"seconds": seconds, "saved": path.stat().st_size / 2**20}
    return found | {"later": test(cert)} if test else found


def with_later_error(data, order, seed):
    """Fitted to the first 70% of the rows."""
    (y, x), cut = data, int(0.7 * len(data[0]))
    return ours(
        (y[:cut], x[:cut]), order, seed, test=lambda cert: ((y - cert.predict(y, x))[cut:] ** 2).sum(axis=1).mean()
    )


def guides(data, order, seed):
    started = time.perf_counter()
    found = paclti.compare(*data, order=order, seed=seed)
    return found["nuts"].to_dict()["sampler"] | {"seconds": time.perf_counter() - started}


def sarimax(data, order):
    """One point fit by maximum likelihood, with as many lags of the input. It makes no draws."""
    started = time.perf_counter()
    from statsmodels.tsa.statespace.sarimax import SARIMAX

    y, x = (part[:, 0] - part.mean() for part in data)
    lagged = np.column_stack([np.r_[np.zeros(lag), x[:-lag]] for lag in range(1, order + 1)])
    SARIMAX(y, lagged, order=(order, 0, order)).fit(disp=False, maxiter=500)
    return {"seconds": time.perf_counter() - started, "ess": 0, "r_hat": np.nan}


def peer(name, data, order, noise_variance, seed, cap):
    started = time.perf_counter()
    import peers

    found = peers.run(getattr(peers, name), order, data[0][:, 0], data[1][:, 0], noise_variance, seed, started + cap)
    return found | {"seconds": time.perf_counter() - started}


CASES = {
    "dryer": lambda seed, cap: ours(dryer(), 4, seed),
    "dryer-again": lambda seed, cap: ours(dryer(), 4, seed, again=True),
    "dryer-plain": lambda seed, cap: peer("plain", dryer(), 4, 0.0015, seed, cap),
    "dryer-kalman": lambda seed, cap: peer("kalman", dryer(), 4, 0.0015, seed, cap / 4),
    "dryer-sarimax": lambda seed, cap: sarimax(dryer(), 4),
    "dryer-horizons": lambda seed, cap: ours(dryer(), 4, seed, horizons=[5, 30]),
    "dryer-guides": lambda seed, cap: guides(dryer(), 4, seed),
    **{f"dryer-{order}": lambda seed, cap, order=order: ours(dryer(), order, seed) for order in (10, 20, 30)},
    "silverbox-10": lambda seed, cap: ours(record("silverbox"), 10, seed),
    "silverbox-20": lambda seed, cap: with_later_error(record("silverbox"), 20, seed),
    "emps-4": lambda seed, cap: with_later_error(record("emps"), 4, seed),
    **{f"mirror-{order}": lambda seed, cap, order=order: ours(record("mirror"), order, seed) for order in (6, 12)},
    "mirror-28": lambda seed, cap: with_later_error(record("mirror"), 28, seed),
    "3x6-auto": lambda seed, cap: ours(random_plant(3, 6, 6).simulate(900), "auto", seed),
    "8x8": lambda seed, cap: ours(random_plant(8, 8, 8).simulate(5000), 8, seed),
    "mirror-arx-30": lambda seed, cap: ours(record("mirror"), 30, seed, family="arx"),
    "8x8-arx": lambda seed, cap: ours(random_plant(8, 8, 8).simulate(5000), 7, seed, family="arx", difference=1),
    "9x1-arx": lambda seed, cap: ours(random_plant(9, 1, 4).simulate(8000), 100, seed, family="arx", difference=1),
    "1x4-arx": lambda seed, cap: ours(random_plant(1, 4, 4).simulate(8000), 50, seed, family="arx", difference=1),
    "1e4": lambda seed, cap: ours(example(10**4), 2, seed),
    "1e5": lambda seed, cap: ours(example(10**5), 2, seed),
    "1e6": lambda seed, cap: ours(example(10**6), 2, seed),
    "1e5-plain": lambda seed, cap: peer("plain", example(10**5), 2, 0.25, seed, cap / 2),
    "2x2-auto": lambda seed, cap: ours(with_gaps(0), "auto", seed),
    "2x2-gaps": lambda seed, cap: ours(with_gaps(0.02), "auto", seed),
    "2x2-1e5": lambda seed, cap: ours(with_gaps(0, 10**5), "auto", seed),
    "2x2-1e5-gaps": lambda seed, cap: ours(with_gaps(0.02, 10**5), "auto", seed),
    "3x3": lambda seed, cap: ours(three_by_three().simulate(5000), 6, seed),
}


def measure(command, **environment):
    """A child's output, and its seconds and peak memory in MiB. It keeps no programs unless it is told where."""
    inherited = {name: value for name, value in os.environ.items() if name != "JAX_COMPILATION_CACHE_DIR"}
    started = time.perf_counter()
    child = subprocess.Popen(
        [sys.executable, *map(str, command)],
        stdout=subprocess.PIPE,
        env=inherited | {"PACLTI_CACHE": "off"} | environment,
    )
    output, (_, status, usage) = child.stdout.read(), os.wait4(child.pid, 0)
    if status:
        raise SystemExit(f"{command} failed")
    return output, {"seconds": time.perf_counter() - started, "memory": usage.ru_maxrss / 1024}


def medians(runs):
    return {
        name: float(np.median([run[name] for run in runs])) for name in ("seconds", "memory", "rate") if name in runs[0]
    }


def library_case(case, cap, repeats):
    runs, spent = [], 0
    while len(runs) < repeats and spent < ENOUGH_SECONDS:
        output, usage = measure([__file__, case, "--child", len(runs), "--cap", cap])
        run, spent = usage | json.loads(output), spent + usage["seconds"]
        # A capped peer is projected at its pace so far, and is granted that all its draws would be independent.
        run["seconds"] /= run.get("share_done", 1)
        runs.append(run | {"rate": run["ess"] / run["seconds"]})
    found, capped = medians(runs), [run for run in runs if "share_done" in run]
    if capped:
        share, seconds = capped[0]["share_done"], capped[0]["share_done"] * capped[0]["seconds"]
        note = f"projected: capped at {seconds:.0f} s, {share:.1%} done"
    else:
        note = f"R-hat {max(run['r_hat'] for run in runs):.3f}"
        if "saved" in runs[0]:
            converged = "converged" if all(run["converged"] for run in runs) else "NOT CONVERGED"
            note += f", {converged}, {runs[0]['rungs']} rungs, saved in {runs[0]['saved']:.0f} MiB"
        if "later" in runs[0]:
            note += f", later error {runs[0]['later']:.4g}"
    each = ", ".join(f"{run['seconds']:.1f} s and {run['rate']:.3g}" for run in runs)
    row(case, f"{found['seconds']:.1f}", f"{found['memory']:.0f}", f"{found['rate']:.3g}", note, each)


def command_line():
    """The running example at order 2. Each first run starts from an empty cache."""
    runs = {}
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "data.csv"
        pairs = [
            (label, rows, cache) for cache in range(5) for label, rows in (("first run", 2000), ("second run", 3000))
        ]
        for label, rows, cache in [*pairs, ("file of 1e6", 10**6, 0), ("file of 1e7", 10**7, 0)]:
            # In a child, because a later child's peak memory would start from this process's.
            measure(["-m", "paclti", "simulate", MODELS / "running_example.toml", "--rows", rows, "--out", path])
            command = ["-m", "paclti", "certify", path, "--outputs=y1", "--inputs=u1", "--order=2", "--no-progress"]
            runs.setdefault(label, []).append(measure(command, PACLTI_CACHE=f"{folder}/{cache}")[1])
    found = {label: medians(each) for label, each in runs.items()}
    for label, each in found.items():
        row(
            label,
            f"{each['seconds']:.1f}",
            f"{each['memory']:.0f}",
            "",
            "",
            ", ".join(f"{run['seconds']:.1f} s" for run in runs[label]),
        )


def script():
    """A whole script with one certificate of the hair dryer, beside one with a SARIMAX fit."""
    runs = {}
    with tempfile.TemporaryDirectory() as folder:
        for case in ["dryer", *["dryer", "dryer-sarimax"] * 5]:
            runs.setdefault(case, []).append(measure([__file__, case, "--child", 0], PACLTI_CACHE=folder)[1])
    ours, theirs = medians(runs["dryer"][1:]), medians(runs["dryer-sarimax"])
    note = f"{ours['seconds'] / theirs['seconds']:.2f} times SARIMAX's {theirs['seconds']:.1f} s"
    row("a script's second run", f"{ours['seconds']:.1f}", f"{ours['memory']:.0f}", "", note, "")


def shortest_call():
    """From the command line with an empty cache, beside `--family arx`, on records where ARX wins."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "data.csv"
        for name in ("field/dew_point", "field/transformer_load", "field/motor_vibration"):
            frame = pd.read_csv(RECORDS / f"{name}.csv")[:1500]
            frame.to_csv(path, index=False)
            inputs = [f"--inputs={','.join(frame.filter(like='u'))}"] * ("u1" in frame)
            command = ["-m", "paclti", "certify", path, "--outputs=y1", *inputs, "--no-progress"]
            auto, arx = (measure(command + more, PACLTI_CACHE=f"{folder}/{name}")[1] for more in ([], ["--family=arx"]))
            row(name, f"{auto['seconds']:.1f}", f"{auto['memory']:.0f}", "", f"ARX alone: {arx['seconds']:.1f} s", "")


def stopping():
    """Ctrl-C at several stages of long fits. With one chain, the main thread computes."""
    waits, fit = [], ["-m", "paclti", "certify", RECORDS / "mirror.csv", "--outputs=y1,y2,y3", "--inputs=u1,u2,u3"]
    for seconds, flags in (
        (5, ["--order=28"]),
        (20, ["--order=28"]),
        (30, ["--order=12"]),
        (30, ["--order=12", "--chains=1", "--draws=5000"]),
    ):
        with subprocess.Popen([sys.executable, *fit, *flags], stderr=subprocess.DEVNULL) as child:
            time.sleep(seconds)
            child.send_signal(signal.SIGINT)
            sent = time.perf_counter()
        waits.append(time.perf_counter() - sent)
        if child.returncode != 128 + signal.SIGINT:
            raise SystemExit(f"{flags} ended with status {child.returncode}, and not at Ctrl-C")
    row("stopping at Ctrl-C", f"{max(waits):.1f}", "", "", "the longest", ", ".join(f"{each:.1f} s" for each in waits))


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("cases", nargs="*", default=[*CASES, "cli", "script", "shortest", "stop"])
    parser.add_argument(
        "--cap", type=float, default=600, help="for dryer-plain; half for 1e5-plain, a quarter for Kalman"
    )
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--child", type=int, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.child is not None:
        return print(json.dumps(CASES[arguments.cases[0]](arguments.child, arguments.cap)))
    machine()
    header("case", "seconds", "peak MiB", "effective draws a second", "", "each run")
    for case in arguments.cases:
        if case == "cli":
            command_line()
        elif case == "script":
            script()
        elif case == "shortest":
            shortest_call()
        elif case == "stop":
            stopping()
        elif case.endswith("kalman") and not importlib.util.find_spec("dynamax"):
            row(case, "", "", "", "dynamax is not installed", "")
        else:
            library_case(case, arguments.cap, arguments.repeats)


if __name__ == "__main__":
    main()
