"""The ordinary posterior of a user's NumPyro model, sampled by us or by them, or approximated by their guide.

Unstable predictors have no useful bound, so π and ρ are both kept to the stable ones. Draws of a density that lie in a
set are draws of that density kept to the set, so every formula holds for those that are left.
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cached_property

import numpy as np

from paclti import registry
from paclti.assumptions import Finding, advice, clear
from paclti.checks.sampler import sampler_health
from paclti.core.evidence import Evidence
from paclti.core.losses import Losses
from paclti.core.problem import Problem
from paclti.divergence.chains import error_of_mean
from paclti.divergence.estimate import gibbs_divergence
from paclti.divergence.mbar import Mbar
from paclti.divergence.tilt import Tilt
from paclti.divergence.traces import variable_of
from paclti.errors import InputError
from paclti.families.density import log_prior_normaliser
from paclti.kinds import UserData
from paclti.posteriors import external
from paclti.posteriors.cut import LEAST_KEPT, PILOT_DRAWS, cut_divergence, enough_draws, log_ceiling
from paclti.posteriors.guides.ordinary import UsersGuide
from paclti.posteriors.guides.training import has_settled
from paclti.posteriors.posterior import DrawDetails, Fit, Foreign, GuideFacts, PriorDetails, SiteLabels
from paclti.posteriors.variational import UNSETTLED
from paclti.progress import Progress
from paclti.sampling.ladder import Ladder, Rung, Sampling
from paclti.sampling.ordinary_model import Model, OrdinaryTarget, Rows, sites_of
from paclti.systems.lti import StateSpace, apply_response, full_response, spectral_radius
from paclti.systems.predictor import matrix_shapes

_FEWEST_DRAWS = 10  # a chain
_FAR_OFF = 0.3  # standard deviations, by which the draws' mean or spread must be wrong for them to be refused
_COMPARED_ROWS = 100


def system_of(sites: Mapping[str, np.ndarray], inputs: int, outputs: int, batch_axes: int) -> StateSpace:
    """The predictors that a model has recorded. A matrix that is the same in every draw is kept once."""
    batch = sites["A"].shape[:batch_axes]
    states = (sites["A"].shape[batch_axes:] or (1,))[0]
    found = []
    for name, shape in matrix_shapes(states, inputs, outputs).items():
        matrix = np.asarray(sites.get(name, np.zeros((*batch, *shape))), float)
        if matrix.shape[batch_axes:] != shape:
            raise InputError(
                f"The model records {name} with shape {matrix.shape[batch_axes:]}, but for {states} state(s), {inputs} "
                f"input(s) and {outputs} output(s) it must have {shape}. paclti.armax_matrices builds them."
            )
        first = matrix[(0,) * batch_axes]
        found.append(np.broadcast_to(first, matrix.shape) if (matrix == first).all() else matrix)
    A, B, K, C, D = found
    return StateSpace(
        A, np.concatenate([B, K], axis=-1), C, np.concatenate([D, np.zeros((*batch, outputs, outputs))], -1)
    )


class OrdinaryLadder:
    """From the model's posterior given the prior rows, at t = 0, through the ordinary one at t = 1, to t = 2."""

    def __init__(
        self, model: Model, problem: Problem, evidence: Evidence, given: UserData, labels: SiteLabels | None
    ) -> None:
        """`given` holds the user's own draws at t = 1, if there are any."""
        self._model = model
        self._problem = problem
        self._evidence = evidence
        self._labels = labels
        record = problem.record
        settings = problem.settings
        z = record.in_user_units().window(0, 0, record.dataset.rows)
        self.rows = Rows(z[:, record.n_inputs :], z[:, : record.n_inputs] if record.n_inputs else None)
        prior_rows = record.split.scored[0].start if record.split.prior else 0
        self._progress = Progress(settings.progress)
        with self._progress.stage("Compiling the model"):
            self._target = OrdinaryTarget(model, self.rows, prior_rows, settings.seed)
        own = None if given is None else self._adopted(given)
        self._ladder = Ladder(self._target, Sampling.of(settings), self._progress)
        reported = self._ladder.span(1.0, own)
        self._rungs = dict(sorted((self._ladder.rungs | {1.0: reported}).items()))

    @cached_property
    def sampled(self) -> Fit:
        kept = {at: self._stable_part(rung, at) for at, rung in self._rungs.items()}
        rungs = {
            at: external.Rung(self._predictors(each.draws.values), each.draws.tilt, each.statistics)
            for at, each in kept.items()
        }
        divergence = gibbs_divergence({at: each.tilt for at, each in rungs.items()}, 1.0)
        posterior = external.ladder_posterior(rungs, 1.0, divergence, self._problem)
        share = float(self._is_stable(self._rungs[1.0].draws.values).mean())
        return replace(
            posterior,
            method=registry.NUMPYRO,
            findings=(*posterior.findings, *_left_out(share, self._problem), *self._mismatch(kept[1.0].draws.values)),
            details=replace(posterior.details, sites=_own_sites(kept[1.0].draws.values)),
            prior=PriorDetails(sites=_own_sites(kept[0.0].draws.values)),
            foreign=Foreign(posterior.draws.system.A.shape[-1], share, self._labels),
        )

    def guided(self, guide: UsersGuide) -> Fit:
        sampled = self.sampled
        rng = self._problem.rng(6)
        prior = self._rungs[0.0]
        shape = self._problem.settings.chains, self._problem.settings.draws
        count = math.prod(shape)
        log_normaliser, normaliser_error = log_prior_normaliser(self._target, prior, self._problem.rng(5))
        stable_prior = self._is_stable(prior.draws.values).astype(float)
        log_normaliser += math.log(stable_prior.mean())
        normaliser_error = math.hypot(normaliser_error, error_of_mean(stable_prior) / stable_prior.mean())

        def weighed(wanted: int) -> tuple[dict[str, np.ndarray], np.ndarray, np.ndarray, np.ndarray, float]:
            """At least so many stable draws, with U, ln q and ln(q/π), and the share of q that is stable."""
            batches = [guide.draw(self._target.shapes, wanted, rng)]
            while True:
                log_density = np.concatenate([each.log_density for each in batches])
                latent = {name: np.concatenate([each.sites[name] for each in batches]) for name in self._target.shapes}
                tempered, log_prior, sites = self._target.evaluate(self._target.positions_of(latent))
                stable = self._is_stable({name: each[None] for name, each in sites.items()})[0]
                _require_stable_draws(stable.mean() * _FEWEST_DRAWS**2, 1.0, self._problem)
                if stable.sum() >= wanted:
                    break
                batches.append(guide.draw(self._target.shapes, wanted, rng))
            log_ratio = np.nan_to_num(
                log_density - math.log(stable.mean()) - log_prior + log_normaliser, nan=np.inf, posinf=np.inf
            )
            kept = {name: each[stable] for name, each in sites.items()}
            return kept, tempered[stable], log_density[stable], log_ratio[stable], float(stable.mean())

        sites, tempered, log_density, uncut, share = weighed(PILOT_DRAWS + enough_draws(count, 0.9 * LEAST_KEPT))
        if math.isinf(ceiling := log_ceiling(uncut[:PILOT_DRAWS])):
            raise InputError(
                "Most of the guide's draws lie where the model has no density. Constrain it as the model's sites are."
            )
        is_kept = uncut[PILOT_DRAWS:] <= ceiling
        chosen = PILOT_DRAWS + np.flatnonzero(is_kept)[:count].reshape(shape)
        share_error = math.sqrt((1 - share) / len(uncut))
        divergence = cut_divergence(uncut[PILOT_DRAWS:], is_kept, math.hypot(normaliser_error, share_error))
        values = {name: each[chosen] for name, each in sites.items()}
        draws = self._predictors(values)
        log_ratio = uncut[chosen] - math.log(is_kept.mean())
        gap = np.mean(log_ratio + tempered[chosen]) + Mbar(
            {at: each.tilt for at, each in sampled.ladder.items()}
        ).log_z(1.0)
        diverging = [each.statistics["diverging"] for each in self._rungs.values()]
        health, findings = sampler_health(draws.loss, None, 0, diverging, sampled.health.converged)
        converged = not len(guide.losses) or has_settled(guide.losses)
        most_likely = draws.likeliest(log_density[chosen])
        return replace(
            sampled,
            sample=sampled.sample._replace(posterior=draws, squared=draws.with_weights(log_ratio)),
            divergence=divergence,
            log_ratio=log_ratio,
            most_likely=most_likely,
            mean=external.mean_of_matrices(draws) or most_likely,
            health=health,
            findings=(
                *findings,
                *_left_out(share, self._problem),
                *self._mismatch(values),
                *([] if converged else [UNSETTLED]),
            ),
            details=DrawDetails(
                sample_stats={"lp": log_density[chosen]}, sites=_own_sites(values), training=guide.losses
            ),
            foreign=Foreign(draws.system.A.shape[-1], share, self._labels),
            guide=GuideFacts(
                objective="elbo",
                converged=converged,
                approximates="the model's latent sites",
                kl_to_gibbs=max(float(gap), 0.0) if math.isfinite(sampled.divergence.kl) else math.inf,
                pareto_k=divergence.pareto_k,
                kept=float(is_kept.mean()),
            ),
        )

    def _system(self, values: Mapping[str, np.ndarray]) -> StateSpace:
        return system_of(values, self._problem.record.n_inputs, self._problem.record.n_outputs, batch_axes=2)

    def _predictors(self, values: Mapping[str, np.ndarray]) -> Losses:
        system = self._system(values)
        draws = Losses(self._evidence, system, np.zeros(system.B.shape[:2]))
        return replace(draws, loss=draws.scored_losses())

    def _is_stable(self, values: Mapping[str, np.ndarray]) -> np.ndarray:
        system = self._system(values)
        is_finite = np.all([np.isfinite(matrix).all(axis=(-2, -1)) for matrix in system], axis=0)
        distinct = system.A if any(system.A.strides[:2]) else system.A[:1, :1]
        return is_finite & (spectral_radius(np.nan_to_num(distinct)) <= self._problem.settings.max_pole)

    def _stable_part(self, rung: Rung, temperature: float) -> Rung:
        """Every chain keeps as many draws as the one with the fewest."""
        is_stable = self._is_stable(rung.draws.values)
        count = int(is_stable.sum(axis=1).min())
        _require_stable_draws(count, temperature, self._problem)
        kept = np.arange(len(is_stable))[:, None], np.argsort(~is_stable, axis=1, kind="stable")[:, :count]
        tempered = rung.draws.loss[kept]
        values = {name: each[kept] for name, each in rung.draws.values.items()}
        draws = rung.draws._replace(tilt=Tilt.of_loss(tempered), loss=tempered, values=values)
        return Rung(rung.positions[kept], {name: each[kept] for name, each in rung.statistics.items()}, draws)

    def _adopted(self, given: UserData) -> Rung:
        latent = {name: _site_of(given, name, shape) for name, shape in self._target.shapes.items()}
        shape = next(iter(latent.values())).shape[:2]
        flat = self._target.positions_of({name: np.concatenate(each) for name, each in latent.items()})
        potential, gradient = self._target.sampler.energy(self._target.data(1.0))(flat)
        positions = flat.reshape(*shape, -1)
        draws = self._target.complete(positions, 1.0, self._problem.rng(4))
        for name in set("ABKCD") & set(draws.values):
            theirs = variable_of(given, name, 1.0)
            if theirs is not None and not (
                theirs.size == draws.values[name].size
                and np.allclose(theirs.ravel(), draws.values[name].ravel(), rtol=1e-3, atol=1e-4)
            ):
                raise InputError(
                    f"The draws are of another model: at their sites this one has another {name}. Give its own."
                )
        _require_posterior_draws(positions, gradient.reshape(positions.shape))
        statistics = external.sampler_statistics(given, 1.0, shape) | {"lp": -potential.reshape(shape)}
        return Rung(positions, statistics, draws)

    def _mismatch(self, values: Mapping[str, np.ndarray]) -> Iterator[Finding]:
        """Whether the recorded matrices give the mean of the likelihood, where one site observes y row by row."""
        sites = sites_of(self._model, self.rows, {name: values[name][0, 0] for name in self._target.shapes})
        y = self.rows.y[-_COMPARED_ROWS:]
        for site in sites.values():
            if not site.get("is_observed") or np.size(site["value"]) < y.size or not hasattr(site["fn"], "loc"):
                continue
            observed = np.ravel(site["value"])[-y.size :].reshape(y.shape)
            means = np.broadcast_to(site["fn"].loc, np.shape(site["value"]))
            theirs = means.ravel()[-y.size :].reshape(y.shape)
            head = full_response(StateSpace(*(matrix[0, 0] for matrix in self._system(values)))).head
            z = self.rows.y if self.rows.x is None else np.hstack([self.rows.x, self.rows.y])
            ours = apply_response(head, z)[-len(y) :]
            if np.allclose(observed, y) and np.linalg.norm(ours - theirs) > _FAR_OFF * np.linalg.norm(y - theirs):
                yield advice(
                    "other_predictor",
                    "The recorded matrices do not give the mean of the model's likelihood, and it is they that are "
                    "certified. If the model has an intercept, take the level off the data with offsets='mean'. "
                    "Otherwise check the matrices against paclti.armax_matrices.",
                )


