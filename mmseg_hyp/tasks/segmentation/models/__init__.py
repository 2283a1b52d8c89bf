"""The registered decode heads and losses."""
