"""Wall time, peak memory and effective draws a second, each in a fresh process, compilation included.

python benchmarks/speed.py [--cap SECONDS] [CASE ...]      (the Kalman peer needs: pip install dynamax)
"""

import argparse
import importlib.util
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from common import header, machine, record, row

import paclti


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


def dryer():
    return [part[:700].to_numpy() for part in record("hair_dryer")]


def example(rows):
    return paclti.running_example().simulate(rows)


def ours(data, order):
    started = time.perf_counter()
    health = paclti.certify(*data, order=order).to_dict()["sampler"]
    return {"seconds": time.perf_counter() - started, "ess": health["ess"], "note": f"R-hat {health['r_hat']:.3f}"}


def peer(name, data, order, noise_variance, cap):
    import peers

    return peers.run(getattr(peers, name), order, data[0][:, 0], data[1][:, 0], noise_variance, cap)


CASES = {
    "dryer": lambda cap: ours(dryer(), 4),
    "dryer-plain": lambda cap: peer("plain", dryer(), 4, 0.0015, cap),
    "dryer-kalman": lambda cap: peer("kalman", dryer(), 4, 0.0015, cap / 3),
    "1e4": lambda cap: ours(example(10**4), 2),
    "1e5": lambda cap: ours(example(10**5), 2),
    "1e5-plain": lambda cap: peer("plain", example(10**5), 2, 0.25, cap / 3),
    "1e6": lambda cap: ours(example(10**6), 2),
    "3x3": lambda cap: ours(three_by_three().simulate(5000), 6),
    "sunspots-4": lambda cap: ours(record("sunspots"), 4),
    "dryer-6": lambda cap: ours(record("hair_dryer"), 6),
}


def measure(command, **environment):
    """A child's output, seconds and peak memory in MiB."""
    started = time.perf_counter()
    child = subprocess.Popen([sys.executable, *map(str, command)], stdout=subprocess.PIPE, env=os.environ | environment)
    output, (_, status, usage) = child.stdout.read(), os.wait4(child.pid, 0)
    if status:
        raise SystemExit(f"{command} failed")
    return output, time.perf_counter() - started, usage.ru_maxrss / 1024


def command_line():
    header("command line", "seconds", "peak MiB")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "data.csv"
        for label, rows in (("first run", 2000), ("second run", 3000), ("file", 10**6), ("file", 10**7)):
            # In a child, because a later child's peak memory would start from this process's.
            generator = Path(__file__).parent.parent / "models" / "running_example.toml"
            measure(["-m", "paclti", "simulate", generator, "--rows", rows, "--out", path])
            flags = ["--outputs", "y1", "--inputs", "u1", "--order", 2, "--no-progress"]
            _, seconds, memory = measure(["-m", "paclti", "certify", path, *flags], PACLTI_CACHE=folder)
            row(f"{label}, {rows:,} rows", f"{seconds:.1f}", f"{memory:.0f}")


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("cases", nargs="*", default=[*CASES, "cli"])
    parser.add_argument("--cap", type=float, default=180)
    parser.add_argument("--child", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.child:
        return print(json.dumps(CASES[arguments.cases[0]](arguments.cap)))
    machine()
    header("case", "seconds", "peak MiB", "effective draws a second", "")
    for case in arguments.cases:
        if case == "cli":
            command_line()
        elif case.endswith("kalman") and not importlib.util.find_spec("dynamax"):
            row(case, "-", "-", "-", "dynamax is not installed")
        else:
            output, _, memory = measure([__file__, case, "--child", "--cap", arguments.cap])
            found = json.loads(output)
            rate = f"{found['ess'] / found['seconds']:.3g}" if found["ess"] else "none"
            row(case, f"{found['seconds']:.1f}", f"{memory:.0f}", rate, found.get("note", ""))


if __name__ == "__main__":
    main()
