#!/usr/bin/env python3
"""The same as ``mmseg-hyp reproduce``; run it with --help."""

import sys

from mmseg_hyp.cli import main

if __name__ == '__main__':
    sys.exit(main(['reproduce', *sys.argv[1:]]))
