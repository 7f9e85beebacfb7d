"""Boxes, windows, costs and sizes, as functions of plain values and of what the engine was built with."""
