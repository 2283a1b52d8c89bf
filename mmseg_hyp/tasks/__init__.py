"""The built-in tasks. Each package has its models, datasets, scores, pictures and ONNX graph."""

from mmseg_hyp import compat

# A data loader's worker that was not forked imports a dataset's module without the plugin.
compat.apply()
