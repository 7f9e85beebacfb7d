"""A graph of layers: its fusion, its memory, and its execution in regions."""
