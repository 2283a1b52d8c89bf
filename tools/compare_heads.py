#!/usr/bin/env python3
"""The same as ``mmseg-hyp compare_heads``; run it with --help."""

import sys

from mmseg_hyp.cli import main

if __name__ == '__main__':
    sys.exit(main(['compare_heads', *sys.argv[1:]]))
