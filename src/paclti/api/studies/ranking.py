"""`compare_models`: certificates of one record, ranked by how well each row was predicted from those before it."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import xarray as xr

from paclti.api.certificate import Certificate
from paclti.bounds.score import ScoreContest, planned_wager
from paclti.certificate.codec import to_json
from paclti.common import values
from paclti.common.errors import InputError
from paclti.common.kinds import Axes, Json
from paclti.common.rounding import downward, percent
from paclti.core.proper_scores import HEDGE, Differences, hedged_log_loss
from paclti.inference.diagnostics import error_of_mean
from paclti.views import html, text
from paclti.views.canvas import BLACK, BLUE, GREY, grid, label

_FEWEST_EFFECTIVE = 30  # draws behind a sum of scores. With fewer it errs low, and a lead over it may be that alone


@dataclass(frozen=True)
class Ranked:
    elpd: float  # the sum of the rows' scores; for a guide, less its KL
    difference: float  # by how much the best model's is higher
    standard_error: float  # of that difference
    rank: int  # 0 for the best, as in ArviZ
    beats: list[str]
    leads: dict[str, float]  # over each of those: the least that was to be expected, in nats a row
    elpd_standard_error: float
    effective_draws: float  # behind that sum; infinite if the scores are exact
    reliable: bool


@dataclass(frozen=True, repr=False)
class Ranking:
    """What `compare_models` returns. Print it for the table.

    Examples
    --------
    >>> best = next(iter(paclti.compare_models({"old": cert, "new": cert}).models))
    """

    models: dict[str, Ranked]  # the best first
    rows: int
    confidence: float

    def to_dict(self) -> Json:
        """{"models": {name: its figures}, "rows": how many were scored, "confidence": that of `beats`}."""
        return to_json(self)

    def plot(self, axes: Axes | None = None) -> Axes:
        """Each model's score less the best one's, with one and two standard errors of that difference."""
        panel = grid(axes, size=(6.4, 1.3 + 0.45 * len(self.models))).item()
        places = np.arange(len(self.models))
        behind, errors = np.transpose([(-each.difference, each.standard_error) for each in self.models.values()])
        panel.axvline(0, color=GREY, linestyle="--")
        panel.errorbar(behind, places, xerr=2 * errors, fmt="none", color=BLUE, linewidth=1)
        panel.errorbar(behind, places, xerr=errors, fmt="o", color=BLACK, ecolor=BLUE, elinewidth=3)
        panel.set_yticks(places, [label(name) for name in self.models])
        panel.set(xlabel="leave-future-out elpd, less the best model's", ylim=(len(places) - 0.5, -0.5))
        return panel

    def _table(self) -> list[list[str]]:
        rows = [["", "rank", "elpd", "difference", "standard error", "shown to beat"]]
        for name, each in self.models.items():
            figures = (f"{value:,.1f}" for value in (each.elpd, each.difference, each.standard_error))
            leads = ", ".join(f"{other} by {downward(lead, 2)}" for other, lead in each.leads.items())
            rows.append([name, str(each.rank), *figures, leads or "-"])
        return rows

    def _notes(self) -> list[str]:
        notes = [
            f"elpd sums the log density of each of {self.rows:,} rows under the posterior given the rows before it. "
            "The standard error is of the difference from the best model, and allows for dependence between rows. With "
            f"{percent(self.confidence)} confidence for all pairs at once, a model was to be expected to score higher "
            "on those rows than each that it is shown to beat, by at least so many nats a row. That is for its "
            f"forecast with {HEDGE:.0%} of the other's mixed in. A guide has seen the rows, and pays its KL for that."
        ]
        doubtful = ", ".join(name for name, each in self.models.items() if not each.reliable)
        if doubtful:
            notes.append(
                f"Nothing is shown against {doubtful}: the sampler has not converged, or its elpd rests on "
                f"under {_FEWEST_EFFECTIVE} effective draws. Raise draws."
            )
        return notes

    def __repr__(self) -> str:
        return "\n\n".join([text.table(self._table()), *map(text.wrapped, self._notes())])

    def _repr_html_(self) -> str:
        return html.framed(html.table(self._table()) + html.bullets(self._notes()))


def compare_models(certificates: Mapping[str, Certificate], *, confidence: float = 0.95) -> Ranking:
    """Rank models of one record by their leave-future-out scores. Nothing is fitted again.

    Parameters
    ----------
    certificates
        By name: from `certify`, `certify_numpyro` or `load`, all for the same outputs. Their inputs may differ.
    confidence
        With which all the leads that are shown hold at once.

    Returns
    -------
    Ranking
        A table and a plot, as ArviZ's `compare` gives, over the rows that all the certificates score.

    Examples
    --------
    >>> longer = paclti.certify(y, x, order=5, family="arx")
    >>> table = paclti.compare_models({"short": cert, "long": longer})
    """
    confidence = values.share("confidence", confidence, 0.95)
    scores = _aligned(certificates)
    is_scored = np.all([each["is_scored"].values for each in scores.values()], axis=0)
    is_earlier = ~np.any([each["is_scored"].values for each in scores.values()], axis=0)
    if is_scored.sum() < 10:
        raise InputError("These certificates score almost no row in common. Give them the same prior_fraction.")
    by_draw = _on_one_measure(scores)
    is_counted = ~np.any([np.isnan(each).any(axis=0) for each in by_draw.values()], axis=0)
    if (is_scored & is_counted).sum() < 10:
        raise InputError("These models' masks leave almost no row that all of them score. Give them the same mask.")
    later = {name: each[:, is_scored & is_counted] for name, each in by_draw.items()}
    earlier = {name: each[:, is_earlier & is_counted] for name, each in by_draw.items()}
    kl = {name: float(each.attrs.get("kl", 0.0)) for name, each in scores.items()}
    elpd = {name: float(each.mean(axis=0).sum()) - kl[name] for name, each in later.items()}
    # The scores are differences of ln Z, so their errors cancel but at the ends of each run of rows.
    is_end = is_scored != np.append(is_scored[1:], False)
    effective = {name: float(each["effective_draws"].values[is_end].min()) for name, each in scores.items()}
    reliable = {
        name: effective[name] >= _FEWEST_EFFECTIVE and each._summary.sampler.converged
        for name, each in zip(scores, certificates.values(), strict=True)
    }
    names = sorted(elpd, key=lambda name: -elpd[name])
    alpha = (1 - confidence) / (len(names) * (len(names) - 1))
    rows = later[names[0]].shape[1]

    def lead(name: str, other: str) -> float:
        def differences(own: Mapping[str, np.ndarray]) -> Differences:
            pairs = np.arange(max(len(own[name]), len(own[other])))
            return hedged_log_loss(*(own[each][pairs % len(own[each])] for each in (name, other)))

        if name == other or not (reliable[other] and earlier[name].size):
            return -math.inf
        wager = planned_wager(differences(earlier), rows, -math.log(alpha))
        return ScoreContest.of([[differences(later)]], wager, rows).gain(kl[name] + kl[other], alpha).gain

    def ranked(name: str) -> Ranked:
        own = later[name].mean(axis=0, keepdims=True)
        leads = {other: size for other in names if (size := lead(name, other)) > 0}
        return Ranked(
            elpd=elpd[name],
            difference=elpd[names[0]] - elpd[name],
            standard_error=rows * error_of_mean(later[names[0]].mean(axis=0) - own),
            rank=names.index(name),
            beats=list(leads),
            leads=leads,
            elpd_standard_error=rows * error_of_mean(own),
            effective_draws=effective[name],
            reliable=reliable[name],
        )

    return Ranking({name: ranked(name) for name in names}, rows, confidence)


def _on_one_measure(scores: Mapping[str, xr.Dataset]) -> dict[str, np.ndarray]:
    """Each model's scores (draw, row). Beside a model of counts, a continuous one gets its mass within a half."""
    counts = [name for name, each in scores.items() if each.attrs.get("is_whole")]
    found = {}
    for name, held in scores.items():
        variable = "draws_log_score" if "draws_log_score" in held else "log_score"
        if counts and (name not in counts or "log_mass" in held):
            variable = "log_mass"
            if variable not in held or np.isnan(held[variable].values).all():
                raise InputError(
                    f"{counts[0]!r} gives probabilities and {name!r} gives densities, which cannot be compared. For "
                    "that, sample it with this release, and let its distribution have a `cdf`."
                )
        found[name] = np.atleast_2d(held[variable].values)
    return found


