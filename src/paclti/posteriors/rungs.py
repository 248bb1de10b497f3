"""A fit from the rungs of any ladder: of a user's model, or one that was sampled elsewhere."""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from paclti.core.losses import Losses
from paclti.core.problem import Problem
from paclti.inference.divergence import Divergence
from paclti.inference.health import sampler_health
from paclti.inference.mbar import Mbar, Tilt
from paclti.inference.target import Values
from paclti.posteriors.fit import Fit, RungTrace


class ScoredRung(NamedTuple):
    draws: Losses
    tilt: Tilt  # what is tempered, which need not be their loss
    statistics: Values


def ladder_fit(
    problem: Problem,
    rungs: Mapping[float, ScoredRung],
    temperature: float,
    divergence: Divergence,
    remedy: str = "Raise draws and warmup.",
) -> Fit:
    """The rungs ascend from 0, and one is at `temperature`. `remedy` is for chains that have not converged."""
    draws, tilt, statistics = rungs[temperature]
    nearest = min(rungs, key=lambda at: abs(at - 2 * temperature))
    squared = rungs[nearest].draws.with_weights((nearest - 2 * temperature) * rungs[nearest].tilt.level)
    health, findings = sampler_health(
        draws.loss,
        draws.predictors.invariants(),
        int(statistics["diverging"].sum()),
        [each.statistics["diverging"] for each in rungs.values()],
        divergence.reliable,
        remedy,
    )
    chains, count = np.min([each.draws.loss.shape for each in rungs.values()], axis=0)
    alike = np.s_[:chains, :count]  # the trace's `ladder` has one shape for all rungs
    most_likely = draws.likeliest(statistics.get("lp", -tilt.level))
    at_mean = draws.predictors.at_mean
    log_ratio = -temperature * tilt.level - Mbar({at: each.tilt for at, each in rungs.items()}).log_z(temperature)
    return replace(
        Fit.of(problem, rungs[0.0].draws, draws, divergence, log_ratio, squared),
        inverse_temperature=temperature,
        most_likely=most_likely,
        mean=Losses.of(draws.evidence, at_mean) if at_mean else most_likely,
        health=health,
        findings=tuple(findings),
        ladder={
            at: RungTrace(
                Tilt.of_loss(each.tilt.level[alike]),
                each.draws.loss[alike],
                {name: values[alike] for name, values in each.statistics.items()},
            )
            for at, each in rungs.items()
        },
        sample_stats=statistics,
    )
