#!/usr/bin/env python3
"""The same as ``mmseg-hyp convert_checkpoint``; run it with --help."""

import sys

from mmseg_hyp.cli import main

if __name__ == '__main__':
    sys.exit(main(['convert_checkpoint', *sys.argv[1:]]))
