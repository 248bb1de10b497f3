"""The ordinary posterior of a user's model, sampled by us or by them, or approximated by their guide.

Unstable linear predictors have no useful bound, so π and ρ are then both kept to the stable ones. Draws of a density
that lie in a set are draws of that density kept to the set, so every formula holds for those that are left.
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import jax
import numpy as np

from paclti.common.assumptions import Assumption, Finding, advice, departure
from paclti.common.batches import is_shared
from paclti.common.errors import InputError
from paclti.common.kinds import UserData
from paclti.common.names import NUMPYRO
from paclti.common.progress import Progress
from paclti.core.evidence import Evidence, without_matrices
from paclti.core.losses import Losses
from paclti.core.predictors import Predictors
from paclti.core.problem import Problem
from paclti.data.segments import MOST_LINEAR_CHANNELS
from paclti.inference.diagnostics import Estimate, site_faults
from paclti.inference.divergence import Divergence, gibbs_divergence
from paclti.inference.guides import has_settled
from paclti.inference.ladder import Ladder, Rung, Sampling, log_prior_normaliser
from paclti.inference.mbar import Tilt
from paclti.inference.target import Draws, Values
from paclti.inference.traces import Groups, draws_group
from paclti.linear.evidence_kinds import evidence_of
from paclti.linear.filters import Framing, Systems
from paclti.linear.lti import StateSpace, spectral_radius
from paclti.own_model.causality import Probed, memory_of
from paclti.own_model.draws import ModelDraws, prepare_steps, why_no_step
from paclti.own_model.given_draws import FEWEST_DRAWS, adopted
from paclti.own_model.groups import base_prior, future_scores, model_groups, predictions
from paclti.own_model.guide import UsersGuide
from paclti.own_model.leaks import require_causal
from paclti.own_model.linearity import MOST_STATES, Form, Impulses, errs_alike, recorded_systems
from paclti.own_model.runner import Runner
from paclti.own_model.states import filter_facts, filter_findings, smoothed_paths
from paclti.own_model.target import OwnModelTarget
from paclti.posteriors.fit import Fit, ScoredRung, SiteLabels, ladder_fit
from paclti.posteriors.guided import Proposals, SampledModel, Training, guided_fit

_COMPARED_ROWS = 5000  # on which the model's recursion is held against the model
_CHECKED_DRAWS = 8  # on which causality and linearity are probed
_SLOWEST_DERIVED = 0.999  # unless max_pole is given: nobody chose a cap for matrices that the user never wrote
_LEAST_STABLE = 0.95  # of such a posterior. With less, its stable part would be another posterior than the user's
_ASTRAY = "The draws do not follow the model's posterior, so its divergence from the prior is unknown."


class _Linear(NamedTuple):
    """How the draws become systems."""

    form: Form
    cap: float  # on their poles


class OwnLadder(SampledModel):
    """From the model's posterior given the prior rows, at t = 0, through the ordinary one at t = 1, to t = 2."""

    def __init__(self, probed: Probed, problem: Problem, given: UserData, labels: SiteLabels | None) -> None:
        """`given` holds the user's own draws at t = 1, if there are any."""
        self.problem = problem
        self._probed = probed
        self._labels = labels
        self._progress = Progress(problem.settings.progress)
        with self._progress.stage("Compiling the model"):
            self.target = OwnModelTarget(probed, problem.record, problem.settings)
        self._rows = probed.model.prepared(max(problem.record.origin.dataset.segments, key=len)[:])
        self._runner = Runner(probed.model, len(self._rows))
        if probed.model.call.columns:
            prepare_steps(self._runner)
        self._impulses = Impulses(self._runner, self._rows)
        self._known_systems: dict[object, _Realised] = {}
        self._given: Rung | None = None
        self._follows = True
        if given is not None:
            self._given, self._follows = adopted(given, self.target, problem.rng(4))
        self._ladder = Ladder(self.target, Sampling.of(problem.settings), self._progress)

    @cached_property
    def _rungs(self) -> dict[float, Rung]:
        reported = self._ladder.span(1.0, self._given) if self._follows else self._given
        assert reported
        return dict(sorted((self._ladder.rungs | {1.0: reported}).items()))

    @property
    def likeliest(self) -> Values:
        rung = self._rungs[1.0]
        place = np.unravel_index(np.argmax(rung.statistics["lp"]), rung.positions.shape[:2])
        return {name: rung.draws.values[name][place] for name in self._probed.model.call.shapes}

    def prior_check(self) -> Groups:
        """The prior's groups, for which nothing beyond π is sampled."""
        record = self.problem.record
        if not self._probed.model.call.columns:
            raise InputError(
                "The model's likelihood is a bare factor, from which nothing can be drawn. Observe y row by row."
            )
        evidence = Evidence(record, self.problem.settings, self.problem.weights)
        values = self._ladder.rungs[0.0].draws.values
        base = base_prior(self._runner, self.target.early.longest.rows[0], self.problem.rng(10))
        learned = ModelDraws(self._runner, self._latent(values))
        self._why_no_step(learned.select(np.s_[:1, :_CHECKED_DRAWS]).flat)
        draws = {"prior": base, "learned_prior": learned}
        sources = {name: Losses(evidence, each, np.zeros(each.shape)) for name, each in draws.items() if each}
        groups = predictions(self.problem, self._runner, sources, record.learning_spans)
        if base:
            groups |= {"prior": draws_group(base.values), "base_prior_predictive": groups["prior_predictive"]}
        return groups | {"learned_prior": draws_group(values)}

    @cached_property
    def _stable_rungs(self) -> dict[float, Rung]:
        return {at: self._stable_part(rung, at) for at, rung in self._rungs.items()}

    @property
    def reported(self) -> Draws:
        return self._stable_rungs[1.0].draws

    @cached_property
    def plain_fit(self) -> Fit:
        call = self._probed.model.call
        if call.columns:
            few = self._latent(self._few)
            require_causal(self._runner, few, self._rows, call.start, call.start)
            memory = None if self._linear and not call.takes_gaps else memory_of(self._runner, few, self._rows)
            no_step = self._why_no_step(few)
            has_plain_noise = bool(self._linear) and _has_plain_noise(self._runner, few, self._rows)
            self._runner.model = replace(
                self._runner.model, call=replace(call, memory=memory, no_step=no_step, has_plain_noise=has_plain_noise)
            )
            if not self._linear:  # it refuses horizons that cannot be had
                ModelDraws(self._runner, self._latent(self.reported.values)).ahead(
                    max(self.problem.settings.horizons or [1])
                )
        kept = self._stable_rungs
        rungs = {at: ScoredRung(self.losses(each.draws), each.draws.tilt, each.statistics) for at, each in kept.items()}
        divergence = Divergence(math.inf, math.inf, math.inf, math.inf, problems=(_ASTRAY,))
        if self._follows:
            divergence = gibbs_divergence({at: each.tilt for at, each in rungs.items()}, 1.0)
        faults = site_faults(self._latent(self.reported.values), kept[1.0].statistics["diverging"])
        remedy = " ".join(faults) or "Raise draws and warmup, or narrow the priors."
        can_score = (
            call.columns and self.problem.record.split.prior and self._follows and not self._probed.trained_density
        )
        return replace(
            ladder_fit(self.problem, rungs, 1.0, divergence, remedy),
            method=NUMPYRO,
            prior_sites=self._own_sites(kept[0.0].draws.values),
            labels=self._labels,
            shows_matrices=call.records_matrices,
            scores=future_scores(self._runner, self._ladder, self.problem.record) if can_score else None,
            stable_share=float(self._is_stable(self._rungs[1.0].draws.values).mean()),
            call=self._runner.model.call,
            has_trained_noise=self._probed.trained_density,
        )

    def _why_no_step(self, few: Values) -> str:
        rows = max(self.problem.record.origin.dataset.segments, key=len)[:_COMPARED_ROWS]
        return why_no_step(ModelDraws(self._runner, {name: each[None] for name, each in few.items()}), rows)

    def with_distribution(self, predictors: Predictors) -> Predictors:
        return predictors

    @cached_property
    def log_prior_normaliser(self) -> Estimate:
        """Of π as it is kept to the stable predictors."""
        prior = self._rungs[0.0]
        whole = log_prior_normaliser(self.target, prior, self.problem.rng(5))
        share = Estimate.of_mean(self._is_stable(prior.draws.values).astype(float))
        return Estimate(whole.value + math.log(share.value), math.hypot(whole.error, share.error / share.value))

    def guided(self, guide: UsersGuide) -> Fit:
        blocks = guide.blocks(self._probed.model.call.shapes, self.problem.rng(6))

        def propose(count: int) -> Proposals:
            found: list[Proposals] = []
            stable = np.zeros(0, bool)
            while stable.sum() < count:
                latent, log_density = next(blocks)
                tempered, log_prior, sites = self.target.evaluate(self.target.positions_of(latent))
                found.append(Proposals(sites, tempered, log_density, log_prior))
                stable = np.append(stable, self._is_stable({name: each[None] for name, each in sites.items()}))
                self._require_stable_draws(stable.mean() * FEWEST_DRAWS**2, 1.0)
            kept = jax.tree.map(lambda *parts: np.concatenate(parts)[stable], *found)
            share = float(stable.mean())
            return kept._replace(log_density=kept.log_density - math.log(share), stable_share=share)

        has_converged = not len(guide.losses) or has_settled(guide.losses)
        training = Training("elbo", has_converged, "the model's latent sites", guide.losses)
        outside = InputError(
            "Most of the guide's draws lie where the model has no density. Constrain it as the model's sites are."
        )
        return guided_fit(self, propose, training, outside)

    def compared(self, draws: Draws, losses: Losses) -> Values:
        return self._latent(draws.values)

    def losses(self, draws: Draws) -> Losses:
        return self._losses(draws.values)

    def described(self, fit: Fit, draws: Draws, log_prior: np.ndarray | None = None) -> Fit:
        mean = {name: each.mean(axis=(0, 1), keepdims=True) for name, each in draws.values.items()}
        has_mean = self._is_stable(mean).all() and np.isfinite((at_mean := self._losses(mean)).loss).all()
        groups = model_groups(self.problem, self._runner, self._latent(draws.values), fit.draws, fit.sample.prior)
        fit = replace(
            fit,
            mean=at_mean if has_mean else fit.most_likely,
            findings=(*fit.findings, *self._findings(fit.stable_share)),
            sites=self._own_sites(draws.values),
            groups=fit.groups | groups,
        )
        return self._with_states(fit, self._latent(draws.values)) if self._probed.model.call.summed_out else fit

    def _with_states(self, fit: Fit, latent: Values) -> Fit:
        """Of the longest segment."""
        model, rows = self._runner.model, self.target.whole.longest.rows[0]
        seed = int(self.problem.rng(14).integers(2**62))
        with self._progress.stage("Smoothing the states"):
            paths = smoothed_paths(model, latent, fit.sites, rows, seed)
            facts = replace(filter_facts(model, latent, rows, seed), paths=paths.axes)
        findings = (*fit.findings, *filter_findings(facts))
        return replace(
            fit, sites=fit.sites | paths.values, labels=paths.labelled(fit.labels), filter=facts, findings=findings
        )

    def _findings(self, stable_share: float | None) -> Iterator[Finding]:
        if self._linear and stable_share and stable_share < 1:
            yield advice(
                "unstable_draws",
                f"In {1 - stable_share:.1%} of the draws the predictor has a pole beyond "
                f"max_pole={self._linear.cap:g}. They were left out: the trace and every figure are of the posterior "
                "given that it is stable.",
            )
        if self._probed.trained_mean:
            yield departure(
                "trained_parameters",
                Assumption.BLIND_PRIOR,
                "the predictions use parameters that were trained on the scored rows",
                f"numpyro.param gives {', '.join(map(repr, self._probed.model.call.params))} no prior, so no "
                f"divergence pays for fitting them",
                "Give them priors with numpyro.sample. If they were trained on other rows, fix them in the model with "
                "handlers.substitute.",
            )

    def _latent(self, values: Values) -> Values:
        return {name: values[name] for name in self._probed.model.call.shapes}

    def _own_sites(self, values: Values) -> Values:
        ours = "ABKCD" if self._probed.model.call.records_matrices and self._linear else ""
        return {name: each for name, each in values.items() if name not in set(ours)}

    def _recorded(self, flat: Values) -> StateSpace | None:
        record = self.problem.record
        call = self._probed.model.call
        matrices = {name: each for name, each in flat.items() if name in set("ABKCD") and name not in call.shapes}
        return recorded_systems(matrices, record.n_inputs, record.n_outputs) if call.records_matrices else None

    @cached_property
    def _few(self) -> Values:
        """Flat draws of the posterior: some of those with the highest density, which are stable if any are."""
        rung = self._rungs[1.0]
        order = np.argsort(-rung.statistics["lp"], axis=None)
        picked = order[np.linspace(0, len(order) // 2, _CHECKED_DRAWS).astype(int)]
        return {name: each[picked] for name, each in _flat(rung.draws.values).items()}

    @property
    def _linear(self) -> _Linear | None:
        return self._linearity if isinstance(self._linearity, _Linear) else None

    @cached_property
    def _linearity(self) -> _Linear | str:
        """Or else why the bounds for linear predictors do not apply."""
        call = self._probed.model.call
        settings = self.problem.settings
        recorded = self._recorded(self._few)
        cap = settings.max_pole if recorded or "max_pole" in settings.as_given else _SLOWEST_DERIVED
        if not call.columns:
            return _Linear(Form(), cap)
        if self.problem.record.n_channels > MOST_LINEAR_CHANNELS:
            return f"it has over {MOST_LINEAR_CHANNELS} channels"
        if call.takes_gaps and self.problem.record.dataset.measured is not None:
            return "it runs on across missing outputs"
        few = self._latent(self._few)
        form = Form(lags=1) if recorded else self._impulses.form(self._impulses.responses(few)[0])
        if form.states > MOST_STATES:
            return f"it is no linear system of up to {MOST_STATES} states"
        if not self._impulses.responds_alike(few, self._impulses.realised(few, form, recorded)[0]):
            if recorded:
                raise InputError(
                    "The recorded matrices A, B, K, C and D contradict the model's likelihood: they do not give its "
                    "means. Delete them, or give them other names. The predictor is then read from the likelihood."
                )
            return "its mean is not linear and time-invariant in the data"
        linear = _Linear(form, cap)
        shares = {at: self._realised(rung.draws.values, linear).is_stable for at, rung in self._rungs.items()}
        if not recorded and (
            shares[1.0].mean() < _LEAST_STABLE or min(each.sum(axis=1).min() for each in shares.values()) < FEWEST_DRAWS
        ):
            return f"many of its draws have a pole beyond max_pole={cap:g}, and so hardly forget their start"
        some = {name: each[None] for name, each in self._few.items()}
        if (stable := self._realised(some, linear).is_stable[0]).any():
            draws = self._predictors({name: each[:, stable] for name, each in some.items()}, linear)
            assert isinstance(draws, ModelDraws)
            if not errs_alike(draws, self.problem.record):
                return "its mean has a term in time, or a start that has not died away by the scored rows"
        return linear

    def _realised(self, values: Values, linear: _Linear) -> "_Realised":
        """It takes a run of the model for each channel and draw, and is asked for the same draws again and again."""
        key = tuple((each.shape, hash(each.tobytes())) for each in self._latent(values).values())
        if key not in self._known_systems:
            self._known_systems[key] = self._systems_of(values, linear)
        return self._known_systems[key]

    def _systems_of(self, values: Values, linear: _Linear) -> "_Realised":
        flat = _flat(values)
        systems = self._recorded(flat)
        at_rest = None
        if self._probed.model.call.columns:
            systems, at_rest = self._impulses.realised(self._latent(flat), linear.form, systems)
        assert systems
        is_finite = np.all(
            [
                np.isfinite(each[:1] if is_shared(each) else each).all(axis=(1, 2)) & np.ones(len(each), bool)
                for each in systems
            ],
            axis=0,
        )
        poles = spectral_radius(np.nan_to_num(systems.A[:1] if is_shared(systems.A) else systems.A))
        shape = next(iter(values.values())).shape[:2]
        return _Realised(systems, at_rest, (is_finite & (poles <= linear.cap)).reshape(shape), float(poles.max()))

    def _is_stable(self, values: Values) -> np.ndarray:
        if self._linear:
            return self._realised(values, self._linear).is_stable
        return np.ones(next(iter(values.values())).shape[:2], bool)

    def _predictors(self, values: Values, linear: _Linear | None) -> Predictors:
        if not linear:
            return ModelDraws(self._runner, self._latent(values))
        record = self.problem.record
        found = self._realised(values, linear)
        shape = found.is_stable.shape
        systems = Systems(found.systems.reshaped(*shape), Framing.of(record), slowest_pole=found.slowest_pole)
        if found.at_rest is None:
            return systems
        intercepts = self._impulses.intercepts(found.systems, found.at_rest, record.offsets).reshape(*shape, -1)
        return ModelDraws(self._runner, self._latent(values), replace(systems, intercept=intercepts))

    @cached_property
    def _evidence(self) -> Evidence:
        if self._linear:
            return evidence_of(self.problem)
        return self.problem.evidence(without_matrices(str(self._linearity)))

    def _losses(self, values: Values) -> Losses:
        return Losses.of(self._evidence, self._predictors(values, self._linear))

    def _stable_part(self, rung: Rung, temperature: float) -> Rung:
        """Every chain keeps as many draws as the one with the fewest."""
        is_stable = self._is_stable(rung.draws.values)
        count = int(is_stable.sum(axis=1).min())
        self._require_stable_draws(count, temperature)
        kept = np.arange(len(is_stable))[:, None], np.argsort(~is_stable, axis=1, kind="stable")[:, :count]
        tempered = rung.draws.loss[kept]
        values = {name: each[kept] for name, each in rung.draws.values.items()}
        draws = rung.draws._replace(tilt=Tilt.of_loss(tempered), loss=tempered, values=values)
        return Rung(rung.positions[kept], {name: each[kept] for name, each in rung.statistics.items()}, draws)

    def _require_stable_draws(self, count: float, temperature: float) -> None:
        if self._linear and count < FEWEST_DRAWS:
            raise InputError(
                f"Almost no draw of the {'posterior' if temperature else 'prior'} is stable: the predictor must have "
                f"its poles within max_pole={self._linear.cap:g}. Raise that, or let the priors keep it stable."
            )


class _Realised(NamedTuple):
    systems: StateSpace  # flat
    at_rest: np.ndarray | None  # None if the likelihood is a bare factor
    is_stable: np.ndarray  # (chain, draw)
    slowest_pole: float


def _has_plain_noise(runner: Runner, values: Values, rows: np.ndarray) -> bool:
    """Whether the log density of each row is one quadratic in its errors."""
    one = {name: each[:1] for name, each in values.items()}
    rows, start = rows[:_COMPARED_ROWS], runner.model.call.start
    errors = runner.errors(one, rows)[0, start:]
    densities = np.nan_to_num(runner.log_densities(one, rows)[0, start:].sum(axis=-1), neginf=0)
    errors = errors / errors.std(axis=0)
    design = np.column_stack([np.ones(len(errors)), (errors[:, :, None] * errors[:, None]).reshape(len(errors), -1)])
    return bool(np.abs(densities - design @ np.linalg.lstsq(design, densities)[0]).max() < 1e-6)


def _flat(values: Values) -> Values:
    return {name: np.concatenate(each) for name, each in values.items()}
