"""The registered decode heads, losses and segmentors."""
