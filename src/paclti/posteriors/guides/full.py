"""A Gaussian with a full covariance."""

from collections.abc import Callable

from numpyro.infer import autoguide, init_to_mean

from paclti.posteriors.guides.training import TrainedGuide


class Full(TrainedGuide):
    def autoguide(self, model: Callable[[], None], dimension: int) -> autoguide.AutoContinuous:
        return autoguide.AutoMultivariateNormal(model, init_loc_fn=init_to_mean, init_scale=1.0)
