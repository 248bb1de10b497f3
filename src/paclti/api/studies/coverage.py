"""Coverage: simulate, certify and compare with the truth, many times over."""

import functools
import json
import math
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.stats import binomtest

from paclti.api.certificate import Certificate
from paclti.api.entrance import certify
from paclti.api.model import Model
from paclti.api.problems import problem_of
from paclti.api.studies.parallel import as_finished
from paclti.certificate.assessment import STORED_KINDS
from paclti.common import values
from paclti.common.errors import InputError, PacltiError
from paclti.common.kinds import Json, Keywords
from paclti.common.names import BOUNDS, EVIDENCE
from paclti.common.output import FilePath, check_writable, write_text
from paclti.common.progress import Progress
from paclti.common.rounding import number, percent
from paclti.linear.evidence_kinds import KINDS
from paclti.linear.forecast import errors_ahead
from paclti.linear.generator import Generator, process_of
from paclti.linear.lti import response_difference
from paclti.linear.predictor import error_filter, mean_square, predictor_response
from paclti.linear.stated_files import loaded, settings_of
from paclti.matrices.stored import stored_systems
from paclti.views import text

_MOST_DRAWS = 400  # their mean true loss is then known to a twentieth of their spread
_LIGHT_SAMPLING = {"chains": 2, "draws": 200}


class Outcome(NamedTuple):
    promised: float
    true: float


