"""Coverage: simulate, certify and compare with the truth, many times over."""

import functools
import json
import math
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from paclti.errors import InputError, PacltiError
from paclti.options import values
from paclti.output import FilePath, check_writable, write_text
from paclti.progress import Progress
from paclti.settings import BOUNDS, Settings, loaded
from paclti.systems.generator import Generator
from paclti.views import text, wording
from paclti.workflow.entrance import certify, problem_of
from paclti.workflow.parallel import as_finished

Repeat = dict[str, Any]
_LIGHT_SAMPLING = {"chains": 2, "draws": 200}


@dataclass(frozen=True, repr=False)
class Coverage:
    """How often each bound failed. Print it for a table.

    Attributes:
        bounds: for "renyi", "weighted" and "kl": the `failures`, their `rate` and its exact 95%
            binomial `interval`, the `silent_failures` (the verdict did not advise against the
            bound), and the `slack`: the median of bound / truth.
        models: the same for each single model's bound, and for that on its distance from θ_true.
        warnings: in how many repeats each code appeared.
    """

    rows: int
    repeats: int
    evidence: str
    confidence: float
    bounds: dict[str, dict[str, Any]]
    models: dict[str, dict[str, Any]]
    warnings: dict[str, int]

    def to_dict(self) -> dict[str, Any]:
        """What `--json` prints."""
        return {"format": 1, **json.loads(json.dumps(vars(self)))}

    def __repr__(self) -> str:
        rows = [["bound", "failures", "rate", "95% interval", "silent", "bound / truth", ""]]
        for name, found in (self.bounds | self.models).items():
            low, high = found["interval"]
            figures = [
                str(found["failures"]),
                f"{found['rate']:.1%}",
                f"{low:.1%} to {high:.1%}",
                str(found["silent_failures"]),
            ]
            rows.append(
                [name, *figures, wording.number(found["slack"]), "fails too often" * (low > 1 - self.confidence)]
            )
        heading = (
            f"{self.repeats} repeats of {self.rows:,} rows, on {self.evidence} evidence. Each bound may fail in "
            f"{wording.percent(1 - self.confidence)} of them."
        )
        warned = ", ".join(f"{code} {count}" for code, count in self.warnings.items()) or "none"
        return "\n\n".join([text.wrapped(heading), text.table(rows), text.wrapped(f"Repeats with a warning: {warned}")])


def coverage(
    generator: Any,
    *,
    rows: int,
    repeats: int = 100,
    evidence: str = "known",
    checkpoint: FilePath | None = None,
    **settings: Any,
) -> Coverage:
    """Certify `repeats` simulated records of `rows` rows each, and count how often each bound fails.

    Args:
        generator: a `Generator` or the path of its file.
        evidence: "known", "assumed" (with the generator's own limits) or "estimated".
        checkpoint: a file to which each repeat is added as it ends. A later call with the same
            arguments goes on from there.
        settings: as in `certify`, except that `order` is the generator's by default and the
            sampling is lighter (2 chains of 200 draws). The repeats run on the `executor`.
    """
    source = loaded("generator", generator, Generator)
    if source is None or "limits" in settings:
        raise InputError(
            "coverage needs a generator, and takes no limits: use evidence='assumed' for the generator's own."
        )
    rows, repeats = values.whole("rows", rows, 1), values.whole("repeats", repeats, 1)
    values.choice("evidence", evidence, ("known", "assumed", "estimated"))
    settings = {"order": len(source.A), **_LIGHT_SAMPLING, **settings}
    checked = Settings.from_keywords(settings)
    settings = {name: getattr(checked, name) for name in sorted(settings) if name not in ("executor", "progress")}
    identity = {
        "format": 1,
        "generator": source.to_dict(),
        "rows": rows,
        "evidence": evidence,
        "settings": dict(settings),
    }
    settings |= {"known": {"generator": source}, "assumed": {"limits": source.limits()}, "estimated": {}}[evidence]
    y, x = source.simulate(rows)
    problem_of(y, x, settings)  # refuses bad settings once, before any repeat

    work, failures = functools.partial(_repeat, source, rows, settings, checked.seed), []
    with _journal(checkpoint, identity) as (done, keep), Progress(checked.progress).stage("Repeating", repeats) as tick:
        missing = [index for index in range(repeats) if index not in done]
        tick(repeats - len(missing))
        for index, outcome in as_finished(work, missing, checked.executor):
            if isinstance(outcome, Exception):
                failures.append(f"repeat {index + 1}: {outcome!r}")
            else:
                keep(outcome)
            tick(1)
    if failures:
        kept = (
            f"The others are kept in {checkpoint}: run again to go on."
            if checkpoint
            else "A checkpoint would keep the others."
        )
        raise PacltiError(f"{len(failures)} of {repeats} repeats did not finish ({failures[0]}). {kept}")
    return _tally([done[index] for index in range(repeats)], rows, evidence, checked.confidence)


