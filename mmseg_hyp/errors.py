"""The error that the package raises for bad input."""


class InputError(ValueError):
    """A file, setting or argument is wrong, and the message says how to mend it.

    The commands print these without a traceback.
    """
