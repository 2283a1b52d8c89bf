"""The built-in tasks. Each package has its models, datasets, scores, pictures and ONNX graph."""
