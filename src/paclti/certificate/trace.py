"""A trace of ours: its groups, and what they hold as typed records. docs/files.md describes the groups."""

import hashlib
import json
import math
import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from paclti.bounds.claim import Claim
from paclti.certificate.assessment import ATTRIBUTE, Assessment
from paclti.certificate.codec import to_json
from paclti.common.errors import InputError, not_linear
from paclti.common.kinds import ArviZTrace
from paclti.data.structure import Structure
from paclti.inference.divergence import Divergence, gibbs_divergence
from paclti.inference.traces import DRAW, Groups, Variables, draws_group, groups_of, ladder_tilts
from paclti.linear.families.family import family_named
from paclti.linear.filters import Framing, Systems
from paclti.linear.lti import StateSpace, first_terms
from paclti.linear.variables import without_repeats

_DIGEST = "paclti_digest"  # an attribute of the posterior group
_ESSENTIAL = {
    "posterior": "loss|[ABKCD]",
    "unconstrained_posterior": "u",
    "posterior_predictors": ".*",
    "latent": ".*",
    "model_check": ".*",
    "scores": ".*",
    "models": "[ABKCD]|intercept",
    "statistics": ".*",
    "ladder": ".*",
    "holdout": ".*",
}
_BRIEF_TERMS = 5
# In values. A larger A may be left out of a file and computed anew from u, which changes its last digits.
_LARGEST_HASHED_A = 2**18


class Trace(NamedTuple):
    groups: Groups
    assessment: Assessment

    @classmethod
    def of(cls, groups: Groups, assessment: Assessment) -> "Trace":
        # One string, because NetCDF attributes cannot hold None, booleans or dicts.
        text = json.dumps(to_json(assessment), allow_nan=False)
        posterior = groups["posterior"].assign_attrs({ATTRIBUTE: text})
        sealed = posterior.assign_attrs({_DIGEST: digest(groups | {"posterior": posterior})})
        return cls(groups | {"posterior": sealed}, assessment)

    def require_unedited(self) -> None:
        """The assessment describes the draws as they were made, and would flatter any others."""
        posterior = self.groups["posterior"]
        described = self.assessment.description
        for name in ("statistics", *(["ladder"] if described.sampler.rungs else [])):
            self.required(name)
        loss = posterior["loss"].values if "loss" in posterior else np.zeros(1)
        # A trace of format 1 got its digest only now, so its draws are also held against its own figures.
        is_whole = loss.shape == (described.settings.chains, described.settings.draws)
        is_same = is_whole and np.isclose(loss.mean(), described.empirical_loss, rtol=1e-9, atol=0)
        if not (is_same and posterior.attrs.get(_DIGEST) == digest(self.groups) and self._unhashed_a_is_intact()):
            raise InputError(
                "This trace was cut, thinned or edited after sampling, so what it records of its draws no longer "
                "describes them. Use the trace as it was made, or sample again with other chains and draws."
            )

    def _unhashed_a_is_intact(self) -> bool:
        posterior = self.groups["posterior"]
        if "A" not in posterior or "posterior_predictors" in self.groups or _is_hashed(posterior["A"], self.groups):
            return True
        if follows_from_u(self.groups, "posterior"):
            return np.allclose(self.a_from_u("posterior"), posterior["A"].values, rtol=0, atol=1e-9)
        if "impulse_response" not in posterior:  # in formats 1 and 2 nothing else vouches for it
            return False
        stored = posterior["impulse_response"].values
        return np.allclose(self.responses("posterior"), stored, rtol=0, atol=1e-9 * np.abs(stored).max())

    def a_from_u(self, name: str) -> np.ndarray:
        described = self.assessment.description
        structure = Structure(described.order, len(described.inputs), len(described.outputs))
        u = self.groups[f"unconstrained_{name}"]["u"].values
        return family_named(described.family, structure, described.order).matrices(u, described.settings.max_pole)[0]

    def responses(self, name: str) -> np.ndarray:
        """A group's `impulse_response`, from its matrices."""
        held = self.groups[name]
        found = first_terms(self.predictors(name), held.sizes["lag"], held.sizes["channel"])
        return found.reshape(*held["loss"].shape, *found.shape[1:])

    def required(self, name: str) -> xr.Dataset:
        if name not in self.groups:
            raise InputError(f"The trace has lost its `{name}` group, which the bounds need. Give the whole trace.")
        return self.groups[name]

    def with_statistics(self) -> "Trace":
        """For a trace that was read: each claim gets its own back from their group."""
        stored = self.required("statistics").variables

        def of_rule(key: str, name: str, kind: Any) -> Any:
            return kind(*(stored[_variable(key, name, field)].values for field in kind._fields))

        claims = {
            key: replace(
                claim, statistics={name: of_rule(key, name, rule.statistics_type) for name, rule in claim.rules.items()}
            )
            for key, claim in self.assessment.claims.items()
        }
        return Trace(self.groups, replace(self.assessment, claims=claims))

    def divergence(self, inverse_temperature: float | None = None) -> Divergence:
        """The posterior's or, at another λ than its own, the Gibbs posterior's there. What was withheld stays so."""
        stored = self.assessment.divergence
        own = self.assessment.description.inverse_temperature
        wanted = own if inverse_temperature is None else inverse_temperature
        if stored and (math.isclose(wanted, own) or math.isinf(stored.kl)):
            return stored
        return gibbs_divergence(ladder_tilts(self.required("ladder")), wanted)

    @property
    def digest(self) -> str:
        return self.groups["posterior"].attrs[_DIGEST]

    @property
    def is_linear(self) -> bool:
        return "models" in self.groups

    def brief(self) -> Groups:
        found = {name: self.groups[name] for name in ("posterior", "prior")}
        if self.is_linear:
            sizes = np.abs(found["posterior"]["impulse_response"].mean(DRAW).values)
            places = sorted(
                zip(*np.unravel_index(np.argsort(-sizes, axis=None)[:_BRIEF_TERMS], sizes.shape), strict=True)
            )
            for name, held in found.items():
                terms = [held["impulse_response"][(..., *place)] for place in places]
                named = {
                    f"{each.channel.item()} to {each.output.item()}, lag {each.lag.item()}": each for each in terms
                }
                values = {key.replace("/", "."): each.values for key, each in named.items()}
                found[name] = draws_group({"loss": held["loss"].values} | values)
        if "log_likelihood" in self.groups:  # under each name that has its rows, which ArviZ 1 needs for `loo_pit`
            observed = self.groups["observed_data"]
            likelihood = self.groups["log_likelihood"].to_dataarray("site").sum("site")
            names = [name for name in observed if "scored_row" in observed[name].dims]
            found |= {"log_likelihood": xr.Dataset(dict.fromkeys(names, likelihood))} if names else {}
        return found | {
            name: each for name, each in self.groups.items() if re.search("^sample_stats|_data$|_predictive$", name)
        }

    def _matrices(self, name: str) -> xr.Dataset:
        """Those that were derived from a user's model have a group of their own, so that its sites keep their names."""
        if not self.is_linear:
            raise not_linear()
        return self.groups.get(f"{name}_predictors", self.groups[name])

    def systems(self, name: str) -> Systems:
        """A group's draws, as one chain."""
        preprocessing = self.assessment.deployment.preprocessing
        framing = Framing(np.array(preprocessing.offsets), preprocessing.trend, np.array(preprocessing.delays))
        held = self._matrices(name)
        has_intercept = "intercept" in held and (name == "models" or held is not self.groups[name])
        intercept = held["intercept"].values.reshape(1, -1, len(preprocessing.outputs)) if has_intercept else None
        return Systems(self.predictors(name).take(None), framing, intercept)

    def predictors(self, name: str) -> StateSpace:
        """A group's draws as one batch, from (delayed inputs, outputs) to predictions. Absent matrices are zero."""
        drawn = self._matrices(name)
        description = self.assessment.description
        inputs = len(description.inputs)
        outputs = len(description.outputs)
        states = drawn["A"].shape[-1]
        count = len(drawn["A"]) if name == "models" else self.groups[name]["loss"].size

        def part(name: str, rows: int, columns: int) -> np.ndarray:
            shape = (count, rows, columns)
            return (
                np.broadcast_to(drawn[name].values.reshape(-1, rows, columns), shape)
                if name in drawn
                else np.zeros(shape)
            )

        gains = np.concatenate([part("B", states, inputs), part("K", states, outputs)], axis=-1)
        direct = np.pad(part("D", outputs, inputs), ((0, 0), (0, 0), (0, outputs)))
        return StateSpace(part("A", states, states), gains, part("C", outputs, states), direct)


