"""The studies of "Flattening the Parent Bias", and the tables and figures of both papers."""

import mmseg_hyp.plugin  # noqa: F401
