"""A prior of your own. The gains get Student tails, so NUTS samples them together with u."""

import numpyro
import numpyro.distributions as dist

import paclti


def student_prior(shapes):
    """`shapes` is such as {"u": (2, 1), "B": (2, 1), "K": (2, 1)}, for the standardised data."""
    laws = {name: dist.Normal() if name == "u" else dist.StudentT(6, 0, 0.5) for name in shapes}
    return {name: numpyro.sample(name, laws[name].expand(shape).to_event(2)) for name, shape in shapes.items()}


plant = paclti.running_example()
y, x = plant.simulate(1000)
print(paclti.certify(y, x, order=2, prior=student_prior, generator=plant, chains=2).details())
