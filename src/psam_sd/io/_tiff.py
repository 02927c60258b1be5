"""Opening a TIFF of any kind, without reading its pixels."""

import logging
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

import dask
import dask.array as da
import numpy as np
import tifffile
from tifffile import TiffFile, TiffPageSeries

from psam_sd._errors import InputError, quoted
from psam_sd._logging import logger
from psam_sd._tiles.source import lazy_planes
from psam_sd.io import _tiff_metadata as metadata
from psam_sd.io._stack import Stack, bare_array
from psam_sd.io._tiff_planes import File, TiffPlanes, cut_short, pages_of, planes_of

_PREVIEWS = ("thumbnail", "label", "macro", "overview")


def open_tiff(path: Path, series: int | None = None) -> Stack:
    """The image in a TIFF. Where there are several, `series` picks one."""
    try:
        with _tifffile_log() as complaints, _open(path) as tiff:
            _check_structure(tiff, complaints, path)
            chosen = _choose(tiff, path, series)
            pixels = metadata.ome_pixels(tiff, chosen[0])
            for part in chosen:
                _check_complete(tiff, part, pixels, path)
            stack = _stack(tiff, chosen, path)
            names = [name for part in chosen for name in metadata.channel_names(tiff, part, pixels)]
            return replace(stack, names=names, pixel_size=metadata.pixel_size(tiff, chosen[0].keyframe, pixels))
    except InputError:
        raise
    # tifffile raises whatever the damage leads to.
    except (ValueError, LookupError, RuntimeError, struct.error, ElementTree.ParseError) as error:
        raise InputError(
            f"'{path}' cannot be read as a TIFF ({error}). It may be truncated or of another format: "
            "copy it again, or export it as OME-TIFF."
        ) from error


@contextmanager
def _tifffile_log() -> Iterator[list[str]]:
    """Hold back tifffile's log, which says that missing planes become zeros where here they are refused."""
    messages: list[str] = []

    def hold(record: logging.LogRecord) -> bool:
        messages.append(record.getMessage())
        return False

    tifffile.logger().addFilter(hold)
    try:
        yield messages
    finally:
        tifffile.logger().removeFilter(hold)


def _open(path: Path) -> TiffFile:
    """A file of an OME set may leave the description of the whole to another."""
    tiff = TiffFile(path)
    if "BinaryOnly" not in (stub := tiff.ome_metadata or ""):
        return tiff
    tiff.close()
    pointer = ElementTree.fromstring(stub).find("{*}BinaryOnly")
    holder = path.parent / Path(pointer.attrib["MetadataFile"] if pointer is not None else path).name
    if not holder.is_file():
        raise InputError(f"'{path}' is part of a set that '{holder}' describes, which is missing. Put it back.")
    if holder.suffix.lower() in (".ome", ".xml"):
        description = ElementTree.parse(holder).getroot()
        # The companion's own UUID is that of no TIFF, so each is found by its name.
        description.set("UUID", "companion")
        return TiffFile(path, omexml=ElementTree.tostring(description, encoding="unicode"))
    return TiffFile(holder)


def _check_structure(tiff: TiffFile, complaints: list[str], path: Path) -> None:
    # The OME-XML (tag 270) is written last, and tifffile only logs that it lies past the end of the file.
    if not len(tiff.pages) or any("TiffTag 270" in text and "invalid value offset" in text for text in complaints):
        raise cut_short(path)
    # The last page points to no further one.
    tiff.filehandle.seek(tiff.pages.next_page_offset or 0)
    if tiff.filehandle.read(tiff.tiff.offsetsize) != bytes(tiff.tiff.offsetsize):
        raise cut_short(path)


def _choose(tiff: TiffFile, path: Path, index: int | None) -> list[TiffPageSeries]:
    """The series that make up the image: one, or several that were appended a page at a time."""
    everything = list(tiff.series)
    if index is not None and 0 <= index < len(everything):
        return [everything[index]]
    largest = max(everything, key=lambda series: (not _is_named_preview(series), _area(series)))
    images = [series for series in everything if series is largest or not _is_preview(series, largest)]
    are_pages = all(series.shape == largest.shape and series.ndim == 2 and series.kind != "ome" for series in images)
    if index is None and (len(images) == 1 or are_pages):
        return images
    listing = quoted(f"{number}: {series.name or 'unnamed'} {series.shape}" for number, series in enumerate(everything))
    raise InputError(f"'{path}' holds these images: {listing}. Choose one by its number, with series= (--series).")


