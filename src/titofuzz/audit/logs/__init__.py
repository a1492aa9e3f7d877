"""Rows that hold the ids of a rollout."""