def _repeat(generator: Generator, rows: int, settings: dict[str, Any], seed: int, index: int) -> Repeat:
    from paclti.workflow.truth import claims

    rng = np.random.default_rng([seed, index])
    certificate = certify(
        *generator.simulate(rows, rng), **settings | {"seed": int(rng.integers(2**31)), "progress": False}
    )
    codes = sorted({notice.code for notice in certificate.warnings})
    return {
        "index": index,
        "claims": claims(certificate, generator),
        "reliable": certificate.reliable,
        "warnings": codes,
    }


@contextmanager
def _journal(
    path: FilePath | None, identity: dict[str, Any]
) -> Iterator[tuple[dict[int, Repeat], Callable[[Repeat], None]]]:
    """The repeats done so far, and a function that records one more."""
    done: dict[int, Repeat] = {}
    if path is None:
        yield done, lambda repeat: done.update({repeat["index"]: repeat})
        return
    check_writable(path)
    header = json.dumps(
        identity, default=lambda value: getattr(value, "__qualname__", None) or np.asarray(value).tolist()
    )
    # A line counts only once its end is written, so one cut short by an interruption is dropped.
    saved = Path(path).read_text(encoding="utf-8", errors="replace") if Path(path).exists() else ""
    lines = (saved or header + "\n").split("\n")[:-1]
    try:
        if lines[:1] != [header]:
            raise ValueError
        done |= {repeat["index"]: repeat for repeat in map(json.loads, lines[1:])}
    except (ValueError, KeyError, TypeError):
        raise InputError(
            f"{path} is not a checkpoint of this same experiment. Name another file, or delete it."
        ) from None
    write_text(path, "\n".join([*lines, ""]))
    with Path(path).open("a", encoding="utf-8") as journal:

        def keep(repeat: Repeat) -> None:
            done[repeat["index"]] = repeat
            print(json.dumps(repeat), file=journal, flush=True)

        yield done, keep


def _tally(done: list[Repeat], rows: int, evidence: str, confidence: float) -> Coverage:
    from scipy.stats import binomtest

    found = {}
    for name in dict.fromkeys(name for repeat in done for name in repeat["claims"]):
        # A repeat that makes no claim promises infinity, and so cannot fail.
        promised, true = np.array([repeat["claims"].get(name, [math.inf, 1]) for repeat in done]).T
        failed, slack = true > promised, float(np.median(promised / true.clip(1e-300)))
        found[name] = {
            "failures": int(failed.sum()),
            "rate": float(failed.mean()),
            "interval": [float(end) for end in binomtest(int(failed.sum()), len(done)).proportion_ci()],
            "silent_failures": int(np.sum(failed & [repeat["reliable"] for repeat in done])),
            "slack": slack if math.isfinite(slack) else None,
        }
    warned = Counter(code for repeat in done for code in repeat["warnings"])
    bounds = {name: found.pop(name) for name in BOUNDS}
    return Coverage(rows, len(done), evidence, confidence, bounds, found, dict(sorted(warned.items())))
