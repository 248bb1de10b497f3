"""Certificates of several posteriors for the same data, prior and λ."""

import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from paclti.api.certificate import Certificate
from paclti.api.entrance import takes_settings
from paclti.api.problems import problem_of
from paclti.common import values
from paclti.common.errors import InputError
from paclti.common.kinds import Axes, Json, Keywords, UserData
from paclti.common.names import GUIDES
from paclti.linear.fitting.methods import fits
from paclti.plant.fitting import fitting_plant
from paclti.views import bound_plots, html, text
from paclti.views.comparison import Compared


class Comparison(Mapping[str, Certificate]):
    """A certificate for "nuts" and for each guide, by name. Print it for the table.

    Examples
    --------
    >>> sampled = paclti.compare(y, x, order=2)["nuts"]  # doctest: +SKIP
    """

    def __init__(self, names: Iterable[str], certificates: Iterator[Certificate], started: float) -> None:
        """The certificates are made as they are asked for, and so are timed here."""
        self._certificates: dict[str, Certificate] = {}
        self._rows: dict[str, Compared] = {}
        for name, certificate in zip(names, certificates, strict=True):
            finished = time.perf_counter()
            self._certificates[name] = certificate
            self._rows[name] = Compared(certificate._summary, finished - started)
            started = finished

    def __getitem__(self, name: str) -> Certificate:
        return self._certificates[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._certificates)

    def __len__(self) -> int:
        return len(self._certificates)

    def to_dict(self) -> Json:
        """{"posteriors": {name: that certificate's dict, with its `seconds`}}."""
        return {
            "posteriors": {name: each.to_dict() | {"seconds": self._rows[name].seconds} for name, each in self.items()}
        }

    def plot(self, axes: Axes | None = None) -> Axes:
        """Sampled against variational: the spread of the loss, and the bounds. Takes and returns two axes."""
        losses = {name: each._own.groups["posterior"]["loss"].values for name, each in self.items()}
        return bound_plots.comparison({name: row.summary for name, row in self._rows.items()}, losses, axes)

    def __repr__(self) -> str:
        return text.comparison(self._rows)

    def _repr_html_(self) -> str:
        return html.comparison(self._rows)


@takes_settings
def compare(
    y: UserData,
    x: UserData = None,
    *,
    guides: Mapping[str, UserData] | Sequence[UserData] | str = tuple(GUIDES),
    model: object = None,
    posterior: UserData = None,
    **settings: Any,
) -> Comparison:
    """Fit the same data, prior and λ by NUTS and by each of `guides`, and set their bounds side by side.

    Parameters
    ----------
    y, x, settings
        As in `certify` or, with a `model`, as in `certify_numpyro`.
    guides
        A list of what `method` takes, or a dict of that by names of your choice. For a `model`, each is a pair
        (guide, params) that you trained, or a guide or an autoguide class that is then trained here.
    model, posterior
        A NumPyro model of your own, and any draws of it, as in `certify_numpyro`.

    Returns
    -------
    Comparison
        The certificate of each method, by name. Print it for a table.

    Examples
    --------
    >>> table = paclti.compare(y, x, guides=["laplace"], order=2, family="arx")
    """
    if posterior is not None and model is None:
        raise InputError("posterior holds draws of a model of your own. Give that model too, with model=.")
    started = time.perf_counter()
    named = _by_name(guides)
    if "method" in settings or named.pop("nuts", "nuts") != "nuts":
        raise InputError("compare takes no method, and 'nuts' is always its first row. Name the guides with `guides`.")
    for guide in named.values():
        if isinstance(guide, str) or (model is None and not callable(guide)):
            values.choice("Each guide", guide, GUIDES if model else ("nuts", *GUIDES))
    names = ["nuts", *named]
    if model is not None:
        return Comparison(names, _of_own_model(model, y, x, list(named.values()), posterior, dict(settings)), started)
    # Checked as for a guide, so that the guides' own settings are accepted.
    problem = problem_of(y, x, dict(settings) | {"method": "full"})
    with fitting_plant(problem) as plant:
        certificates = (Certificate._of(fit, plant=plant) for fit in fits(problem, ["nuts", *named.values()]))
        return Comparison(names, certificates, started)


def _by_name(guides: UserData) -> dict[str, UserData]:
    if isinstance(guides, Mapping):
        return {str(name): guide for name, guide in guides.items()}

    def name_of(given: UserData) -> str:
        guide = given[0] if isinstance(given, tuple) else given
        return guide if isinstance(guide, str) else getattr(guide, "__name__", type(guide).__name__)

    listed = [guides] if isinstance(guides, str) or callable(guides) else list(guides)
    named = {name_of(each): each for each in listed}
    if any(named[name_of(each)] is not each and not isinstance(each, str) for each in listed):
        raise InputError("Two guides have the same name. Give a dict {name: guide}.")
    return named


def _of_own_model(
    model: Any, y: UserData, x: UserData, guides: list[UserData], posterior: UserData, settings: Keywords
) -> Iterator[Certificate]:
    # Imported here, because they import JAX.
    from numpyro.infer import autoguide

    from paclti.api.numpyro_model import Written, own_certificates, site_labels

    named = {
        "diagonal": autoguide.AutoNormal,
        "full": autoguide.AutoMultivariateNormal,
        "laplace": autoguide.AutoLaplaceApproximation,
        "flow": autoguide.AutoIAFNormal,
    }

    pairs = [
        each if isinstance(each, tuple) else (named[each] if isinstance(each, str) else each, None) for each in guides
    ]
    written = Written.taken_from(model, settings)
    return own_certificates(written, y, x, settings, pairs, posterior, site_labels(posterior, None, None))
