"""A front end of the graph: a formula's text (text.py) becomes values (reader.py), and those layers (lowering.py)."""
