"""Stereo disparity with a distribution for each pixel: CDN on PSMNet, with hinge-W1.

A left pixel in column x with disparity d matches the right pixel in column x - d.
"""

from mmseg_hyp.rbc.stereo.files import read_disparity

__all__ = ['read_disparity']
