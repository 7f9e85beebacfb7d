"""Which attributes stay true when values or grids change. An attribute is right, or absent."""

import json
import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import h5py
import numpy as np

from hpcwino.planning.boxes import Shape
from hpcwino.storage.hdf5.files import attribute_text, attribute_words
from hpcwino.storage.hdf5.netcdf import COMPANIONS, is_bare, scale_of
from hpcwino.storage.layout import Origin, Origins, unchanged

RANGES = {"valid_range": 2, "valid_min": 1, "valid_max": 1}  # with their sizes
# These name other variables, and are written anew for those that are carried.
REFERENCES = (*COMPANIONS, "ancillary_variables")


def _names(patterns: str, flags: int = re.IGNORECASE) -> Callable[[str], object]:
    return re.compile("|".join(patterns.split()), flags).fullmatch


is_structure = _names(
    "CLASS NAME DIMENSION_LABELS _Netcdf4Dimid _Netcdf4Coordinates _NCProperties _nc3_strict hpcwino_.*", re.NOFLAG
)
describes_stored_values = _names(
    """
    (actual|data|value|display|global|image|pixel|unpacked_valid)_?(min|max|minimum|maximum|range|mean|std|sum)
    (min|max|minimum|maximum|mean|median|sum|total)(_?(val|value|counts?|intensity))?
    [vd]?(min|max|range) std std_?dev variance rms histogram statistics_.*
    _?(fill|missing|no_?data)_?(value)? fmissing_value flag_(values|masks|meanings)
    _Quantize.* quantization.* least_significant_digit number_of_significant_.* precision
    d_?type data_?type bit_?depth _ChunkSizes _Codecs compression MATLAB_.* IMAGE_(VERSION|SUBCLASS|MINMAXRANGE)
    .*checksum.* .*md5.* .*sha_?(1|256|512).* crc(32)? hash
    id uuid tracking_id file_?name file_(update_)?time date_(created|modified|issued) creation_date (hdf5|h5py)_version
    """
)
describes_units = _names(
    """
    units? units_metadata bunit standard_name cell_methods GRIB_(units|cfName|paramId)
    gain slope intercept scale scaling_factor conversion calibration.* saturation.*
    """
)
holds_on_any_grid = _names(
    """
    (long|short|standard)?_?name units? units_metadata title subtitle summary description comments? notes? history
    conventions source references? keywords.* .*_vocabulary licen[sc]e acknowledge?ments? citation contact authors?
    (institution|institute|creator|publisher|contributor|project|program|platform|instrument)(_(id|name|email|url))?
    (sensor|facility|beamline|sample|specimen|experiment|model|source|activity)(_(id|name))? variant_label NX_class
    calendar leap_(month|year) month_lengths axis positive _CoordinateAxisType
    _FillValue missing_value scale_factor add_offset _Unsigned _Encoding dtype flag_(values|masks|meanings)
    """
    # A grid mapping's parameters: appendix F of the CF conventions, and the names of GDAL and PROJ.
    """
    grid_mapping_name crs crs_wkt spatial_ref esri_pe_string proj4.* epsg(_code)? towgs84 earth_radius
    semi_m(ajor|inor)_axis inverse_flattening false_(easting|northing) standard_parallel scale_factor_at_.*
    (latitude|longitude)_of_(projection_origin|central_meridian|prime_meridian) straight_vertical_longitude_from_pole
    grid_north_pole_(latitude|longitude) north_pole_grid_longitude azimuth_of_central_line perspective_point_height
    (sweep|fixed)_angle_axis .*_(crs|datum|ellipsoid|meridian)_name geoid_name
    """
)


@dataclass(frozen=True)
class Change:
    """What has become of a dataset."""

    source: h5py.Dataset
    shape: Shape  # the source's, with the records that it has not written
    origins: Origins
    has_new_values: bool = False
    keeps_units: bool = True
    follows: "Change | None" = None  # for a coordinate, the change of the dataset that it serves
    is_series: bool = False  # then `source` is in the first file, whose attributes may speak of that alone
    across_files: Mapping[int, Origin] = field(default_factory=dict)  # the axis along which files are stacked

    @cached_property
    def keeps_grid(self) -> bool:
        return not self.is_series and self.origins == unchanged(self.shape)

    def origin_on(self, axis: int) -> Origin | None:
        """Of the result's axis that comes from this one of the source."""
        return next((origin for origin in self.origins if origin and origin.axis == axis), None)

    def falsifies(self, name: str, attribute: h5py.h5a.AttrID) -> bool:
        """Whether the new values do. One offset is that of the values, and several are a position."""
        is_of_units = describes_units(name) or (name == "offset" and attribute.shape in ((), (1,)))
        is_stale = self.has_new_values and describes_stored_values(name)
        return bool(is_stale or (is_of_units and not self.keeps_units))


