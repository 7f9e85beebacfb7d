"""What a run measures and says."""
