"""Classifiers, decode heads and the HSSN losses."""
