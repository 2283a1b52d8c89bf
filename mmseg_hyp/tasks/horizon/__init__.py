"""Horizon lines: a distribution over the slope alpha, and one over the offset rho."""
