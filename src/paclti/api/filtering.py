"""The entrance for summing out a model's latent states."""

from collections.abc import Callable, Collection

from paclti.common.errors import InputError
from paclti.filtering.model import Filtered


def filtered(model: Callable[..., object], *, sites: Collection[str] | str | None = None) -> Filtered:
    """The same NumPyro model, with the latents that it samples for each row summed out by a filter.

    What is left has only the other sites, and observes each row given the rows before it. So NUTS and SVI move a few
    parameters, and not the whole path. The filter is exact for a finite state, and for a linear one with Gaussian
    noise. For any other Gaussian state it is an approximation. An output that is NaN or masked is passed over.

    Parameters
    ----------
    model
        It samples its states in NumPyro's `scan`, as a `GaussianRandomWalk` or a `GaussianStateSpace`, or as
        innovations that go through `cumsum` or `jax.lax.scan`.
    sites
        The latent sites to sum out. By default they are those that are about as long as what is observed.

    Returns
    -------
    callable
        A model with the same arguments. Its method `smoothed` is another, which records a draw of the states.

    Raises
    ------
    InputError
        When it is called, if the states cannot be summed out. The message names the site and the operation.

    Examples
    --------
    >>> def local_level(y):
    ...     step, noise = numpyro.sample("scales", dist.HalfNormal(1).expand([2]))
    ...     level = numpyro.sample("level", dist.GaussianRandomWalk(step, len(y)))
    ...     numpyro.sample("y", dist.Normal(level, noise), obs=y)
    >>> plain = paclti.filtered(local_level)
    """
    if not callable(model):
        raise InputError(f"model must be a NumPyro function, but is a {type(model).__name__}.")
    if isinstance(model, Filtered):
        return filtered(model.model, sites=model.sites if sites is None else sites)
    return Filtered(model, [sites] if isinstance(sites, str) else sites)
