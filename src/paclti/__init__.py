"""Learn a linear predictor from a time series, with a guarantee on its long-run error.

Only the names in `__all__` are public. Each is imported on first use, so that `import paclti`
waits for neither JAX nor ArviZ.
"""

import lazy_loader

__version__ = "0.1.0"

# The public names are listed once, in __init__.pyi.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
