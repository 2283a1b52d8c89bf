"""``python -m mmseg_hyp COMMAND``."""

import sys

from mmseg_hyp.cli import main

if __name__ == '__main__':
    sys.exit(main())