def _aligned(certificates: Mapping[str, Certificate]) -> dict[str, xr.Dataset]:
    """Their `scores` groups, on the rows that all have."""
    if (
        not isinstance(certificates, Mapping)
        or len(certificates) < 2
        or not all(isinstance(each, Certificate) for each in certificates.values())
    ):
        raise InputError("compare_models takes two or more certificates by name, as in {'normal': a, 'student': b}.")
    for name, each in certificates.items():
        if "scores" not in each._own.groups:
            raise InputError(
                f"{name!r} has no leave-future-out scores. They need prior rows, a likelihood for each row, a prior "
                "for every parameter, and a fit by certify or certify_numpyro. Fit it again so."
            )
        if each._summary.guide and "draws_log_score" not in each._own.groups["scores"]:
            raise InputError(
                f"{name!r} is a guide, which an earlier release saved with the scores of NUTS. Fit it again."
            )
    groups = xr.align(*(each._own.groups["scores"] for each in certificates.values()), exclude=["some_draws"])
    for name, held in zip(certificates, groups, strict=True):
        if held.attrs["outputs_sha256"] != groups[0].attrs["outputs_sha256"]:
            raise InputError(
                f"{name!r} and {next(iter(certificates))!r} are certificates of different data, so their scores cannot "
                "be compared. Fit all models to the same outputs, in the same units."
            )
    return dict(zip(map(str, certificates), groups, strict=True))
