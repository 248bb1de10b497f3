"""Reading a trace of any format, whole or packed."""

import json
import math

import numpy as np

from paclti.bounds.claim import Claim
from paclti.bounds.kl import Kl, KlStatistics, psi, psi_by_projection
from paclti.bounds.renyi import Renyi, RenyiStatistics, Weighted, WeightedStatistics
from paclti.certificate.assessment import ATTRIBUTE, DRAW, FORMAT, ONE_STEP, STORED_KINDS, Assessment
from paclti.certificate.codec import from_json, to_json
from paclti.certificate.summary import Summary
from paclti.certificate.trace import DIGEST, Trace, digest, statistics_group
from paclti.certificate.verdict import summarise
from paclti.common.assumptions import ANY_LONG_RUN, LINEAR_PROCESS, STRETCHES, Assumption, Finding, advice
from paclti.common.errors import InputError
from paclti.common.kinds import Json
from paclti.common.names import GIVEN
from paclti.core.deployment import Widening
from paclti.core.evidence import Constants, Terms
from paclti.data.record import rows_to_arrive
from paclti.data.structure import channel_delays
from paclti.data.trend import Trend
from paclti.inference.traces import Groups
from paclti.matrices.stored import is_intact
from paclti.plant.pairs import Pair, Spread, has_effect, pair_of_lags
from paclti.storage.old_calendars import preprocessing_from_format_3
from paclti.storage.packing import unpacked

# Before format 3 a warning's code said what it disowned.
_DISOWNING = {
    "nonstationary": "the record does not look stationary",
    "heavy_tails": "the noise is heavy-tailed or not independent",
    "generator_mismatch": "the data contradict the generator",
    "limits_exceeded": "the data exceed the stated limits",
    "offsets_mismatch": "the data's mean is not at the offsets",
    "unchecked": "the record is too short to estimate the constants or check the assumptions",
}


def verified_trace(groups: Groups) -> Trace:
    if ATTRIBUTE not in getattr(groups.get("posterior"), "attrs", {}):
        raise InputError("The trace has lost its posterior group, or that group's attributes. Use it as it was made.")
    trace = read_trace(groups)
    _require_unedited(trace)
    return trace.with_statistics()


def _require_unedited(trace: Trace) -> None:
    """The assessment describes the draws as they were made, and would flatter any others."""
    posterior = trace.groups["posterior"]
    described = trace.assessment.description
    for name in ("statistics", *(["ladder"] if described.sampler.rungs else [])):
        trace.required(name)
    loss = posterior["loss"].values if "loss" in posterior else np.zeros(1)
    # A trace of format 1 got its digest only now, so its draws are also held against its own figures.
    is_whole = loss.shape == (described.settings.chains, described.settings.draws)
    is_same = is_whole and np.isclose(loss.mean(), described.empirical_loss, rtol=1e-9, atol=0)
    if not (is_same and posterior.attrs.get(DIGEST) == digest(trace.groups) and is_intact(trace)):
        raise InputError(
            "This trace was cut, thinned or edited after sampling, so what it records of its draws no longer "
            "describes them. Use the trace as it was made, or sample again with other chains and draws."
        )


def read_trace(groups: Groups) -> Trace:
    stored = json.loads(groups["posterior"].attrs[ATTRIBUTE])
    if stored["format"] > FORMAT:
        raise InputError(
            f"The trace has format {stored['format']}, and this paclti reads formats up to {FORMAT}. Upgrade paclti."
        )
    if stored["format"] == 1:
        return _from_format_1(groups, stored)
    if stored["format"] < 4:
        stored = _from_format_3(_from_format_2(stored) if stored["format"] == 2 else stored)
    return unpacked(Trace(groups, from_json(stored, Assessment)))


def _from_format_3(old: Json) -> Json:
    preprocessing = preprocessing_from_format_3(old["deployment"]["preprocessing"])
    if fingerprint := old.get("fingerprint"):
        preprocessing["landmarks"] = {"whole_rows": fingerprint["rows"], "whole_checksum": fingerprint["sha256"]}
    preprocessing["was_fitted"] = old["description"]["method"] != GIVEN
    pairs = {}
    for output, model in old.get("process_models", {}).items():
        noise = np.random.default_rng(0).standard_normal((1000, len(model["spread"]))) @ np.transpose(model["spread"])
        draws = model["parameters"] + np.vstack([noise, -noise]).reshape(-1, *np.shape(model["parameters"]))
        for source, own in zip(old["description"]["inputs"], draws.transpose(1, 0, 2), strict=True):
            pairs[output, source] = (
                pair_of_lags(output, source, own)
                if has_effect(own[:, 0])
                else Pair(output, source, gain=Spread.of(own[:, 0]))
            )
    pairs |= {(each["output"], each["input"]): Pair(**each) for each in old.get("undetermined", ())}
    return old | {
        "deployment": old["deployment"] | {"preprocessing": preprocessing},
        "plant": to_json(list(pairs.values())),
    }


