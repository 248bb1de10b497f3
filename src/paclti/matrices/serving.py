"""A saved certificate's model, ready for new rows."""

from paclti.certificate.trace import Trace
from paclti.common.errors import InputError
from paclti.core.predictors import Predictors
from paclti.linear.matrices import LinearMatrices
from paclti.matrices.stored import stored_systems
from paclti.service.service import Service


def service_of(trace: Trace, draws: Predictors | None = None) -> Service:
    """A model that is code is not in the trace, and comes as `draws`. If it is linear, the trace has its means."""
    assessment = trace.assessment
    if draws is None and not trace.is_linear:
        raise InputError(
            "This certificate's model is not linear, and a file holds no code. To predict with it, give the model "
            "again: paclti.load(path, model=model), with any model_kwargs."
        )
    systems = stored_systems(trace, "posterior") if trace.is_linear else None
    own = draws or systems
    assert own
    matrices = LinearMatrices() if systems else None
    return Service.of(
        own, systems, matrices, assessment.error_covariance, assessment.deployment, assessment.description.settings
    )
