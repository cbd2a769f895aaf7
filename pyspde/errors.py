"""The errors that pyspde raises on purpose."""


class InputError(ValueError):
    """Input that cannot be used. The message names the cause and the remedy."""


class NumericalError(ArithmeticError):
    """A run that overflowed, or data from which no estimate follows."""


class ResolutionWarning(UserWarning):
    """A simulation whose highest modes hold much that more modes would have carried on."""
