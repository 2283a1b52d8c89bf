"""What each command does, from top to bottom."""

import mmseg_hyp.plugin  # noqa: F401
