#!/usr/bin/env python3
"""The same as ``mmseg-hyp check_dataset``; run it with --help."""

import sys

from mmseg_hyp.cli import main

if __name__ == '__main__':
    sys.exit(main(['check_dataset', *sys.argv[1:]]))
