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
from paclti.common.errors import InputError
from paclti.common.kinds import ArviZTrace
from paclti.inference.divergence import Divergence, gibbs_divergence
from paclti.inference.traces import DRAW, Groups, Variables, draws_group, groups_of, ladder_tilts, without_repeats

DIGEST = "paclti_digest"  # an attribute of the posterior group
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
        sealed = posterior.assign_attrs({DIGEST: digest(groups | {"posterior": posterior})})
        return cls(groups | {"posterior": sealed}, assessment)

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
        return self.groups["posterior"].attrs[DIGEST]

    @property
    def is_linear(self) -> bool:
        return "models" in self.groups

    def brief(self) -> Groups:
        found = {name: self.groups[name] for name in ("posterior", "prior")}
        if self.is_linear and all("impulse_response" in each for each in found.values()):
            sizes = np.abs(found["posterior"]["impulse_response"].mean(DRAW).values[: found["prior"].sizes["lag"]])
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


def digest(groups: Groups, text: str = "") -> str:
    """Of all that a certificate's figures and predictions come from, and of `text`. Users may add to a trace."""
    found = hashlib.sha256((text + groups["posterior"].attrs.get(ATTRIBUTE, "")).encode())
    is_recent = json.loads(groups["posterior"].attrs.get(ATTRIBUTE, "{}")).get("format", 0) > 4
    for name, variables in (_ESSENTIAL | ({"posterior": "loss|[ABKCD]|intercept"} if is_recent else {})).items():
        held = groups.get(name, xr.Dataset())
        for variable in sorted(str(each) for each in held.data_vars if re.fullmatch(variables, str(each))):
            values = held.variables[variable].values
            found.update(f"{name} {variable} {values.shape}".encode())
            if variable != "A" or values.size <= _LARGEST_HASHED_A:
                found.update(np.ascontiguousarray(values, float).tobytes())
            elif is_hashed(held["A"], groups):
                found.update(np.ascontiguousarray(without_repeats(held["A"]).values, float).tobytes())
    return found.hexdigest()


def is_hashed(A: xr.DataArray, groups: Groups) -> bool:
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
