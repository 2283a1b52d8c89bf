"""Classifiers and losses as plain PyTorch modules and functions."""
