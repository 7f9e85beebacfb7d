"""Scaling studies and their reports."""
