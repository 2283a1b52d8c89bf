"""The geometry of the Poincaré ball, as plain tensor functions."""

from mmseg_hyp.geometry.gyroplane import check_ball, check_feature_map, gyroplane_logits

__all__ = ['check_ball', 'check_feature_map', 'gyroplane_logits']
