"""The evaluation protocols: the standard rules, and those of the authors' code."""

from mmseg_hyp.errors import InputError

PROTOCOLS = ('standard', 'paper')


def check_protocol(protocol: str) -> None:
    """Raise an error if ``protocol`` is not one of ``PROTOCOLS``."""
    if protocol not in PROTOCOLS:
        raise InputError(f'protocol must be one of {", ".join(PROTOCOLS)}, got {protocol!r}')
