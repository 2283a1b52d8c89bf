"""Using a trained model: prediction, calibration and export."""

import mmseg_hyp.plugin  # noqa: F401
