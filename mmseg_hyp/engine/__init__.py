"""Optimisation, batching, checkpoints and runs: what every task shares."""
