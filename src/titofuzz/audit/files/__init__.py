"""Data files, as a stream of numbered rows."""
