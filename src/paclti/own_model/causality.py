"""Probes of a model: the data are changed, and what moves shows which site holds each error, and what it reads.

A model that passes is not proved causal. One that fails would get a false bound.
"""

from dataclasses import replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from numpyro.distributions.transforms import biject_to

from paclti.common.kinds import PyTree
from paclti.inference.target import Values
from paclti.own_model.call import Column, OwnModel
from paclti.own_model.leaks import (
    ONLY_EARLIER,
    differs,
    reader_of_future,
    require_causal,
    require_causal_at_each_row,
    with_later,
)
from paclti.own_model.runner import Details, Program, Runner
from paclti.own_model.shapes import MisfitError, unconstrained_shape, with_ranges
from paclti.stepping.sites import Site, centre_of, is_latent

_JITTERS = np.repeat([0.02, 0.1, 0.3, 0.6], 2)  # of the unconstrained sites, about their priors' centres
_WIDE_JITTERS = np.repeat([2.0, 5.0], 12)  # at which a recursion may be slow, so that what starts it still shows later
_WILD = 1e6  # times an output's range: beyond it a change of the output is lost in the error's rounding
_FORGOTTEN = 0.01  # of the error's RMS


class Probed(NamedTuple):
    model: OwnModel
    reads_outputs: bool
    has_feedthrough: bool
    scaled_priors: list[str]  # the latent sites whose priors depend on the data
    trained_mean: bool  # whether trained `numpyro.param` values move the predictions
    trained_density: bool  # or their distributions


def probe(model: OwnModel, rows: np.ndarray, washout: int, observed: str | None) -> Probed:
    """On the prepared rows of the longest segment."""
    call = model.call
    runner = Runner(model, len(rows))
    drawn = near_centre(model, rows)[1]
    is_tame = _are_tame(runner.details(drawn, rows), rows, model)
    is_near = is_tame & (np.arange(len(is_tame)) < len(_JITTERS))
    values, wide = ({name: each[kept] for name, each in drawn.items()} for kept in (is_near, is_tame))
    base = runner.details(values, rows)
    everywhere = runner.details(values, with_later(rows, 0, 2 * rows[::-1] - rows.min(axis=0)))
    moved = [name for name in base.others if differs(base.others[name], everywhere.others[name]).any()]
    if matrices := [
        name for name in moved if name in set("ABKCD") and name not in call.shapes and call.records_matrices
    ]:
        raise MisfitError(
            f"The matrix {matrices[0]!r} depends on the data that are passed, so the prior rows alone would give "
            "another predictor. Build it from the sites alone.",
            progress=5,
        )
    likelihoods = [name for name in moved if name not in call.shapes]
    call = replace(call, other_likelihoods=likelihoods)
    reads = True, False
    if call.time_axes or not (call.records_matrices and likelihoods):
        call = replace(
            call, columns=with_ranges(model, rows, _columns(runner, values, rows, base, observed, likelihoods))
        )
        runner.model = replace(model, call=call)
        call = replace(call, start=_start(runner, values, rows, washout))
        require_causal(runner, wide, rows, call.start, min(call.start, max(washout, 1)))
        require_causal_at_each_row(runner, values, rows, call.start)
        call = replace(call, takes_gaps=bool(call.summed_out) and _takes_gaps(runner, values, rows))
        reads = _reads(runner, values, rows)
    elif "D" in base.others:
        reads = True, True
    trained = _params_matter(replace(model, call=call), values, rows, base) if call.params else (False, False)
    return Probed(
        model=replace(model, call=call),
        reads_outputs=reads[0] or not call.inputs,
        has_feedthrough=reads[1],
        scaled_priors=[name for name in moved if name in call.shapes],
        trained_mean=trained[0],
        trained_density=trained[1],
    )


