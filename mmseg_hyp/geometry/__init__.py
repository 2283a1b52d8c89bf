"""Poincaré-ball mathematics: tensors in, tensors out."""

from mmseg_hyp.geometry.gyroplane import DEFAULT_MARGIN, check_ball, gyroplane_logits

__all__ = ['DEFAULT_MARGIN', 'check_ball', 'gyroplane_logits']
