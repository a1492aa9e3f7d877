"""Rows that hold conversations."""