def near_centre(model: OwnModel, rows: np.ndarray) -> tuple[Values, Values]:
    """Some values of the latent sites, unconstrained and constrained. The first is at the priors' centres."""

    def one(nudge: PyTree, rows: PyTree) -> PyTree:
        jitter, phase = nudge
        places = {name: index for index, name in enumerate(model.call.shapes)}

        def near(site: Site) -> PyTree:
            transform = biject_to(site["fn"].support)
            shape = unconstrained_shape(site)
            centre = centre_of(site["fn"])
            free = 0.0 if centre is None else transform.inv(jnp.broadcast_to(centre, transform.forward_shape(shape)))
            counter = jnp.arange(np.prod(shape, dtype=int)).reshape(shape) + 7 * places[site["name"]]
            return transform(
                jnp.nan_to_num(free, posinf=0, neginf=0) + jitter * jnp.cos(phase + (2.4 + phase) * counter)
            )

        sites = {name: site for name, site in model.run(rows, near, is_trained=False).items() if is_latent(site)}
        free = {name: biject_to(site["fn"].support).inv(site["value"]) for name, site in sites.items()}
        return free, {name: site["value"] for name, site in sites.items()}

    probes = np.concatenate([[0], _JITTERS, _WIDE_JITTERS]), 1.7 * np.arange(1 + len(_JITTERS) + len(_WIDE_JITTERS))
    free, values = Program(jax.vmap(one, (0, None)), model)(probes, rows)
    return free, {name: each[1:] for name, each in values.items()}


