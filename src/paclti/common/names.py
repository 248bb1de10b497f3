"""The names of the bounds, families, guides and methods, so that settings are checked without their code."""

MODEL_FREE = "model-free"  # it has settings, checks and a verdict of its own
BOUNDS = ("renyi", "weighted", "kl", MODEL_FREE)  # in the order of every table
EVIDENCE = ("known", "assumed", "estimated")
HIGHEST_ORDERS = {"state-space": 30, "arx": 100}  # of each family. The first is the default
FAMILIES = tuple(HIGHEST_ORDERS)
GUIDES = ("diagonal", "full", "laplace", "flow")
METHODS = ("nuts", "optimal", *GUIDES)

# The methods of certificates for what was made elsewhere.
EXTERNAL = "external"  # draws
NUMPYRO = "numpyro"  # a user's own model with an ordinary likelihood
GIVEN = "given"  # one linear model
FORECASTER = "forecaster"  # a user's own code
FORECASTS = "forecasts"  # columns that were made beforehand
NONLINEAR = "nonlinear"  # the family of whatever is no stable linear predictor
