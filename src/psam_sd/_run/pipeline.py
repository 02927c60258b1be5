"""Call the public steps in order."""

from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

from spatialdata import SpatialData

from psam_sd import seg, tl
from psam_sd._errors import quoted
from psam_sd._logging import logger
from psam_sd._run.areas import Areas, areas_by_image, survey
from psam_sd._run.checkpoints import Checkpoints
from psam_sd._sdata import (
    Raster,
    get_labels,
    known_pixel_size,
    notes,
    nuclear_channel,
    nuclear_channels,
    set_pixel_size,
)
from psam_sd._sdata.identity import fingerprint
from psam_sd._sdata.journal import scratch_folder, writing
from psam_sd._sdata.linking import check_table_key, is_ours
from psam_sd._sdata.notes import check_pixel_size, drop_result, free_key
from psam_sd._sdata.pixel_size import estimate_pixel_sizes
from psam_sd._sdata.samples import Keys, Sample, get_samples, sample_name
from psam_sd._sdata.store import as_store, take_up
from psam_sd._sdata.tables import image_notes
from psam_sd._tiles.memo import shared_passes
from psam_sd.pp._artefacts import Regions
from psam_sd.seg._expand import check_distance
from psam_sd.seg._masks import tidy_masks, with_cells
from psam_sd.tl._batch_scores import batch_names
from psam_sd.tl._calibrations import CalibrationSource, borrowed_calibrations
from psam_sd.tl._settings import ReferencesLike, Settings, get_settings


@shared_passes()
def run(
    sdata: SpatialData,
    references: ReferencesLike,
    *,
    image_key: str | Sequence[str] | None = None,
    nuclei_key: Keys = None,
    cells_key: Keys = None,
    pixel_size: float | None = None,
    segmenter: Any = "unmicst",
    method: str = "robust",
    table_key: str = "psam",
    store: str | Path | None = None,
    channel: str | int | None = None,
    diameter: float | None = None,
    distance: float = 1.0,
    aliases: Mapping[str, str] | None = None,
    class_maps: bool = True,
    include: Regions = None,
    exclude: Regions = None,
    artefacts: bool | Keys = True,
    samples_key: Keys = None,
    annotations: Regions = None,
    batch_key: str | None = None,
    calibration: CalibrationSource | None = None,
    refit: bool = False,
) -> None:
    """Find tissue and cells, map the classes, and type every cell.

    Work whose inputs have not changed is not done again, so running with edited references is quick. Samples that
    the table already holds stay in it.

    Parameters
    ----------
    references
        A :class:`References`, or the path or DataFrame of one.
    image_key
        One image, or a list for a cohort. The default is the only input image, or all those of a project.
    nuclei_key, cells_key
        Masks, one for each image. With none, nuclei are segmented. Nuclei alone are expanded into cells. Cells alone
        are scored whole. With both, they are joined by overlap.
    pixel_size
        In micrometres. The default is the file's, or else an estimate from the size of the nuclei.
    segmenter, channel, diameter
        As for :func:`psam_sd.seg.nuclei`.
    method
        `"robust"`, or `"paper"` for the published rule.
    table_key
        The table to make. If it is your own table of these cells, the results are joined to it by id.
    store
        Where to save the results. If an earlier run has written there, this one goes on from what it finds.
    distance
        How far to expand nuclei, in micrometres.
    aliases
        The channel's name for each marker that the image calls something else.
    class_maps
        Whether to add the class maps and pixel classes.
    include, exclude
        Regions to keep to or leave out: shapes or labels elements, or GeoJSON files. In a cohort, an element applies
        to the images that share its coordinate system.
    artefacts
        Whether the default method looks for artefacts, or the labels that mark them instead.
    samples_key
        Shapes whose `name` divides an image into samples, such as :func:`psam_sd.pp.find_cores` gives.
    annotations
        Shapes or GeoJSON files whose names become `obs["annotation"]`. The default is the named shapes of `include`.
    batch_key, calibration, refit
        As for :func:`psam_sd.tl.score_cells`.

    Returns
    -------
    For each image, adds the labels `<image>_tissue`, `<image>_artefacts`, `<image>_nuclei` and `<image>_cells` (unless
    given) and `<image>_pixel_classes`, and the image `<image>_class_maps`. Adds the table `table_key`.
    """
    samples = get_samples(sdata, image_key, nuclei_key, cells_key)
    settings = get_settings(sdata, references, method, aliases)
    segmentation = {"segmenter": segmenter, "channel": channel, "diameter": diameter}
    check_pixel_size(pixel_size)
    check_distance(distance)
    for sample in samples:
        settings.channels(sample.image)
        if not sample.has_masks:
            _check_segmentation(sample.image, segmenter, channel)
    batches = batch_names(sdata, samples, batch_key)
    if calibration is not None:
        borrowed_calibrations(calibration, table_key, settings.references, batches)
    areas = areas_by_image(
        sdata, [sample.image for sample in samples], include, exclude, artefacts, samples_key, annotations
    )
    params = {
        "distance": distance,
        "pixel_size": pixel_size,
        "artefacts": artefacts,
        "include": include,
        "exclude": exclude,
    }
    params |= {} if all(sample.has_masks for sample in samples) else segmentation

    target = None if store is None else as_store(store)
    with nullcontext() if target is None else writing(target):
        if target is not None:
            take_up(sdata, target)
        check_table_key(sdata, table_key, [sample.cells_key for sample in samples])
        earlier = _earlier_samples(sdata, table_key, samples, settings, areas)
        checkpoints = Checkpoints(sdata, target, samples)

        masked, ready = [], []
        for sample in samples:
            with checkpoints.on(sample, reads_everything=False):
                if pixel_size is not None:
                    set_pixel_size(sdata, sample.image.key, pixel_size)
                masked.append(
                    tidy_masks(sdata, sample if sample.has_masks else _segment(sdata, sample, target, segmentation))
                )
        estimate_pixel_sizes(sdata, [sample.yardstick for sample in [*earlier, *masked]])
        for sample in masked:
            with checkpoints.on(sample, reads_everything=True):
                survey(sdata, sample.image, settings.method, areas[sample.image.key], channel)
                ready.append(with_cells(sdata, sample, distance))

        if ready:
            settings.remember(sdata)
            _type(
                sdata, [*earlier, *ready], areas, table_key, batch_key=batch_key, calibration=calibration, refit=refit
            )
            noted = {name: _storable(value) for name, value in params.items() if value is not None}
            sdata.tables[table_key].uns["psam"]["params"] |= noted
            for sample in [*earlier, *ready]:
                _map(sdata, sample.image.key, table_key, wanted=class_maps)
        checkpoints.finish(any_done=bool(ready))


