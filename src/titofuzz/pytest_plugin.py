"""Runs a zoo under pytest."""
