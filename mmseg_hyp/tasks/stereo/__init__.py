"""Stereo disparity: a distribution over disparities for each pixel."""
