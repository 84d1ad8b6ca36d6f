"""Everything that tatamu refuses is one of these."""

from numbers import Integral


class TatamuError(Exception):
    """A request that tatamu refuses. The message names the cause and, where known, the fix."""


class ShapeError(TatamuError, ValueError):
    """An array does not fit the layer or operation that it was given to."""


class SettingError(TatamuError, ValueError):
    """An argument has a value that cannot work."""


class MissingNameError(TatamuError, AttributeError):
    """There is no such attribute. For one of PyTorch's, the message says what takes its place."""


class DataError(TatamuError, ValueError):
    """Images or labels are missing, damaged or inconsistent."""


class ModelFileError(TatamuError):
    """A model cannot be read or written."""


class TrainingError(TatamuError):
    """A run cannot start or go on."""


class DivergenceError(TrainingError):
    """The loss or the weights are no longer finite."""


class DeviceError(TatamuError):
    """A GPU is missing, unfit or out of memory."""


class ClusterError(TatamuError):
    """The processes that were started together cannot work together."""


def whole_number(name: str, value: object, least: int = 1, most: int = 2**31 - 1) -> int:
    """`value` as an int, if it is one from `least` to `most`."""
    if (
        type(value) is int and least <= value <= most
    ):  # asking for `Integral` outlasts small kernels
        return value
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise SettingError(f"{name} must be a whole number of at least {least}, not {value!r}.")
    if int(value) > most:
        raise SettingError(f"{name} must be at most {most:,}, not {value}.")
    return int(value)
