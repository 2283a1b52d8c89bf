"""Accuracy, calibration and back-off on every level of a hierarchy, computed on tensors."""
