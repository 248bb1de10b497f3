"""A certificate's settings, applied to newer data."""

from paclti.api.certificate import Certificate
from paclti.api.entrance import certify
from paclti.data.tables.arrays import by_name
from paclti.errors import InputError
from paclti.kinds import Keywords, UserData
from paclti.registry import EXTERNAL, GIVEN, NUMPYRO
from paclti.results.codec import to_json


def refit(old: Certificate, y: UserData, x: UserData, changes: Keywords) -> Certificate:
    summary = old._summary
    making = old._making
    asked = old._own.findings.asked
    if asked is None:  # before format 4 only the resolved settings were saved
        resolved = to_json(summary.settings) | {"order": summary.order, "family": summary.family}
        chosen_anew = {"prior_inverse_temperature", "prior_scale", "pole_scale", "against", "exact_gains"}
        asked = {name: value for name, value in resolved.items() if name not in chosen_anew}
        asked |= {"confidence": summary.confidence, "bound": "auto" if summary.bound == "kl" else summary.bound}
    against = {name: each for name, each in (summary.settings.against or {}).items() if name != "previous"}
    settings: Keywords = asked | {"against": against} | dict(making.keywords) | changes
    settings["against"] = dict(settings["against"] or {}) | {"previous": old}
    if summary.method in (GIVEN, EXTERNAL):
        raise InputError("This certificate's model was made elsewhere, so it cannot be fitted again here. Use certify.")
    if summary.method == NUMPYRO and making.remake is None:
        raise InputError("A file holds no code. Give the model again: paclti.load(path, model=model).")
    if summary.method != NUMPYRO and summary.custom_prior and "prior" not in settings:
        raise InputError("This certificate has a prior of your own, which a file does not hold. Give it, with prior=.")
    preprocessing = old._own.findings.deployment.preprocessing
    channels = {*preprocessing.inputs, *preprocessing.outputs}
    if x is None and channels <= set(map(str, getattr(y, "columns", ()))):
        y, x = by_name(y, None, preprocessing.outputs, preprocessing.inputs)
    return (making.remake or certify)(y, x, **settings)
