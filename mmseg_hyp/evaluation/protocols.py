"""Which rules a score follows: the usual ones, or those of the authors' code."""

from mmseg_hyp.errors import InputError

PROTOCOLS = ('standard', 'paper')


def check_protocol(protocol: str) -> None:
    if protocol not in PROTOCOLS:
        raise InputError(f'protocol must be one of {", ".join(PROTOCOLS)}, got {protocol!r}')