def _check_segmentation(image: Raster, segmenter: Any, channel: str | int | None) -> None:
    from psam_sd.seg._segmenters import check_segmenter

    check_segmenter(segmenter)
    if channel is not None or not nuclear_channels(image):
        nuclear_channel(image, channel)


def _earlier_samples(
    sdata: SpatialData, table_key: str, samples: list[Sample], settings: Settings, areas: dict[str, Areas]
) -> list[Sample]:
    """The samples of the table that this run does not name. Their areas are added to `areas`."""
    table = sdata.tables.get(table_key)
    if table is None or not is_ours(table):
        return []
    named = {sample_name(sdata, sample.image.key) for sample in samples}
    rows = table.uns["psam"]["samples"].drop_duplicates("image_key")
    rows = rows[[key in sdata.images and sample_name(sdata, key) not in named for key in rows["image_key"]]]
    if not len(rows):
        return []
    logger.info(f"The table keeps its earlier samples {quoted(rows['image_key'])}.")
    earlier = get_samples(sdata, *(list(rows[column]) for column in ("image_key", "nuclei_key", "cells_key")))
    noted = image_notes(table)
    for image in (sample.image for sample in earlier):
        settings.channels(image)
        areas[image.key] = Areas(noted[image.key]["samples_key"], noted[image.key]["annotations"])
    return earlier


def _segment(sdata: SpatialData, sample: Sample, store: Path | None, options: dict[str, Any]) -> Sample:
    image, key, segmenter = sample.image, free_key(sdata, sample.image.key, "nuclei"), options["segmenter"]
    model = Path(str(segmenter).removeprefix("cellpose:")).expanduser()
    # A function may have been edited, so only a name or a model file vouches for an earlier result.
    is_named = isinstance(segmenter, str | Path)
    unit = options["diameter"] and known_pixel_size(sdata, image.key)
    made_from = fingerprint(image, options, unit, is_named and model.is_file() and model.stat().st_mtime_ns)
    # Their content is not compared: nuclei that the user has corrected must not be segmented over.
    if not (is_named and key in sdata.labels and notes(sdata, "results")[key].get("made_from") == made_from):
        seg.nuclei(sdata, image_key=image.key, key_added=key, scratch=store and scratch_folder(store), **options)
        notes(sdata, "results")[key]["made_from"] = made_from
    return replace(sample, nuclei=get_labels(sdata, key, image))


def _type(
    sdata: SpatialData, samples: list[Sample], areas: dict[str, Areas], table_key: str, **calibrating: Any
) -> None:
    keys = [sample.image.key for sample in samples]
    tl.score_cells(
        sdata,
        image_key=keys,
        nuclei_key=[sample.nuclei_key for sample in samples],
        cells_key=[sample.cells_key for sample in samples],
        samples_key=[areas[key].cores for key in keys],
        annotations_key=[areas[key].annotations for key in keys],
        table_key=table_key,
        **calibrating,
    )
    tl.classify(sdata, table_key=table_key)


def _map(sdata: SpatialData, image_key: str, table_key: str, *, wanted: bool) -> None:
    for role in ["abundances"] if wanted else ["abundances", "class_maps", "pixel_classes"]:
        drop_result(sdata, image_key, role)
    if wanted:
        tl.class_maps(sdata, image_key=image_key, table_key=table_key)
        tl.pixel_classes(sdata, image_key=image_key, table_key=table_key)


def _storable(value: Any) -> Any:
    """A parameter as `uns` can hold it. Of a file only the name is kept, since stores are shared."""
    if isinstance(value, bool | int | float):
        return value
    if isinstance(value, str | Path):
        return Path(value).name
    if isinstance(value, Sequence):
        return ", ".join(str(_storable(one)) for one in value)
    return getattr(value, "__name__", type(value).__name__)
