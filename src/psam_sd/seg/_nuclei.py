"""Segment the nuclei, or the whole cells, of an image."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from spatialdata import SpatialData

from psam_sd._errors import InputError
from psam_sd._limits import CELL_DIAMETER
from psam_sd._logging import logger
from psam_sd._sdata import Raster, add_image, add_labels, derived_key, get_image, known_pixel_size
from psam_sd._sdata.elements import check_result_key
from psam_sd.seg._cellpose import Cellpose, is_version_3
from psam_sd.seg._diameter import estimate_diameter
from psam_sd.seg._engine import segment_image, stack_stains, survey_image
from psam_sd.seg._example import NETWORK_DIAMETER
from psam_sd.seg._interface import Function, Segmenter
from psam_sd.seg._model_file import unload_models
from psam_sd.seg._segmenters import SegmenterLike, check_segmenter

_CELL_TO_NUCLEUS = 1.5
_LEAST_DIAMETER = 2


def nuclei(
    sdata: SpatialData,
    *,
    image_key: str | None = None,
    channel: str | int | None = None,
    segmenter: SegmenterLike = "unmicst",
    diameter: float | None = None,
    key_added: str | None = None,
    envelope_channel: str | int | None = None,
    probabilities: bool = False,
    scratch: str | Path | None = None,
) -> None:
    """Segment nuclei, tile by tile, in an image of any size.

    Parameters
    ----------
    image_key
        The image. The default is the only one.
    channel
        The nuclear stain. The default is the first channel named like one (DAPI, Hoechst, DNA, histone).
    segmenter
        ``"unmicst"`` (the shipped network), ``"watershed"``, ``"cellpose"``, ``"cellpose:MODEL"``, the path of a
        trained model, an :class:`UnMICST` or :class:`Cellpose`, or a function. A function gets a (y, x) tile at the
        image's resolution, scaled to 0..1, and returns its labels.
    diameter
        The width of a typical nucleus, in micrometres; in pixels if the image has no pixel size.
        The default is to measure it.
    key_added
        The name of the labels. The default is ``<image>_nuclei``.
    envelope_channel
        A nuclear envelope stain, for a model that was trained with one. A function then gets (2, y, x).
    probabilities
        Keep the maps of UnMICST-U or -P too.
    scratch
        The folder that holds the labels until they are saved. On a cluster, all workers must see it.

    Returns
    -------
    Adds labels with the uint32 ids 1 to n, on the image's grid. With `probabilities`, also adds the uint8 image
    ``<image>_probabilities``, with the channels nucleus, contour and background.
    """
    image = get_image(sdata, image_key)
    channels = [channel] if envelope_channel is None else [channel, envelope_channel]
    chosen = check_segmenter(segmenter)
    if len(channels) not in chosen.channels:
        raise InputError(
            "This model was trained with a nuclear envelope stain. Name that channel with envelope_channel=."
            if envelope_channel is None
            else "This segmenter takes the nuclear stain alone. Leave out envelope_channel, or train a model with it."
        )
    if probabilities and not chosen.gives_probabilities:
        raise InputError("Only UnMICST-U and -P give probability maps. Choose one, or leave out probabilities=True.")
    _segment(sdata, image, channels, chosen, "nuclei", diameter, key_added, probabilities, scratch)


def cells(
    sdata: SpatialData,
    *,
    membrane_channels: str | Sequence[str | int],
    image_key: str | None = None,
    channel: str | int | None = None,
    segmenter: SegmenterLike = "cellpose",
    diameter: float | None = None,
    key_added: str | None = None,
    scratch: str | Path | None = None,
) -> None:
    """Segment whole cells from membrane stains and the nuclear stain.

    Other parameters are those of :func:`nuclei`.

    Parameters
    ----------
    membrane_channels
        Markers that together outline the cells. Each is scaled, and the brightest counts at each pixel.
    segmenter
        Cellpose, a model trained on two channels, or a function of (2, y, x): nuclear stain, then membranes.
    diameter
        The width of a typical cell, in micrometres; in pixels if the image has no pixel size.
        The default is 1.5 times that of the nuclei.

    Returns
    -------
    Adds the labels `key_added`, by default ``<image>_whole_cells``, to give to :func:`psam_sd.run` as `cells_key`.
    """
    image = get_image(sdata, image_key)
    membranes = [membrane_channels] if isinstance(membrane_channels, str) else list(membrane_channels)
    if not membranes:
        raise InputError("membrane_channels is empty. Name at least one marker that outlines cells.")
    chosen = check_segmenter(segmenter)
    if 2 not in chosen.channels:
        raise InputError("This segmenter finds nuclei only. Use 'cellpose', or grow nuclei with ps.seg.expand.")
    if isinstance(chosen, Cellpose) and chosen.model is None and is_version_3():
        chosen = replace(chosen, model="cyto3")
    _segment(sdata, image, [channel, *membranes], chosen, "whole_cells", diameter, key_added, False, scratch)


def _segment(
    sdata: SpatialData,
    image: Raster,
    channels: Sequence[str | int | None],
    segmenter: Segmenter,
    role: str,
    diameter: float | None,
    key_added: str | None,
    probabilities: bool,
    scratch: str | Path | None,
) -> None:
    key, maps_key = key_added or derived_key(image.key, role), derived_key(image.key, "probabilities")
    for result in (key, maps_key) if probabilities else (key,):
        check_result_key(sdata, result)
    if diameter is not None:
        diameter = _in_pixels(diameter, known_pixel_size(sdata, image.key), image.key)
    stains = stack_stains(image, channels)
    scale, signal = survey_image(stains)
    if diameter is None:
        measured = estimate_diameter(stains[:1], scale, signal)
        diameter = (measured or NETWORK_DIAMETER) * (1 if role == "nuclei" else _CELL_TO_NUCLEUS)
        # Stretched noise must not be segmented, though a user's function may look for other things than nuclei.
        if measured is None and not isinstance(segmenter, Function):
            signal[:] = 0
    found = segment_image(
        stains, segmenter, scale=scale, signal=signal, diameter=diameter, probabilities=probabilities, scratch=scratch
    )
    unload_models()
    what = role.replace("_", " ")
    if found.number:
        logger.info("%s: %s %s, about %.0f pixels wide.", image.key, f"{found.number:,}", what, diameter)
    else:
        logger.warning(
            "%s: no %s were found. If there are some, check the channel, or give a diameter.", image.key, what
        )
    add_labels(sdata, key, found.labels, like=image, role=role, diameter=float(diameter))
    if found.maps is not None:
        names = ["nucleus", "contour", "background"]
        add_image(sdata, maps_key, found.maps, channels=names, like=image, role="probabilities")


def _in_pixels(diameter: float, pixel_size: float | None, image_key: str) -> float:
    if pixel_size is None:
        logger.info("%s: the pixel size is unknown, so the diameter is taken to be in pixels.", image_key)
    pixels = diameter / (pixel_size or 1)
    if not _LEAST_DIAMETER <= pixels <= CELL_DIAMETER.most:
        raise InputError(
            f"The diameter must be from {_LEAST_DIAMETER} to {CELL_DIAMETER.most:,} pixels, not {pixels:g}. "
            "Leave it out to have it measured."
        )
    return pixels
