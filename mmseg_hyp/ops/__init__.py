"""Tensor operations that process large inputs in bounded memory."""
