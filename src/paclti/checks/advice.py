"""Warnings that leave the bound standing, but say why the predictor is poorer than it could be."""

from collections.abc import Iterator
from itertools import combinations

import numpy as np

from paclti.checks.case import Case
from paclti.common.assumptions import Finding, advice
from paclti.data.detrending import holds_a_change_of_clock, local_time
from paclti.data.record import count_rows, with_history
from paclti.data.regression import lagged_rows

_SWAMPING = 0.95  # of the loss, in one output
_AT_THE_CAP = 0.005  # the distance from max_pole
_FAINT = 1e-4  # of an input's variance, in its weakest direction


def of_the_data(case: Case) -> Iterator[Finding]:
    """What was noticed while they were read."""
    return (advice(*notice) for notice in case.record.dataset.notices)


def repeating_times(case: Case) -> Iterator[Finding]:
    if (clock := case.record.dataset.clock) and clock.resolution > clock.step:
        yield advice(
            "times_repeat",
            f"Each time comes about {clock.resolution / clock.step:.0f} times. That was taken for a clock which "
            "is printed too coarsely. If the rows are of several units, name a file's column of units with "
            "experiment=, or index a frame by unit and time.",
        )


def season_clock(case: Case) -> Iterator[Finding]:
    settings = case.problem.settings
    dataset = case.record.origin.dataset
    local = local_time(dataset, settings.seasons or ())
    if (
        local
        and settings.season_clock == "auto"
        and not holds_a_change_of_clock(local, dataset, case.record.split.prior)
    ):
        yield advice(
            "season_clock",
            "The prior rows hold no change of clock, so the seasons were taken to follow elapsed time, as the sun "
            "does. If they follow the local clock, as offices do, give season_clock='local', or they will be an hour "
            "out after the next change.",
        )


def start_up_cost(case: Case) -> Iterator[Finding]:
    record = case.record
    if any(notice.code == "gaps" for notice in record.dataset.notices):
        unused = count_rows(record.whole) - sum(map(count_rows, record.split))
        yield advice("gaps", f"Another {unused:,} row(s) were run but not scored, while the predictor settled.")


def excitation(case: Case) -> Iterator[Finding]:
    """Are the inputs persistently exciting of twice the order?"""
    record = case.record
    order = case.problem.effective_order
    names = record.dataset.inputs
    spans = with_history(record.whole, 2 * order - 1)
    if not names or not spans:
        return
    covariance = record.dataset.moments[1]
    for first, second in combinations(range(len(names)), 2):
        if covariance[first, second] ** 2 > (1 - 1e-6) * covariance[first, first] * covariance[second, second]:
            yield advice(
                "poor_excitation",
                f"The input {names[second]!r} is a multiple of {names[first]!r}, so their effects cannot be told "
                "apart, and the bound applies only while they keep moving together. Leave one of them out.",
            )
            return
    table = lagged_rows(record, spans, 2 * order - 1)
    columns = table.root[:, table.columns(range(2 * order), range(len(names)))]
    weakest = np.linalg.svd(columns / np.linalg.norm(columns, axis=0).clip(1e-300), compute_uv=False)[-1] ** 2
    # A few steps give full rank in a finite record, but not in the long run.
    moves = np.sum([np.count_nonzero(np.diff(chunk, axis=0), axis=0) for chunk in record.dataset.chunks()], axis=0)
    laziest = int(np.argmin(moves[: len(names)]))
    seen = None
    if moves[laziest] < 2 * order:
        seen = f"{names[laziest]!r} moves only {moves[laziest]} time(s)"
    elif weakest < _FAINT:
        seen = f"its weakest direction has {weakest:.1g} of its variance"
    if seen:
        yield advice(
            "poor_excitation",
            f"The input is not persistently exciting of order {2 * order}: {seen}. The bound applies to inputs like "
            "this one, but the model is not pinned down for others. Before you rely on it for those, record with a "
            "richer input.",
        )


def crowded_cap(case: Case) -> Iterator[Finding]:
    if not (case.problem.has_free_poles and case.matrices):
        return
    max_pole = case.problem.settings.max_pole
    crowding = float(np.mean(case.matrices.pole_radii(case.draws.predictors.thinned(5)) > max_pole - _AT_THE_CAP))
    if crowding > 0.3:
        yield advice(
            "pole_at_cap",
            f"In {crowding:.0%} of the draws a pole of the predictor is at the cap, max_pole = {max_pole:g}. "
            "Raise the cap, or use family='arx', which has none.",
        )


def swamping(case: Case) -> Iterator[Finding]:
    covariance = case.draws.scores.covariance
    outputs = case.record.dataset.outputs
    shares = np.diag(covariance) / np.trace(covariance)
    if case.problem.settings.weights is None and len(outputs) > 1 and shares.max() > _SWAMPING:
        yield advice(
            "output_dominates",
            f"The output {outputs[int(shares.argmax())]!r} makes up {shares.max():.1%} of the loss, so the overall "
            "bound says little about the others. Read each output's own, or use weights='noise' to count them equally.",
        )