def digest(groups: Groups, text: str = "") -> str:
    """Of all that a certificate's figures and predictions come from, and of `text`. Users may add to a trace."""
    found = hashlib.sha256((text + groups["posterior"].attrs.get(ATTRIBUTE, "")).encode())
    for name, variables in _ESSENTIAL.items():
        held = groups.get(name, xr.Dataset())
        for variable in sorted(str(each) for each in held.data_vars if re.fullmatch(variables, str(each))):
            values = held.variables[variable].values
            found.update(f"{name} {variable} {values.shape}".encode())
            if variable != "A" or values.size <= _LARGEST_HASHED_A:
                found.update(np.ascontiguousarray(values, float).tobytes())
            elif _is_hashed(held["A"], groups):
                found.update(np.ascontiguousarray(without_repeats(held["A"]).values, float).tobytes())
    return found.hexdigest()


def _is_hashed(A: xr.DataArray, groups: Groups) -> bool:
    if A.size <= _LARGEST_HASHED_A:
        return True
    return json.loads(groups["posterior"].attrs[ATTRIBUTE])["format"] > 2 and not follows_from_u(groups, "posterior")


def follows_from_u(groups: Groups, name: str) -> bool:
    """Whether the group's A is the lattice's. With differences it has further states."""
    u = groups.get(f"unconstrained_{name}", xr.Dataset()).get("u")
    held = groups[name]
    return u is not None and u.shape == (*held["loss"].shape, held["C"].shape[-2] * held["C"].shape[-1])


def is_ours(trace: ArviZTrace) -> bool:
    return ATTRIBUTE in getattr(groups_of(trace).get("posterior"), "attrs", {})


def _variable(claim: str, rule: str, field: str) -> str:
    return f"{claim}.{rule}.{field}"


def statistics_group(claims: Mapping[str, Claim]) -> xr.Dataset:
    """Each variable has dimensions of its own, because they are over different draws."""
    variables: Variables = {}
    for key, claim in claims.items():
        for rule, statistics in claim.statistics.items():
            for field, values in statistics._asdict().items():
                name = _variable(key, rule, field)
                variables[name] = tuple(f"{name}.{axis}" for axis in ("chain", "draw", "option")[: values.ndim]), values
    return xr.Dataset(variables)