def _area(series: TiffPageSeries) -> int:
    return series.keyframe.imagelength * series.keyframe.imagewidth


def _is_named_preview(series: TiffPageSeries) -> bool:
    return (series.name or "").casefold().removesuffix(" image") in _PREVIEWS


def _is_preview(series: TiffPageSeries, largest: TiffPageSeries) -> bool:
    page, full = series.keyframe, largest.keyframe
    # Rounding moves each side of a smaller copy by under a pixel.
    skew = abs(page.imagewidth * full.imagelength - page.imagelength * full.imagewidth)
    is_copy = skew < full.imagelength + full.imagewidth and 3 * _area(series) <= _area(largest)
    is_photo = page.samplesperpixel == 3 and full.samplesperpixel == 1
    return _is_named_preview(series) or page.is_reduced or is_copy or is_photo


def _check_complete(tiff: TiffFile, series: TiffPageSeries, pixels: Element | None, path: Path) -> None:
    if any(page is None for page in pages_of(series)):
        parts = [] if pixels is None else {part.get("FileName", "") for part in pixels.iterfind("{*}TiffData/{*}UUID")}
        absent = sorted(name for name in parts if not (path.parent / name).is_file())
        if absent and len(parts) > 1:
            raise InputError(f"'{path}' is part of a set of files that lacks {quoted(absent)}. Put it back.")
        others = f", or one of {quoted(sorted(parts))} is" if len(parts) > 1 else ""
        raise InputError(f"'{path}' lacks planes that it declares: it is truncated{others}. Copy or export it again.")
    if series.kind != "ome" and (tiff.imagej_metadata or {}).get("images", 1) * _area(series) > series.size:
        raise cut_short(path)
    if pixels is not None and series.kind == "generic":
        declared = " × ".join(pixels.get(f"Size{axis}", "?") for axis in "CYX")
        logger.warning(f"The OME-XML of '{path}' describes {declared} pixels, but its pages hold {series.shape}.")


def _stack(tiff: TiffFile, chosen: list[TiffPageSeries], path: Path) -> Stack:
    first = chosen[0]
    sizes = dict(zip(first.axes, first.shape, strict=True))
    _, depth, height, width, _ = first.keyframe.shaped
    # A writer that was told no axes takes the last two for y and x, even where one has a length of 1.
    is_line = height == 1 and first.axes.count("Q") > 1
    if (
        is_line
        or depth > 1
        or (sizes.get("Y", 1), sizes.get("X", 1)) != (height, width)
        or _has_rows_across_pages(first)
    ):
        return _whole_series(first, metadata.position(tiff, first), path)
    dtype = np.result_type(*(series.dtype for series in chosen))
    levels: list[da.Array] = []
    for parts in zip(*(series.levels for series in chosen), strict=False):
        if any(page is None for part in parts for page in pages_of(part)):
            break
        planes = [plane for part in parts for plane in planes_of(part)]
        if not levels or len(planes) == levels[0].shape[0]:
            levels.append(lazy_planes(TiffPlanes(planes, parts[0].keyframe.shaped[2:4], dtype)))
    if len(chosen) > 1:
        return Stack(path, levels, "C", (len(chosen),))
    others = [(axis, size) for axis, size in zip(first.axes, first.shape, strict=True) if axis not in "YX"]
    return Stack(path, levels, "".join(axis for axis, _ in others), tuple(size for _, size in others))


def _has_rows_across_pages(series: TiffPageSeries) -> bool:
    return np.prod(series.shape[series.axes.find("X") + 1 :]) != series.keyframe.shaped[4]


def _whole_series(series: TiffPageSeries, index: int, path: Path) -> Stack:
    """Pages that are not planes have no windows, so such an image is read in one piece."""
    file = File.at(path)
    if any(max(np.add(page.dataoffsets, page.databytecounts)) > file.size for page in series.pages if page is not None):
        raise cut_short(path)
    whole = da.from_delayed(dask.delayed(_read_series, pure=True)(file, index), series.shape, series.dtype)
    is_labelled = set(series.axes) & set("CZT") and whole.shape[series.axes.find("Y")] > 1
    return Stack.of_arrays(path, [whole], series.axes) if is_labelled else bare_array(path, whole)


def _read_series(file: File, index: int) -> np.ndarray:
    with file.open() as handle:
        return tifffile.imread(handle, series=index)