def posterior_true_loss(
    certificate: Certificate, generator: Generator, steps: int = 1, weights: np.ndarray | None = None
) -> float:
    """E_ρ L, including the bias from an intercept, or from offsets that are not the true means."""
    summary = certificate._summary
    if summary.true_loss is not None and steps == 1 and weights is None:
        return summary.true_loss
    systems = stored_systems(certificate._own, "posterior").some(_MOST_DRAWS)
    draws = systems.flat
    weights = summary.weights if weights is None else weights
    errors = weights @ errors_ahead(error_filter(predictor_response(draws, summary.delays)), steps).head
    bias = errors.sum(axis=1) @ (generator.mean - summary.channel_offsets) + systems.ahead(steps).bias @ weights.T
    source = process_of(generator).response.head
    batches = np.array_split(errors, 1 + len(errors) * len(source) // 2**16)
    noise = sum(len(batch) * mean_square(batch, source) for batch in batches if len(batch)) / len(errors)
    return float(noise + np.sum(bias**2, axis=1).mean())


def outcomes(certificate: Certificate, generator: Generator) -> dict[str, Outcome]:
    """For every claim that the certificate makes."""
    truth = posterior_true_loss(certificate, generator)
    weights = certificate._summary.weights
    found = {name: Outcome(bound.value, truth) for name, bound in certificate.bounds.items()}
    for steps, bound in certificate.horizons.items():
        found[f"{steps} steps ahead"] = Outcome(bound.value, posterior_true_loss(certificate, generator, steps))
    for kind in (*STORED_KINDS, "average"):
        model = certificate.model(kind)
        found[f"{kind} model"] = Outcome(model.loss_bound, generator.true_loss(model, weights))
        if math.isfinite(model.distance_bound):
            found[f"{kind} distance"] = Outcome(model.distance_bound, _distance(model, generator, weights))
    return found


def _distance(model: Model, generator: Generator, weights: np.ndarray) -> float:
    best = generator.true_predictor()
    difference = response_difference(model._response.head, predictor_response(best.system, best.delays).head)
    return float(np.linalg.norm(weights @ difference))


class Repeat(NamedTuple):
    number: int
    claims: dict[str, Outcome]
    reliable: bool
    warnings: list[str]

    def to_line(self) -> str:
        return json.dumps(
            {"index": self.number, "claims": self.claims, "reliable": self.reliable, "warnings": self.warnings}
        )

    @classmethod
    def from_line(cls, line: str) -> "Repeat":
        stored = json.loads(line)
        claims = {name: Outcome(*pair) for name, pair in stored["claims"].items()}
        return cls(stored["index"], claims, stored["reliable"], stored["warnings"])


@contextmanager
def journal(path: FilePath | None, arguments: Json) -> Iterator[tuple[list[Repeat], Callable[[Repeat], None]]]:
    """The repeats done so far, and a function that records one more."""
    done: list[Repeat] = []
    if path is None:
        yield done, done.append
        return
    check_writable(path)
    header = json.dumps(
        arguments, default=lambda value: getattr(value, "__qualname__", None) or np.asarray(value).tolist()
    )
    # A line counts only once its end is written, so one cut short by an interruption is dropped.
    saved = Path(path).read_text(encoding="utf-8", errors="replace") if Path(path).exists() else ""
    lines = (saved or header + "\n").split("\n")[:-1]
    try:
        if lines[:1] != [header]:
            raise ValueError
        done += map(Repeat.from_line, lines[1:])
    except (ValueError, KeyError, TypeError, AttributeError):
        raise InputError(
            f"{path} is not a checkpoint of this same experiment. Name another file, or delete it."
        ) from None
    write_text(path, "\n".join([*lines, ""]))
    with Path(path).open("a", encoding="utf-8") as file:

        def keep(repeat: Repeat) -> None:
            done.append(repeat)
            print(repeat.to_line(), file=file, flush=True)

        yield done, keep


@dataclass(frozen=True, repr=False)
class Coverage:
    """How often each bound failed. Print it for a table.

    Attributes
    ----------
    bounds
        For each bound: the `failures`, their `rate` and its exact 95% binomial `interval`, the `silent_failures` (the
        verdict did not advise against the bound), and the `slack`: the median of bound / truth.
    models
        The same for each single model's bound, for that on its distance from θ_true, and for each horizon.
    warnings
        In how many repeats each code appeared.

    Examples
    --------
    >>> rate = paclti.coverage("plant.toml", rows=500).bounds["kl"]["rate"]  # doctest: +SKIP
    """

    rows: int
    repeats: int
    evidence: str
    confidence: float
    bounds: dict[str, Json]
    models: dict[str, Json]
    warnings: dict[str, int]

    def to_dict(self) -> Json:
        """What `--json` prints."""
        return {"format": 1, **asdict(self)}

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
            note = "fails too often" if low > 1 - self.confidence else ""
            rows.append([name, *figures, number(found["slack"]), note])
        heading = (
            f"{self.repeats} repeats of {self.rows:,} rows, on {self.evidence} evidence. Each bound may fail in "
            f"{percent(1 - self.confidence)} of them."
        )
        warned = ", ".join(f"{code} {count}" for code, count in self.warnings.items()) or "none"
        return "\n\n".join([text.wrapped(heading), text.table(rows), text.wrapped(f"Repeats with a warning: {warned}")])


def coverage(
    generator: object,
    *,
    rows: int,
    repeats: int = 100,
    evidence: str = "known",
    checkpoint: FilePath | None = None,
    **settings: object,
) -> Coverage:
    """Certify `repeats` simulated records of `rows` rows each, and count how often each bound fails.

    Parameters
    ----------
    generator
        A `Generator` or the path of its file.
    evidence
        "known", "assumed" (with the generator's own limits) or "estimated".
    checkpoint
        A file to which each repeat is added as it ends. A later call with the same arguments goes on from there.
    settings
        As in `certify`, except that `order` is the generator's by default and the sampling is lighter (2 chains of
        200 draws). The repeats run on the `executor`.

    Returns
    -------
    Coverage
        For each bound, its failures and its ratio to the true error. Print it for a table.

    Examples
    --------
    >>> found = paclti.coverage(paclti.running_example(), rows=200, repeats=2, order=2, family="arx")
    """
    source = loaded("generator", generator)
    if source is None or "limits" in settings:
        raise InputError(
            "coverage needs a generator, and takes no limits: use evidence='assumed' for the generator's own."
        )
    rows = values.whole("rows", rows, 1)
    repeats = values.whole("repeats", repeats, 1)
    values.choice("evidence", evidence, EVIDENCE)
    settings = {"order": len(source.A), **_LIGHT_SAMPLING, **settings}
    checked = settings_of(settings)
    settings = {name: getattr(checked, name) for name in sorted(settings) if name not in ("executor", "progress")}
    identity = {
        "format": 1,
        "generator": source.to_dict(),
        "rows": rows,
        "evidence": evidence,
        "settings": dict(settings),
    }
    settings |= KINDS[evidence].keywords_for(source)
    y, x = source.simulate(rows)
    problem_of(y, x, settings)  # refuses bad settings once, before any repeat

    work = functools.partial(_repeat, source, rows, settings, checked.seed)
    failures = []
    with journal(checkpoint, identity) as (done, keep), Progress(checked.progress).stage("Repeating", repeats) as tick:
        missing = sorted(set(range(repeats)) - {repeat.number for repeat in done})
        tick(repeats - len(missing))
        for index, outcome in as_finished(work, missing, checked.executor):
            if isinstance(outcome, Exception):
                failures.append(f"repeat {index + 1}: {outcome!r}")
            else:
                keep(outcome)
            tick(1)
    if failures:
        kept = "A checkpoint would keep the others."
        if checkpoint:
            kept = f"The others are kept in {checkpoint}: run again to go on."
        raise PacltiError(f"{len(failures)} of {repeats} repeats did not finish ({failures[0]}). {kept}")
    return _tally([repeat for repeat in done if repeat.number < repeats], rows, evidence, checked.confidence)


def _repeat(generator: Generator, rows: int, settings: Keywords, seed: int, index: int) -> Repeat:
    rng = np.random.default_rng([seed, index])
    y, x = generator.simulate(rows, rng)
    own: Keywords = settings | {"seed": int(rng.integers(2**31)), "progress": False}
    certificate = certify(y, x, **own)
    codes = sorted({notice.code for notice in certificate.warnings})
    return Repeat(index, outcomes(certificate, generator), certificate.reliable, codes)


def _tally(done: list[Repeat], rows: int, evidence: str, confidence: float) -> Coverage:
    found = {}
    for name in dict.fromkeys(name for repeat in done for name in repeat.claims):
        # A repeat that makes no claim promises infinity, and so cannot fail.
        promised, true = np.array([repeat.claims.get(name, Outcome(math.inf, 1)) for repeat in done]).T
        failed = true > promised
        slack = float(np.median(promised / true.clip(1e-300)))
        found[name] = {
            "failures": int(failed.sum()),
            "rate": float(failed.mean()),
            "interval": [float(end) for end in binomtest(int(failed.sum()), len(done)).proportion_ci()],
            "silent_failures": int(np.sum(failed & [repeat.reliable for repeat in done])),
            "slack": slack if math.isfinite(slack) else None,
        }
    warned = Counter(code for repeat in done for code in repeat.warnings)
    bounds = {name: found.pop(name) for name in BOUNDS if name in found}
    return Coverage(rows, len(done), evidence, confidence, bounds, found, dict(sorted(warned.items())))
