"""Reproduce each table and figure of the two papers. ``tables/`` holds the published values."""