def _from_format_2(old: Json) -> Json:
    """Format 2 saved warnings where there are now findings, and the parts of the preprocessing in several places."""
    described = old["description"]
    found = []
    for notice in old["notices"]:
        code = notice["code"]
        message = notice["message"]
        finding = advice(code, message)
        if code in _DISOWNING and (code != "unchecked" or described["evidence"] == "estimated"):
            finding = Finding(code, message, LINEAR_PROCESS, _DISOWNING[code])
        elif code == "replayed_input":
            finding = Finding(code, message, ANY_LONG_RUN, "the experiments are not independent")
        elif code == "not_converged" and message.startswith("The sampler"):
            finding = Finding(code, message, frozenset({Assumption.CONVERGED}), "the sampler has not converged")
        found.append(finding)
    for reason in old["model_free"]["reasons"] if old["model_free"] else ():
        found.append(Finding("unsteady_errors", f"The errors are not steady: {reason}.", STRETCHES, reason))
    claims = {
        key: claim | {"findings": to_json(found) if key == ONE_STEP else []} for key, claim in old["claims"].items()
    }
    described = with_later_settings(described)
    settings = described["settings"]
    deployment = old["deployment"]
    delays = channel_delays(np.broadcast_to(settings["delay"], len(described["inputs"])), len(described["outputs"]))
    preprocessing = {
        **{name: described[name] for name in ("inputs", "outputs")},
        **{name: deployment[name] for name in ("numbers", "calendar", "trend")},
        "sample_time": settings["sample_time"],
        "offsets": described["offsets"]["inputs"] + described["offsets"]["outputs"],
        "delays": delays.tolist(),
        "reads_outputs": settings["past_outputs"],
        "unsettled_rows": max(rows_to_arrive(int(delays.max())), settings.get("difference", 0)),
    }
    return old | {
        "claims": claims,
        "description": described,
        "deployment": deployment | {"preprocessing": preprocessing},
    }


def _from_format_1(groups: Groups, old: Json) -> Trace:
    """Format 1 saved its records by position, and of each statistic only the mean and its error."""
    lengths, _alpha, gaussian, variance, fourth_moment, scale, inflation = old["terms"]
    G1_squared, G2_squared, pareto_k, beta, squared_v, psi_by_eta = old["ingredients"]
    terms = Terms(tuple(lengths), gaussian, variance, fourth_moment, scale, inflation)
    models = old["models"]
    curve = old["curve"]
    kl = Kl.on_grid(terms)
    one_step = {
        "renyi": RenyiStatistics(_stand_ins(*G1_squared), _stand_ins(*G2_squared)),
        "weighted": WeightedStatistics(_stand_ins(*beta), _stand_ins(*squared_v)),
        "kl": KlStatistics(np.stack([_stand_ins(*each) for each in psi_by_eta], axis=-1)),
    }
    own = Constants(*(np.full((1, 1), value) for value in models["draw"]["constants"]))
    psi_as_saved = psi if gaussian else psi_by_projection
    draw = {
        "weighted": WeightedStatistics(own.beta, own.v),
        "kl": KlStatistics(np.stack([psi_as_saved(own, eta, terms) for eta in kl.etas], axis=-1)),
    }
    claims = {
        ONE_STEP: Claim(
            old["summary"]["empirical_loss"], terms, {"renyi": Renyi(), "weighted": Weighted(), "kl": kl}, one_step
        ),
        DRAW: Claim(models["draw"]["empirical_loss"], terms, {"weighted": Weighted(), "kl": kl}, draw),
    }
    findings = {
        "format": FORMAT,
        "description": old["summary"],
        "notices": [{"code": code, "message": message} for code, message in old["notices"]],
        "claims": {key: to_json(claim) for key, claim in claims.items()},
        "divergence": old["divergence"],
        "model_free": None,
        "constants_pareto_k": pareto_k,
        "models": {kind: {"distance": 0.0} | models[kind] for kind in (*STORED_KINDS, "average")},
        "draw_log_ratio": models["draw"]["log_ratio"],
        "identifiability": models["identifiability"],
        "error_covariance": old["error_covariance"],
        "correlations": old["correlations"],
        "curve": curve | {"bounds": {name: curve[name] for name in one_step}},
        "deployment": _plain_deployment(old),
    }
    return Trace.of(
        groups | {"statistics": statistics_group(claims)},
        from_json(_from_format_3(_from_format_2(findings)), Assessment),
    )


def _plain_deployment(old: Json) -> Json:
    """Format 1 did not measure how its errors cluster, so the monitor goes by its warnings."""
    inputs, outputs = (len(old["summary"][role]) for role in ("inputs", "outputs"))
    may_cluster = {code for code, _ in old["notices"]} & {"heavy_tails", "residuals_correlated"}
    return {
        "trend": to_json(Trend.none(inputs + outputs)),
        "calendar": None,
        "numbers": {},
        "widening": to_json(Widening([1], [[1.0] * outputs])),
        "monitor_rows": 50 if may_cluster or not old["summary"]["settings"]["past_outputs"] else 1,
        "settling": int(np.max(old["summary"]["settings"]["delay"], initial=0)),
    }


def with_later_settings(summary: Json) -> Json:
    """With the settings that earlier formats lacked, where today's default is not what they did."""
    offsets = "mean" if summary["evidence"] == "estimated" and summary["settings"]["standardize"] else "auto"
    later = {"pole_scale": 1.0, "offsets": offsets, "lag_prior": "flat"}
    return {"anchor": None, "skill": {}, "per_output": {}} | summary | {"settings": later | summary["settings"]}


def _stand_ins(mean: float, error: float) -> np.ndarray:
    """Two draws with this mean and this standard error."""
    if not math.isfinite(mean + error):
        return np.full((1, 2), math.inf)
    return mean + error * math.sqrt(2) * np.array([[-1.0, 1.0]])


def summary_of(written: Json, trace: Trace) -> Summary:
    """A summary of any format. What a bound did not say before format 4 is worked out from the trace.

    That is its caps and, before format 3, whether it stands.
    """
    summary = with_later_settings(written)
    if "bound" not in summary["bounds"]["kl"]:
        fresh = to_json(summarise(trace, summary["confidence"], summary["bound"]))
        for kind in {"bounds", "per_output", "horizons"} & set(summary):
            summary[kind] = {name: fresh[kind][name] | saved for name, saved in summary[kind].items()}
    return from_json(summary, Summary)
