"""What each command does. Every module reads from top to bottom."""

import mmseg_hyp.plugin  # noqa: F401
