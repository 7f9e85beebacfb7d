"""Checks and shows finished results."""