def copy_attributes(
    source: h5py.HLObject, target: h5py.HLObject, change: Change | None = None, skip: Collection[str] = ()
) -> None:
    """Those that hold after the change, which may be that of a dataset which `source` describes or holds."""
    for key in source.attrs:
        name, attribute = str(key), source.attrs.get_id(key)
        if is_structure(name) or name in skip or not is_portable(attribute):
            continue
        if change and change.falsifies(name, attribute):
            continue
        if not change or change.keeps_grid or holds_on_any_grid(name):
            target.attrs.create(key, _value(source, key), dtype=attribute.dtype)
        elif name in UPDATES and (value := _updated(source, name, change)) is not None:
            if isinstance(value, str):
                write_text(target, name, value, like=source)
            else:
                target.attrs[name] = value


def is_portable(holder: h5py.h5a.AttrID | h5py.h5d.DatasetID) -> bool:
    """References would point into the other file, and h5py cannot read HDF5's time type."""
    return not any(map(holder.get_type().detect_class, (h5py.h5t.REFERENCE, h5py.h5t.TIME)))


def write_text(target: h5py.HLObject, name: str, text: str, like: h5py.HLObject) -> None:
    """Of fixed length if it was in the source: that is NetCDF's `char`, the only text that all its tools read."""
    is_fixed = name in like.attrs and like.attrs.get_id(name).dtype.kind == "S"
    target.attrs[name] = np.bytes_(text.encode()) if is_fixed else text


def _value(node: h5py.HLObject, name: str) -> Any:
    attribute = node.attrs.get_id(name)
    if attribute.dtype.kind != "O" or attribute.shape is None:
        return node.attrs[name]
    value = np.empty(attribute.shape, attribute.dtype)
    attribute.read(value)  # as bytes, since instruments write text in any encoding
    return value


def _updated(node: h5py.HLObject, name: str, change: Change) -> Any:
    try:
        return UPDATES[name](node, name, change)
    except (ValueError, TypeError, LookupError):  # it is not what its name suggests
        return None


def _element_size(node: h5py.HLObject, name: str, change: Change) -> Any:
    """Fiji's and ilastik's spacing of the last axes, which must still be the last."""
    sizes, count = np.array(node.attrs[name], np.float64), change.source.ndim
    axes = range(count)[-len(sizes) :]
    last = [origin for origin in change.origins[-len(axes) :] if origin]
    steps = [abs(origin.step) for origin in last]
    may_end_in_batch = len(sizes) < count and steps[-1] == 1 and any(o and o.step != 1 for o in change.origins)
    if [origin.axis for origin in last] != list(axes) or may_end_in_batch:
        return None
    sizes[-len(axes) :] *= steps
    return sizes


def _sampling_rate(node: h5py.HLObject, name: str, change: Change) -> Any:
    """It does not name its axis, so all that could be meant must have one step."""
    steps = {abs(origin.step) for origin in change.origins if origin and change.shape[origin.axis] > 1}
    rate = node.attrs[name]
    return rate / steps.pop() if len(steps) == 1 and np.size(rate) == 1 else None


def _axistags(node: h5py.HLObject, name: str, change: Change) -> Any:
    """VIGRA's JSON, with an entry for each axis."""
    old = json.loads(attribute_text(node, name))["axes"]
    channel = {"key": "c", "typeFlags": 1, "resolution": 0, "description": ""}
    new: list[dict[str, Any]] = [dict(old[origin.axis]) if origin else channel for origin in change.origins]
    for tag, origin in zip(new, change.origins, strict=True):
        if origin and "resolution" in tag:
            tag["resolution"] *= abs(origin.step)
    is_sound = (
        len(old) == change.source.ndim and not change.across_files and len({tag["key"] for tag in new}) == len(new)
    )
    return json.dumps({"axes": new}) if is_sound else None


def _geotransform(node: h5py.HLObject, name: str, change: Change) -> Any:
    """GDAL's outer corner and pixel size. Only coordinates tell its axes, and whether rows are stored in reverse."""
    words = attribute_words(node, name)
    x, width, row_shear, y, column_shear, height = map(float, words)
    if [origin for origin in change.origins if origin] == list(unchanged(change.shape)):
        numbers = list(map(float, words))
    else:
        count = change.source.ndim
        (x, width), (y, height) = _raster(change, count - 1, x, width), _raster(change, count - 2, y, height)
        numbers = [] if row_shear or column_shear else [x, width, 0.0, y, 0.0, height]
    is_text = node.attrs.get_id(name).dtype.kind in "SO"
    return None if not numbers else " ".join(map(repr, numbers)) if is_text else numbers


def _raster(change: Change, axis: int, corner: float, size: float) -> tuple[float, float]:
    origin, scale = change.origin_on(axis), scale_of(change.source, axis)
    if origin and scale is not None and not is_bare(scale):
        length = change.shape[axis]
        centres = corner + size * np.array([0.5, length - 0.5])
        for first, ends in ((origin.first, centres), (length - 1 - origin.last, centres[::-1])):
            if np.allclose([scale[0], scale[-1]], ends, rtol=0, atol=abs(size) / 10):
                return float(corner + size * (first + (1 - origin.step) / 2)), float(size * origin.step)
    raise ValueError("no coordinate agrees with it")


UPDATES: dict[str, Callable[[h5py.HLObject, str, Change], Any]] = {
    "GeoTransform": _geotransform,
    "axistags": _axistags,
    "element_size_um": _element_size,
    "sampling_rate": _sampling_rate,
    "sample_rate": _sampling_rate,
}
