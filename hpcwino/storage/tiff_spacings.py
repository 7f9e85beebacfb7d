"""Where a TIFF image says that its pixels lie."""

import contextlib
from typing import Any

CENTIMETRE, PIXEL_IS_POINT = 3, 2

Spacing = tuple[float, float, str | None]  # the first coordinate, the step and the unit


def spacings_of(series: Any) -> dict[str, Spacing]:
    """By the conventions of OME, ImageJ or GeoTIFF. A resolution in dots an inch is mostly a program's default."""
    import tifffile

    file, page = series.parent, series.keyframe
    found: dict[str, tuple[Any, Any, str | None]] = {}
    with contextlib.suppress(ValueError, LookupError, TypeError, AttributeError, ArithmeticError, SyntaxError):
        if series.kind == "ome":
            images = tifffile.xml2dict(file.ome_metadata)["OME"]["Image"]
            pixels = (images[file.series.index(series)] if isinstance(images, list) else images)["Pixels"]
            keys = {"x": "PhysicalSizeX", "y": "PhysicalSizeY", "z": "PhysicalSizeZ", "time": "TimeIncrement"}
            for name, key in keys.items():
                found[name] = 0, pixels.get(key), pixels.get(f"{key}Unit", "s" if name == "time" else "µm")
        elif (geo := page.geotiff_tags) and len(geo.get("ModelTiepoint", ())) == 6:
            (column, row, _, x, y, _), (width, height, *_) = geo["ModelTiepoint"], geo["ModelPixelScale"]
            centre = 0 if geo.get("GTRasterTypeGeoKey") == PIXEL_IS_POINT else 0.5
            found = {
                "x": (x + (centre - column) * width, width, None),
                "y": (y - (centre - row) * height, -height, None),
            }
        else:
            imagej = file.imagej_metadata or {}
            unit = imagej.get("unit", "cm" if page.resolutionunit == CENTIMETRE else "pixel").replace("\\u00B5", "µ")
            found["time"] = 0, imagej.get("finterval"), imagej.get("tunit", "s")
            if not unit.startswith("pixel"):
                found["z"] = 0, imagej.get("spacing", 1 if imagej else None), imagej.get("zunit", unit)
                found |= {
                    name: (0, 1 / dots, imagej.get(f"{name}unit", unit))
                    for name, dots in zip("xy", page.resolution, strict=True)
                }
    return {
        name: (first, step, unit)
        for name, (first, step, unit) in found.items()
        if isinstance(step, int | float) and step
    }
