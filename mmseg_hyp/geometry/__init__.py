"""Poincaré-ball mathematics: tensors in, tensors out."""

from mmseg_hyp.geometry.gyroplane import check_ball, check_feature_map, gyroplane_logits

__all__ = ['check_ball', 'check_feature_map', 'gyroplane_logits']
