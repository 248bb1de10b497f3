"""Certificates of several posteriors for the same data, prior and λ."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from paclti.api.certificate import Certificate
from paclti.api.entrance import problem_of, takes_settings
from paclti.certificate.verdict import summarise
from paclti.common import registry, values
from paclti.common.errors import InputError
from paclti.common.kinds import Axes, Json, Keywords, UserData
from paclti.route.fitting import fit
from paclti.views import bound_plots, html, text
from paclti.views.comparison import Compared


class Comparison(Mapping[str, Certificate]):
    """A certificate for "nuts" and for each guide, by name. Print it for the table.

    Examples
    --------
    >>> sampled = paclti.compare(y, x, order=2)["nuts"]  # doctest: +SKIP
    """

    def __init__(self, timed: dict[str, tuple[Certificate, float]]) -> None:
        self._certificates = {name: certificate for name, (certificate, _) in timed.items()}
        self._rows = {name: Compared(certificate._summary, seconds) for name, (certificate, seconds) in timed.items()}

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
    guides: Mapping[str, UserData] | Sequence[UserData] | str = tuple(registry.GUIDES),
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
    if model is not None:
        return _compare_own(model, y, x, guides, posterior, dict(settings))
    if posterior is not None:
        raise InputError("posterior holds draws of a model of your own. Give that model too, with model=.")
    if not isinstance(guides, Mapping):
        listed = [guides] if isinstance(guides, str) or callable(guides) else list(guides)
        guides = {getattr(guide, "__name__", str(guide)): guide for guide in listed}
        if len(guides) < len(set(listed)):
            raise InputError("Two guides have the same name. Give a dict {name: guide}.")
    for guide in guides.values():
        if not callable(guide):
            values.choice("Each guide", guide, ("nuts", *registry.GUIDES))
    if "method" in settings or guides.get("nuts", "nuts") != "nuts":
        raise InputError("compare takes no method, and 'nuts' is always its first row. Name the guides with `guides`.")
    methods = {"nuts": "nuts", **{str(name): guide for name, guide in guides.items()}}
    # Checked as for a guide, so that the guides' own settings are accepted.
    problem = problem_of(y, x, dict(settings) | {"method": "full"})
    timed = [(Certificate(trace, summarise(trace)), seconds) for trace, seconds in fit(problem, list(methods.values()))]
    return Comparison(dict(zip(methods, timed, strict=True)))


def _compare_own(
    model: Any, y: UserData, x: UserData, guides: Any, posterior: UserData, settings: Keywords
) -> Comparison:
    # Imported here, because they import JAX.
    from numpyro.infer import autoguide

    from paclti.api.numpyro_model import Written, fit_own_model, site_labels

    named = {
        "diagonal": autoguide.AutoNormal,
        "full": autoguide.AutoMultivariateNormal,
        "laplace": autoguide.AutoLaplaceApproximation,
        "flow": autoguide.AutoIAFNormal,
    }

    def pair(given: UserData) -> tuple[object, object]:
        if isinstance(given, str):
            return named[values.choice("Each guide", given, named)], None
        return given if isinstance(given, tuple) else (given, None)

    def name_of(given: UserData) -> str:
        guide, _ = pair(given)
        return given if isinstance(given, str) else getattr(guide, "__name__", type(guide).__name__)

    if not isinstance(guides, Mapping):
        listed = [guides] if isinstance(guides, str) or callable(guides) else list(guides)
        guides = {name_of(each): each for each in listed}
        if len(guides) < len(listed):
            raise InputError("Two guides have the same name. Give a dict {name: guide}.")
    if "nuts" in guides:
        raise InputError("'nuts' is always the first row. Give that guide another name.")
    fitted = fit_own_model(
        Written.taken_from(model, settings),
        y,
        x,
        settings,
        list(map(pair, guides.values())),
        posterior,
        site_labels(posterior, None, None),
    )
    return Comparison(dict(zip(["nuts", *map(str, guides)], fitted, strict=True)))
