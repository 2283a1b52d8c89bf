"""The errors that the commands print without a traceback."""

import signal
from collections.abc import Sequence


class InputError(ValueError):
    """A file, setting or argument is wrong, and the message says how to fix it.

    The commands print these without a traceback.
    """


def abbreviate(names: Sequence[str], most: int = 3) -> str:
    """Join the first ``most`` names for a message, and say how many are left out.

    Example:
        >>> abbreviate(['a', 'b', 'c', 'd'], 2)
        'a, b and 2 more'
    """
    more = f' and {len(names) - most} more' if len(names) > most else ''
    return ', '.join(names[:most]) + more


class Terminated(Exception):
    """Training saved its state and stopped, because of Ctrl-C or SIGTERM.

    Attributes:
        signal_number: The signal that stopped it.
    """

    def __init__(self, message: str, signal_number: int = signal.SIGTERM) -> None:
        super().__init__(message)
        self.signal_number = signal_number
