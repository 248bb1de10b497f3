"""Probes of a model: the data are changed, and what moves shows which site holds each error, and what it reads.

A model that passes is not proved causal. One that fails would get a false bound.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from numpyro.distributions.transforms import biject_to

from paclti.common.kinds import PyTree
from paclti.inference.target import Values
from paclti.own_model.call import Column, OwnModel
from paclti.own_model.draws import Details, Program, Runner
from paclti.own_model.shapes import MisfitError, unconstrained_shape
from paclti.stepping.sites import Site, centre_of, is_latent

_JITTERS = np.repeat([0.02, 0.1, 0.3, 0.6], 2)  # of the unconstrained sites, about their priors' centres
_ROUNDING = 1e-7  # relative; far above float64, since a long recursion adds it up
_WILD = 1e6  # times an output's range: beyond it a change of the output is lost in the error's rounding
_FORGOTTEN = 0.01  # of the error's RMS
_ONLY_EARLIER = (
    "A row may be predicted only from earlier outputs and from inputs up to its own, or the bound would be false. "
    "Check the indices, and keep statistics of the whole record, such as y.mean() and y.std(), out of the mean and the "
    "noise level. They may scale a prior."
)


class Probed(NamedTuple):
    model: OwnModel
    reads_outputs: bool
    has_feedthrough: bool
    scaled_priors: list[str]  # the latent sites whose priors depend on the data
    trained_mean: bool  # whether trained `numpyro.param` values move the predictions


def probe(model: OwnModel, rows: np.ndarray, washout: int, observed: str | None) -> Probed:
    """On the prepared rows of the longest segment."""
    call = model.call
    runner = Runner(model, len(rows))
    values = near_centre(model, rows)[1]
    values = _tame(values, runner.details(values, rows), rows, model)
    base = runner.details(values, rows)
    everywhere = runner.details(values, _with_later(rows, 0, 2 * rows[::-1] - rows.min(axis=0)))
    moved = [name for name in base.others if _differs(base.others[name], everywhere.others[name]).any()]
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
        call = replace(call, columns=_columns(runner, values, rows, base, observed, likelihoods))
        runner.model = replace(model, call=call)
        call = replace(call, start=_start(runner, values, rows, washout))
        reads = _reads(runner, values, rows)
    elif "D" in base.others:
        reads = True, True
    return Probed(
        model=replace(model, call=call),
        reads_outputs=reads[0] or not call.inputs,
        has_feedthrough=reads[1],
        scaled_priors=[name for name in moved if name in call.shapes],
        trained_mean=bool(call.params) and _params_matter(replace(model, call=call), values, rows, base),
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
            return transform(jnp.nan_to_num(free, posinf=0, neginf=0) + jitter * jnp.cos(phase + 2.4 * counter))

        sites = {name: site for name, site in model.run(rows, near, is_trained=False).items() if is_latent(site)}
        free = {name: biject_to(site["fn"].support).inv(site["value"]) for name, site in sites.items()}
        return free, {name: site["value"] for name, site in sites.items()}

    probes = np.append(0, _JITTERS), 1.7 * np.arange(1 + len(_JITTERS))
    free, values = Program(jax.vmap(one, (0, None)), model)(probes, rows)
    return free, {name: each[1:] for name, each in values.items()}


def _tame(values: Values, details: Details, rows: np.ndarray, model: OwnModel) -> Values:
    """Without the draws whose predictions blow up."""
    limit = _WILD * np.abs(rows[:, model.call.inputs :]).max()
    is_tame = np.ones(len(_JITTERS), bool)
    for each in details.by_row.values():
        is_tame &= (np.abs(each.errors) < limit).all(axis=(1, 2))
    if not is_tame.any():
        raise MisfitError(
            "The model's predictions are NaN or blow up near the centre of its priors. Check that it can take these "
            "data, and centre its priors on a stable predictor.",
            progress=4,
        )
    return {name: each[is_tame] for name, each in values.items()}


def _differs(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Beyond rounding, which goes with the size of a draw's values. What is not finite in both tells nothing."""
    sizes = np.abs(np.nan_to_num(first, posinf=0, neginf=0))
    size = np.median(sizes.reshape(len(first), -1), axis=1).reshape(-1, *(1,) * (first.ndim - 1))
    with np.errstate(invalid="ignore"):
        return np.isfinite(first) & np.isfinite(second) & (np.abs(first - second) > _ROUNDING * (size + sizes))


