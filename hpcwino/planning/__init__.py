"""Pure functions from shapes and machine facts to plans."""
