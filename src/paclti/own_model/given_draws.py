"""Draws that the user made, as a rung of the ladder."""

from collections.abc import Mapping

import numpy as np

from paclti.common.assumptions import clear
from paclti.common.errors import InputError
from paclti.common.kinds import UserData
from paclti.inference.diagnostics import error_of_mean, site_faults
from paclti.inference.ladder import Rung, covariance_root
from paclti.inference.target import Values
from paclti.inference.traces import groups_of, sampler_statistics, variable_of
from paclti.own_model.shapes import MisfitError
from paclti.own_model.target import OwnModelTarget

FEWEST_DRAWS = 10  # a chain
_TESTED_ENTRIES = 100  # of Stein's matrix, beside its diagonal: those that are furthest off
_FAR_OFF = 0.3  # standard deviations, by which the draws' mean or spread must be wrong for them to be refused


def latent_values(given: UserData, shapes: dict[str, list[int]]) -> Values:
    """As (chain, draw, ...)."""
    values = {}
    for name, shape in shapes.items():
        found = variable_of(given, name, 1.0)
        if found is not None and found.ndim == 1 + len(shape) and isinstance(given, Mapping) and not groups_of(given):
            found = found[None]  # one chain's samples
        if found is None or list(found.shape[2:]) != shape or found.shape[1] < FEWEST_DRAWS:
            seen = "lack it" if found is None else f"have shape {found.shape}"
            raise MisfitError(
                f"The draws are too few, or of another model: its site {name!r} has shape {tuple(shape)}, and they "
                f"{seen}. Give at least {FEWEST_DRAWS} draws of this model, as an MCMC object, its dict of samples or "
                "an ArviZ trace.",
                progress=3,
            )
        values[name] = found
    return values


def adopted(given: UserData, target: OwnModelTarget, rng: np.random.Generator) -> tuple[Rung | None, bool]:
    """The rung at t = 1, and whether it follows the model's posterior. If not, its chains show why.

    Draws of a model whose states are summed out here often mix badly. They are then only a start, and there is no rung.
    """
    latent = latent_values(given, target.model.call.shapes)
    shape = next(iter(latent.values())).shape[:2]
    flat = target.positions_of({name: np.concatenate(each) for name, each in latent.items()})
    potential, gradient = target.sampler.energy(target.data(1.0))(flat)
    positions = flat.reshape(*shape, -1)
    statistics = sampler_statistics(given, 1.0, shape) | {"lp": -potential.reshape(shape)}
    is_finite = np.isfinite(flat).all(axis=0) & np.isfinite(gradient).all(axis=0)
    is_off = _is_off(positions, gradient.reshape(positions.shape)) if is_finite.all() else ~is_finite
    if target.model.call.summed_out and (is_off.any() or site_faults(latent, statistics["diverging"])):
        target.start_near(np.median(flat, axis=0))
        return None, True
    if is_off.any() and not (is_finite.all() and site_faults(latent, statistics["diverging"])):
        raise InputError(
            f"The draws of {target.site_of_coordinate()[is_off.argmax()]!r} are not from this model's posterior given "
            "these data: they are of a guide, of another model or of other data. Sample the model on all the rows "
            "that are not held out, with the same model_kwargs; or leave posterior out, and it is sampled here."
        )
    return Rung(positions, statistics, target.complete(positions, 1.0, rng)), not is_off.any()


def _is_off(positions: np.ndarray, gradients: np.ndarray) -> np.ndarray:
    """For each coordinate, by Stein's identities: draws of exp(−V) have E ∇V = 0 and E (θ − E θ) ∇Vᵀ = I.

    The whole matrix is needed, whitened, because mean-field draws meet its diagonal exactly.
    """
    dimension = positions.shape[-1]
    root = covariance_root(np.concatenate(positions))
    white = (positions - positions.mean(axis=(0, 1))) @ np.linalg.pinv(root).T
    pulls = (gradients - gradients.mean(axis=(0, 1))) @ root
    excess = np.concatenate(white).T @ np.concatenate(pulls) / white[..., 0].size - np.eye(dimension)
    errors_allowed = clear(2 * dimension * (dimension + 1))

    def is_clear(series: np.ndarray) -> bool:
        return abs(series.mean()) > max(_FAR_OFF, errors_allowed * error_of_mean(series))

    found = np.array([is_clear(each / max(each.std(), 1e-300)) for each in np.moveaxis(gradients, -1, 0)])
    largest = np.argsort(-np.abs(excess), axis=None)[:_TESTED_ENTRIES]
    for row, column in {
        *zip(*np.divmod(largest, dimension), strict=True),
        *((each, each) for each in range(dimension)),
    }:
        found[row] |= is_clear(white[..., row] * pulls[..., column] - (row == column))
    return found
