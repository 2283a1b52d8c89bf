"""The stored format of checkpoints, its migrations, and work directories."""
