"""Training and testing as the commands do them: a config in, a work directory out."""

import mmseg_hyp.plugin  # noqa: F401
