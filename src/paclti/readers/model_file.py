"""A model's matrices, from a TOML or MATLAB file."""

import numpy as np

from paclti import values
from paclti.errors import InputError
from paclti.kinds import UserData
from paclti.output import FilePath
from paclti.readers.files import opened
from paclti.readers.variables import is_matlab, matlab_variables
from paclti.systems.foreign import KEYS


def read_model(path: FilePath) -> dict[str, UserData]:
    with opened(path) as stream:
        if not is_matlab(stream.read(128), str(path)):
            return values.from_toml(path, "model", dict)
        stream.seek(0)
        variables = matlab_variables(stream, as_matrices=True)
    found = {name: value for name, value in variables.items() if name in KEYS and np.size(value)}
    if "A" not in found:
        raise InputError(f"{path} holds no matrix A. In MATLAB: [A,B,C,D,Ts] = ssdata(sys); save model.mat A B C D Ts")
    found = {name: value if name in "ABCDK" else np.squeeze(value).tolist() for name, value in found.items()}
    # MATLAB marks an unspecified sample time with −1, and its K is that of the innovation form.
    return {"form": "innovation"} | {name: value for name, value in found.items() if name != "Ts" or value != -1}