def _are_tame(details: Details, rows: np.ndarray, model: OwnModel) -> np.ndarray:
    """For each draw, whether its predictions do not blow up. A vague first state may make the first ones do so."""
    limit = _WILD * np.abs(rows[:, model.call.inputs :]).max()
    is_tame = np.ones(len(_JITTERS) + len(_WIDE_JITTERS), bool)
    for each in details.by_row.values():
        is_tame &= (np.abs(each.errors[:, each.errors.shape[1] // 10 :]) < limit).all(axis=(1, 2))
    if not is_tame[: len(_JITTERS)].any():
        raise MisfitError(
            "The model's predictions are NaN or blow up near the centre of its priors. Check that it can take these "
            "data, and centre its priors on a stable predictor.",
            progress=4,
        )
    return is_tame


def _with_other_value(rows: np.ndarray, row: int, channel: int) -> np.ndarray:
    """Another of the record's own, so that it lies where the model has density."""
    changed = rows.copy()
    changed[row, channel] = rows[np.argmax(np.abs(rows[:, channel] - rows[row, channel])), channel]
    return changed


def _columns(
    runner: Runner, values: Values, rows: np.ndarray, base: Details, observed: str | None, factors: list[str]
) -> list[Column]:
    """For each output, the column of an observed site that moves one for one with it."""
    inputs = runner.model.call.inputs
    row = 3 * len(rows) // 4
    place = row - len(rows)  # counted from the end, where all sites agree
    columns = []
    for channel in range(inputs, rows.shape[1]):
        changed = _with_other_value(rows, row, channel)
        step = changed[row, channel] - rows[row, channel]
        found = []
        faults = []
        for name, after in runner.details(values, changed).by_row.items():
            before = base.by_row[name]
            if observed not in (None, name) or not -place <= before.errors.shape[1] <= len(rows):
                continue
            if differs(before.errors, after.errors)[:, :place].any():
                faults.append(f"The site {name!r} reads outputs that come after the row it predicts. {ONLY_EARLIER}")
                continue
            slopes = (after.errors - before.errors)[:, place] / step
            for index in np.flatnonzero(differs(before.values, after.values)[:, place].any(axis=0)).tolist():
                sign = int(np.sign(slopes[0, index]))
                if sign and np.allclose(slopes[:, index], sign, rtol=0, atol=1e-5):
                    is_output = np.allclose(before.values[0, place:, index], rows[row:, channel], rtol=1e-9, atol=0)
                    found.append(Column(name, index, sign, is_output))
                elif differs(before.values - before.errors, after.values - after.errors)[:, place, index].any():
                    faults.append(f"The mean of the site {name!r} reads the very row that it predicts. {ONLY_EARLIER}")
                else:
                    faults.append(
                        f"What the site {name!r} observes does not move one for one with the output, so it gives no "
                        "error in the output's units. If it observes ln y or a scaled y, give those values as y. If it "
                        "observes a residual, that must not read its own row in any other way."
                    )
        if len(found) > 1:
            names = ", ".join(repr(each.site) for each in found)
            raise MisfitError(f"Several sites observe the same output: {names}. Name one, with observed=.", progress=5)
        if not found:
            raise MisfitError(faults[0] if faults else _why_unobserved(runner, factors), progress=4 + bool(faults))
        columns += found
    return columns


def _why_unobserved(runner: Runner, factors: list[str]) -> str:
    if factors:
        return (
            f"The site {factors[0]!r} gives a density but no mean for each row, so the model's predictions are "
            "unknown. Observe y row by row, as in numpyro.sample('obs', Normal(mean, scale), obs=y), or record the "
            "predictor's matrices A, K and C with numpyro.deterministic."
        )
    return (
        "No site observes each output up to its last row: the model ignores its argument "
        f"{runner.model.call.y.name or 'y'}, or a part of it. Let it observe the outputs that it is called with, and "
        "no data from outside."
    )


def _start(runner: Runner, values: Values, rows: np.ndarray, washout: int) -> int:
    """The first row from which the model is causal. Those before it may start its recursion, as y[:12].mean() does."""
    base = runner.details(values, rows).by_row
    start = lead = max(len(rows) - base[name].errors.shape[1] for name in runner.sites)
    if reader_of_future(runner, values, rows, lead, lead):
        start = max(lead, washout, 1)
        while 2 * start < len(rows) / 4 and reader_of_future(runner, values, rows, start, start):
            start *= 2
    require_causal(runner, values, rows, start, start)
    shorter = runner.details(values, rows[: (length := (start + len(rows)) // 2)]).by_row
    for name in runner.sites:
        kept = shorter[name].errors.shape[1]
        if kept and differs(base[name].errors[:, :kept], shorter[name].errors)[:, start - length :].any():
            raise MisfitError(
                f"The mean of the site {name!r} depends on how many rows there are, so later rows would change earlier "
                "predictions. Count time in rows or in a fixed unit, and not as a share of len(y).",
                progress=5,
            )
    return start


def _takes_gaps(runner: Runner, values: Values, rows: np.ndarray) -> bool:
    """Whether a missing output leaves all else finite. It does not if the model reads that output itself."""
    call = runner.model.call
    gap = len(rows) // 2
    holed = rows.copy()
    holed[gap, call.inputs :] = np.nan
    found = runner.details(values, holed)
    later = [
        each[:, gap + 1 - len(rows) :] for site in found.by_row.values() for each in (site.errors, site.log_densities)
    ]
    return not call.y.is_whole and all(np.isfinite(each).all() for each in [*later, *found.others.values()])


def _reads(runner: Runner, values: Values, rows: np.ndarray) -> tuple[bool, bool]:
    """Whether predictions read past outputs, and present inputs."""
    inputs = runner.model.call.inputs
    row = len(rows) // 2
    base = runner.details(values, rows).by_row

    def moves(channels: range, rows_seen: slice) -> bool:
        changed = rows
        for channel in channels:
            changed = _with_other_value(changed, row, channel)
        found = runner.details(values, changed).by_row
        return any(differs(base[name].errors, found[name].errors)[:, rows_seen].any() for name in runner.sites)

    place = row - len(rows)
    return moves(range(inputs, rows.shape[1]), slice(place + 1, None)), moves(range(inputs), slice(place, place + 1))


def _params_matter(model: OwnModel, values: Values, rows: np.ndarray, trained: Details) -> tuple[bool, bool]:
    """To the predictions, and to their distributions."""
    untrained = Runner(replace(model, call=replace(model.call, params={})), len(rows)).details(values, rows)
    matrices = [
        (trained.others[name], untrained.others[name])
        for name in "ABKCD"
        if model.call.records_matrices and name in trained.others
    ]
    errors = [(trained.by_row[each.site].errors, untrained.by_row[each.site].errors) for each in model.call.columns]
    densities = [
        (trained.by_row[each.site].log_densities, untrained.by_row[each.site].log_densities)
        for each in model.call.columns
    ]
    return any(differs(*pair).any() for pair in errors or matrices), any(differs(*pair).any() for pair in densities)


def memory_of(runner: Runner, values: Values, rows: np.ndarray) -> int | None:
    """The rows of past from which these draws predict as they do from the whole record; None if no number will do."""
    start = runner.model.call.start
    whole = runner.errors(values, rows)
    usual = np.sqrt(np.mean(whole[:, len(rows) // 2 :] ** 2, axis=(0, 1)))
    lasts = len(rows) - 1 - np.array([0, 1, len(rows) // 7])
    memory = max(start, 1)
    while memory < len(rows) // 2:
        windows = [runner.errors(values, rows[last - memory : last + 1], len(rows))[:, -1] for last in lasts]
        if (np.abs(np.stack(windows, axis=1) - whole[:, lasts]) <= _FORGOTTEN * usual).all():
            return memory
        memory *= 2
    return None
