"""Semantic segmentation over a class hierarchy."""