def _with_later(rows: np.ndarray, row: int, later: np.ndarray, columns: slice = slice(None)) -> np.ndarray:
    changed = rows.copy()
    changed[row:, columns] = np.broadcast_to(later, rows.shape)[row:, columns]
    return changed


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
            if _differs(before.errors, after.errors)[:, :place].any():
                faults.append(f"The site {name!r} reads outputs that come after the row it predicts. {_ONLY_EARLIER}")
                continue
            slopes = (after.errors - before.errors)[:, place] / step
            for index in np.flatnonzero(_differs(before.values, after.values)[:, place].any(axis=0)).tolist():
                sign = int(np.sign(slopes[0, index]))
                if sign and np.allclose(slopes[:, index], sign, rtol=0, atol=1e-5):
                    is_output = np.allclose(before.values[0, place:, index], rows[row:, channel], rtol=1e-9, atol=0)
                    found.append(Column(name, index, sign, is_output))
                elif _differs(before.values - before.errors, after.values - after.errors)[:, place, index].any():
                    faults.append(f"The mean of the site {name!r} reads the very row that it predicts. {_ONLY_EARLIER}")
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


def _futures(rows: np.ndarray) -> Iterator[np.ndarray]:
    """Other values for later rows: some within the record's range, and some beyond it."""
    low, high = rows.min(axis=0), rows.max(axis=0)
    yield from (rows[::-1], low, 2 * high - low, 2 * low - high)


def _reader_of_future(runner: Runner, values: Values, rows: np.ndarray, row: int, first: int) -> str | None:
    """What, in the rows from `first` to `row`, moves with the outputs from `row` on or with the inputs after it."""
    inputs = runner.model.call.inputs
    base = runner.details(values, rows).by_row
    for later in _futures(rows):
        changed = _with_later(_with_later(rows, row, later, slice(inputs, None)), row + 1, later)
        found = runner.details(values, changed).by_row
        for name in runner.sites:
            before, after = base[name], found[name]
            lead = len(rows) - before.errors.shape[1]
            earlier, up_to = (slice(max(first - lead, 0), max(stop - lead, 0)) for stop in (row, row + 1))
            means = before.values - before.errors, after.values - after.errors
            if _differs(before.errors, after.errors)[:, earlier].any() or _differs(*means)[:, up_to].any():
                return f"The mean of the site {name!r}"
            if _differs(before.at_fixed_value, after.at_fixed_value)[:, up_to].any():
                return f"The noise level of the site {name!r}"
    return None


def _start(runner: Runner, values: Values, rows: np.ndarray, washout: int) -> int:
    """The first row from which the model is causal. Those before it may start its recursion, as y[:12].mean() does."""
    base = runner.details(values, rows).by_row
    start = lead = max(len(rows) - base[name].errors.shape[1] for name in runner.sites)
    if _reader_of_future(runner, values, rows, lead, lead):
        start = max(lead, washout, 1)
        while 2 * start < len(rows) / 4 and _reader_of_future(runner, values, rows, start, start):
            start *= 2
    require_causal(runner, values, rows, start)
    shorter = runner.details(values, rows[: (length := (start + len(rows)) // 2)]).by_row
    for name in runner.sites:
        kept = shorter[name].errors.shape[1]
        if kept and _differs(base[name].errors[:, :kept], shorter[name].errors)[:, start - length :].any():
            raise MisfitError(
                f"The mean of the site {name!r} depends on how many rows there are, so later rows would change earlier "
                "predictions. Count time in rows or in a fixed unit, and not as a share of len(y).",
                progress=5,
            )
    return start


def require_causal(runner: Runner, values: Values, rows: np.ndarray, start: int) -> None:
    for row in (start, (start + len(rows)) // 2, len(rows) - 2):
        if reader := _reader_of_future(runner, values, rows, row, start):
            raise MisfitError(f"{reader} reads its own row's output, or a later row. {_ONLY_EARLIER}", progress=5)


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
        return any(_differs(base[name].errors, found[name].errors)[:, rows_seen].any() for name in runner.sites)

    place = row - len(rows)
    return moves(range(inputs, rows.shape[1]), slice(place + 1, None)), moves(range(inputs), slice(place, place + 1))


def _params_matter(model: OwnModel, values: Values, rows: np.ndarray, trained: Details) -> bool:
    untrained = Runner(replace(model, call=replace(model.call, params={})), len(rows)).details(values, rows)
    matrices = [
        (trained.others[name], untrained.others[name])
        for name in "ABKCD"
        if model.call.records_matrices and name in trained.others
    ]
    errors = [(trained.by_row[each.site].errors, untrained.by_row[each.site].errors) for each in model.call.columns]
    return any(_differs(*pair).any() for pair in errors or matrices)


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
