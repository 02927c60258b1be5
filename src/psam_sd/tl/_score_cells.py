"""Measure and score the cells of one image or a cohort."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from spatialdata import SpatialData

from psam_sd._errors import InputError, quoted
from psam_sd._sdata import get_labels, notes, set_pixel_size
from psam_sd._sdata.linking import check_table_key, is_ours, store_table
from psam_sd._sdata.notes import result_key
from psam_sd._sdata.pixel_size import estimate_pixel_sizes
from psam_sd._sdata.samples import Keys, Sample, get_samples, one_each
from psam_sd._sdata.tables import as_image_notes, image_notes
from psam_sd._tiles.memo import shared_passes
from psam_sd._version import FORMAT_VERSION, __version__
from psam_sd.pp._normalize import as_pixel_levels, get_scaling
from psam_sd.seg._masks import tidy_masks, with_cells
from psam_sd.tl._batch_scores import Member, batch_names, score_batches
from psam_sd.tl._calibrations import (
    COMPARTMENTS,
    CalibrationSource,
    borrowed_calibrations,
    stored_calibrations,
)
from psam_sd.tl._describe import describe, micrometres
from psam_sd.tl._measure import Measurements, channel_names, measure, measurement_fingerprint
from psam_sd.tl._settings import ReferencesLike, Settings, get_settings
from psam_sd.tl._table import align_channels, build_table, earlier_measurements, score_columns


@shared_passes()
def score_cells(
    sdata: SpatialData,
    references: ReferencesLike | None = None,
    *,
    image_key: str | Sequence[str] | None = None,
    nuclei_key: Keys = None,
    cells_key: Keys = None,
    pixel_size: float | None = None,
    method: str | None = None,
    table_key: str = "psam",
    aliases: Mapping[str, str] | None = None,
    batch_key: str | None = None,
    calibration: CalibrationSource | None = None,
    refit: bool = False,
    samples_key: Keys = None,
    annotations_key: str | Sequence[Sequence[str]] | None = None,
) -> None:
    """Measure the mean intensities of each cell, and score it against each class.

    An image whose cells the table already holds, from the same pixels and masks, is not read again.

    Parameters
    ----------
    references
        The default is those that were last used on this object, with their `method` and `aliases`.
    image_key, nuclei_key, cells_key
        One name each, or lists for a cohort. The default masks are those that were made from the image.
        Nuclei alone are expanded; cells alone are scored whole.
    pixel_size
        In micrometres, where the images do not say.
    method
        `"robust"`, the default, or `"paper"`.
    table_key
        The table to make. If it is your own table of these cells, the results are joined to it by id.
    aliases
        The channel's name for each marker that the image calls something else.
    batch_key
        What to fit one calibration for: `"sample"`, or a column of the sample sheet. The default is the column
        `batch` if there is one, and otherwise all images together.
    calibration
        An earlier result (object, table or store) whose calibration to apply instead of fitting one.
    refit
        Fit again on all images. Otherwise, images that are added to a table take its calibration as it is.
    samples_key
        Shapes whose `name` divides an image into samples, such as the cores of a microarray.
    annotations_key
        Shapes whose `name` becomes `obs["annotation"]`; for a cohort, a list of such keys for each image.

    Returns
    -------
    Adds the table `table_key`, with mean intensities in `X` and scores in `obsm["psam_membrane"]` and
    `obsm["psam_nucleus"]`. :func:`classify` turns the scores into classes.
    """
    samples = get_samples(sdata, image_key, nuclei_key, cells_key)
    settings = get_settings(sdata, references, method, aliases)
    images = [sample.image for sample in samples]
    markers = [settings.channels(image) for image in images]
    batches = batch_names(sdata, samples, batch_key)
    frozen = {} if calibration is None else borrowed_calibrations(calibration, table_key, settings.references, batches)
    if pixel_size is not None:
        for image in images:
            set_pixel_size(sdata, image.key, pixel_size)
    samples = [_with_masks(sdata, sample) for sample in samples]
    estimate_pixel_sizes(sdata, [sample.yardstick for sample in samples])
    samples = [with_cells(sdata, sample) for sample in samples]
    regions = [sample.cells.key for sample in samples if sample.cells]
    check_table_key(sdata, table_key, regions)

    earlier = sdata.tables.get(table_key)
    noted = image_notes(earlier) if earlier is not None and is_ours(earlier) else {}
    measured = [_measure_once(sdata, sample, settings, earlier, noted.get(sample.image.key)) for sample in samples]
    names, places = align_channels([one.channels for one in measured], markers)
    cores = one_each(samples_key, images, "samples_key")
    annotations = (
        [[annotations_key]] * len(images) if isinstance(annotations_key, str) else annotations_key or [[]] * len(images)
    )
    obs, sample_rows = describe(sdata, samples, measured, settings, cores, annotations)
    table = build_table(measured, names, places, obs)
    if (spatial_um := micrometres(sdata, samples, measured)) is not None:
        table.obsm["spatial_um"] = spatial_um

    scalings = [get_scaling(sdata, image, settings.method, own) for image, own in zip(images, markers, strict=True)]
    if settings.method.calibrated:
        if calibration is None and not refit:
            current = {one.checksum for one in measured}
            kept = stored_calibrations(earlier, settings.references).items()
            frozen = {batch: stored for batch, stored in kept if set(stored["fitted_on"]) <= current}
        members = [
            Member(batch, one.checksum, len(one.spatial), sample.nuclei is not None, as_pixel_levels(scaling))
            for sample, one, batch, scaling in zip(samples, measured, batches, scalings, strict=True)
        ]
        scores, calibrations = score_batches(table, settings.references, markers[0], members, frozen)
    else:
        scores = np.concatenate([one.scores for one in measured if one.scores is not None])
        calibrations = [{name: np.stack([scaling[name] for scaling in scalings]) for name in ("low", "span")}]
    membrane = settings.references.classes_in("membrane")
    for compartment, values in zip(COMPARTMENTS, np.split(scores, [len(membrane)], axis=1), strict=True):
        columns = score_columns(settings.references.classes_in(compartment))
        table.obsm[f"psam_{compartment}"] = pd.DataFrame(
            values, table.obs_names, pd.Index(columns, dtype=object), copy=False
        )

    table.uns["psam"] = {
        "format_version": FORMAT_VERSION,
        "version": __version__,
        "references": settings.references.to_uns(),
        "params": {"method": settings.method.name, "batch_key": batch_key or ""},
        "aliases": np.array([f"{marker}={channel}" for marker, channel in settings.aliases.items()], dtype=str),
        "marker_channels": np.array(markers[0]),
        "samples": sample_rows,
        "calibration": {str(position): stored for position, stored in enumerate(calibrations)},
        "columns": np.array(obs.columns, dtype=object),
        "images": as_image_notes(
            {
                image.key: {
                    "made_from": measured[i].made_from,
                    "checksum": measured[i].checksum,
                    "region": regions[i],
                    "batch": batches[i],
                    "channels": places[i].tolist(),
                    "dead": get_scaling(sdata, image, settings.method, range(len(places[i])))["dead"].tolist(),
                    "samples_key": cores[i],
                    "annotations": list(annotations[i]),
                }
                for i, image in enumerate(images)
            }
        ),
    }
    store_table(sdata, table_key, table)
    settings.remember(sdata)


def _with_masks(sdata: SpatialData, sample: Sample) -> Sample:
    image = sample.image
    if not sample.has_masks:
        cells_key = result_key(sdata, image.key, "cells")
        nuclei_key = notes(sdata, "results").get(cells_key or "", {}).get("nuclei") or result_key(
            sdata, image.key, "nuclei"
        )
        if nuclei_key is None and cells_key is None:
            raise InputError(
                f"{image.key!r} has no masks. Run ps.seg.nuclei, or name yours with nuclei_key= or cells_key=. "
                f"The labels are {quoted(sdata.labels)}."
            )
        sample = Sample(image, *(get_labels(sdata, key, image) if key else None for key in (nuclei_key, cells_key)))
    return tidy_masks(sdata, sample)


def _measure_once(
    sdata: SpatialData, sample: Sample, settings: Settings, table: AnnData | None, noted: dict[str, Any] | None
) -> Measurements:
    unchanged = noted is not None and noted["made_from"] == measurement_fingerprint(sdata, sample, settings)
    earlier = earlier_measurements(table, noted, channel_names(sample.image)) if noted and unchanged else None
    return earlier or measure(sdata, sample, settings)
