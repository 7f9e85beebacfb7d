"""How a job is cut into blocks, and who computes each."""
