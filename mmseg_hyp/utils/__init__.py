"""Small helpers for files, tables and nested settings."""
