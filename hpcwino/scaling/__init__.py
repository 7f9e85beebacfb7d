"""Job scripts, scaling studies and their reports."""