def _own_sites(values: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    return {name: each for name, each in values.items() if name not in set("ABKCD")}


def _site_of(given: UserData, name: str, shape: tuple[int, ...]) -> np.ndarray:
    found = variable_of(given, name, 1.0)
    if found is not None and found.ndim == 1 + len(shape):  # one chain's samples
        found = found[None]
    if found is None or found.shape[2:] != shape or found.shape[1] < _FEWEST_DRAWS:
        seen = "lack it" if found is None else f"have shape {found.shape}"
        raise InputError(
            f"The draws are too few, or of another model: its site {name!r} has shape {shape}, and they {seen}. Give "
            f"at least {_FEWEST_DRAWS} draws of this model, as an MCMC object, its dict of samples or an ArviZ trace."
        )
    return found


def _require_posterior_draws(positions: np.ndarray, gradients: np.ndarray) -> None:
    """By Stein's identities: for draws of exp(−V), E ∂V = 0 and E (θ − E θ) ∂V = 1 in every coordinate."""
    is_off = not (np.isfinite(positions).all() and np.isfinite(gradients).all())
    for position, gradient in () if is_off else zip(positions.T, gradients.T, strict=True):
        for series in (
            gradient.T / gradient.std(),
            (position - position.mean()).T * (gradient - gradient.mean()).T - 1,
        ):
            is_off |= abs(series.mean()) > max(_FAR_OFF, clear(4 * positions.shape[-1]) * error_of_mean(series))
    if is_off:
        raise InputError(
            "The draws are not from this model's posterior given these data: they are of another model or other data, "
            "or their chains have not converged. Sample model(y, x) on all the rows that are not held out, as arrays "
            "(time, channel) less the offsets; or leave posterior out, and it is sampled here."
        )


def _require_stable_draws(count: float, temperature: float, problem: Problem) -> None:
    if count < _FEWEST_DRAWS:
        raise InputError(
            f"Almost no draw of the {'posterior' if temperature else 'prior'} is stable: A must have its poles within "
            f"max_pole={problem.settings.max_pole:g}. Raise that, or build A and C with paclti.stable_predictor."
        )


def _left_out(share: float, problem: Problem) -> Iterator[Finding]:
    if share < 1:
        yield advice(
            "unstable_draws",
            f"In {1 - share:.1%} of the draws the predictor has a pole beyond max_pole={problem.settings.max_pole:g}. "
            "They were left out: the trace and every figure are of the posterior given that it is stable.",
        )
