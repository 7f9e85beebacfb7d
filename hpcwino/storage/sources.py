"""Sources as users write them: a file or a series of files, perhaps with a slice."""

import os
from pathlib import Path
from typing import Any, NamedTuple

from hpcwino.storage.address import Address, parse_address
from hpcwino.storage.files import PathLike
from hpcwino.storage.formats import describe_source
from hpcwino.storage.hdf5.metadata.joining import check_grids
from hpcwino.storage.index import dropped_axes, picks_of
from hpcwino.storage.layout import Origin, Origins
from hpcwino.storage.patterns import gap_in, is_pattern, matches
from hpcwino.storage.protocols import Nodata, Source
from hpcwino.storage.series import Series
from hpcwino.storage.sliced import Sliced


class Selection(NamedTuple):
    address: Address  # whose file may be a pattern
    slices: str | None = None  # without its brackets

    def __str__(self) -> str:
        return f"{self.address}" if self.slices is None else f"{self.address}[{self.slices}]"

    def exists(self) -> bool:
        return self.address.file.exists() or (is_pattern(self.address.file) and bool(matches(self.address.file)))


def parse_selection(text: PathLike) -> Selection:
    text = os.fspath(text)
    start, bracket, index = text.rstrip().removesuffix("]").rpartition("[")
    if not (start and bracket and text.rstrip().endswith("]")) or os.path.exists(os.path.expanduser(text)):
        return Selection(parse_address(text))
    return Selection(parse_address(start), index)


def open_source(selection: Selection | PathLike, nodata: Nodata = None, axes: int | None = None) -> Source:
    """`axes` is the number that it should have, which decides how a series is put together."""
    address, index = selection if isinstance(selection, Selection) else parse_selection(selection)
    if index is None:
        return _whole(address, nodata, axes)
    if address.name:
        try:  # a dataset's name may end in brackets
            return _whole(address._replace(name=f"{address.name}[{index}]"), nodata, axes)
        except (ValueError, OSError):
            pass
    whole = _whole(address, nodata, axes and axes + dropped_axes(index))
    sliced = Sliced.of(whole, picks_of(index, whole.shape, str(whole.address)))
    if not sliced.shape:
        raise ValueError(f"[{index}] leaves one value of {whole.address}, but a source needs an axis.")
    return sliced


def _whole(address: Address, nodata: Nodata, axes: int | None) -> Source:
    if not is_pattern(address.file):
        return describe_source(address, nodata)
    if not (paths := matches(address.file)):
        raise FileNotFoundError(f"no file matches {address.file}.")
    first = describe_source(Address(paths[0], address.name), nodata)
    rank, warnings = len(first.shape), []
    is_stacked = axes == rank + 1 if axes in (rank, rank + 1) else rank <= 2
    if "[" not in address.file.name and (gap := gap_in(paths)):
        warnings.append(f"{gap.first} is missing from the series {address.file}.")
        if is_stacked and gap.is_small:  # all later planes would be out of place, and nothing would show it
            raise FileNotFoundError(f"{warnings[0]} If that is meant, use a pattern with [0-9], which is not checked.")
    members = [first, *(describe_source(Address(path, first.address.name), nodata) for path in paths[1:])]
    series = Series.of(first.address._replace(file=address.file), members, is_stacked, warnings)
    check_grids(series)
    return series


def selection_of(source: Source) -> Selection:
    """What names this source, in one spelling."""
    if not isinstance(source, Sliced):
        return Selection(source.address)
    if source.new_axes:
        return selection_of(source.base)
    entries = []
    for pick, length in zip(source.picks, source.base.shape, strict=True):
        if isinstance(pick, int):
            entries.append(str(pick))
        else:
            start, stop = pick.start or "0" * (pick.step < 0), pick.stop if 0 <= pick.stop < length else ""
            entries.append(f"{start}:{stop}" + f":{pick.step}" * (pick.step != 1))
    return Selection(source.address, "][".join(filter(None, [selection_of(source.base).slices, ", ".join(entries)])))


def unsliced(source: Source, origins: Origins = ()) -> tuple[Source, Origins]:
    """The source under all slices, and where axes with these origins lie in its files."""
    if isinstance(source, Sliced):
        return unsliced(source.base, source.origins_in_base(origins))
    if isinstance(source, Series) and source.is_stacked:  # its first axis becomes ACROSS_FILES
        return source, tuple(origin and origin._replace(axis=origin.axis - 1) for origin in origins)
    return source, origins


def dropped_by(source: Source) -> tuple[Origin, ...]:
    """The axes of its files of which a slice takes one index."""
    if not isinstance(source, Sliced):
        return ()
    origins = tuple(Origin(axis, pick, 1, 1) for axis, pick in enumerate(source.picks) if isinstance(pick, int))
    return tuple(filter(None, unsliced(source.base, origins)[1]))


def warnings_of(source: Source) -> tuple[str, ...]:
    whole, _ = unsliced(source)
    return whole.warnings if isinstance(whole, Series) else ()


def record_of(source: Source, folder: Path) -> dict[str, Any]:
    """As JSON values, for a result in this folder."""
    file, index = os.path.abspath(source.address.file), selection_of(source).slices
    return {
        "file": file,
        "relative_file": os.path.relpath(file, folder),
        "dataset": source.address.name,
        **({} if index is None else {"index": index}),
        "shape": source.shape,
        "dtype": source.dtype.name,
        **({} if source.nodata is None else {"nodata": source.nodata}),
    }
