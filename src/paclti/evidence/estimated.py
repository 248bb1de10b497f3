"""`estimated` evidence: the process is an autoregression fitted to the record itself."""

import numpy as np

from paclti.core.evidence import ProcessFacts
from paclti.data.split.record import Record
from paclti.evidence.autoregression import fit_autoregression
from paclti.evidence.evidence import ProcessEvidence
from paclti.settings import Settings
from paclti.systems.lti import Response


class Estimated(ProcessEvidence):
    def __init__(self, record: Record, settings: Settings, weights: np.ndarray) -> None:
        super().__init__(record, settings, weights)
        fitted = fit_autoregression(record, reach=settings.order if isinstance(settings.order, int) else 0)
        self.describe(fitted.process, fitted.output_noise, record.dataset.moments[1], settings.gaussian)
        self.facts = ProcessFacts(var_lags=fitted.lags, var_pole=fitted.radius, gamma=fitted.process.gamma)

    @staticmethod
    def applies(settings: Settings) -> bool:
        return True

    def own_signals(self, response: Response) -> Response:
        """The autoregression is of the signals as the predictor sees them, or a long delay would pass for noise."""
        return response
