"""Which figures the report shows, drawn into data URIs."""

import base64
from collections.abc import Callable, Iterator
from io import BytesIO
from typing import Any, NamedTuple

import matplotlib.pyplot as plt
import numpy as np
from anndata import AnnData
from spatialdata import SpatialData

from psam_sd import pl, tl
from psam_sd._sdata import get_table, nuclear_channels
from psam_sd._sdata.notes import result_key
from psam_sd._sdata.tables import result_column
from psam_sd.pl._view import MOST_SAMPLES, View, busiest, sample_table, views
from psam_sd.tl._cohort import passing
from psam_sd.tl._interstitial import INTERSTITIAL

_DPI, _SCREEN_DPI = 170, 120
_FIELD = 45  # cell widths
# Prevalence compares every pixel with every class, which for a whole slide would take longer than all the rest.
_MOST_PIXELS = 64_000_000


class Picture(NamedTuple):
    uri: str
    width: int
    height: int
    caption: str


def draw_sections(sdata: SpatialData | AnnData, table_key: str, groupby: str | None) -> dict[str, list[Picture]]:
    table = get_table(sdata, table_key)
    has_cells = passing(table).any()
    # A comparison that cannot be made is refused before any pixel is read.
    cohort = list(_cohort(table, groupby)) if has_cells else []
    shown: list[View] = []
    if isinstance(sdata, SpatialData):
        samples = sample_table(table)
        present = samples.index[[row.image_key in sdata and row.cells_key in sdata for row in samples.itertuples()]]
        shown = views(sdata, list(present[:MOST_SAMPLES]), None, table_key) if len(present) else []
    sections = {
        "Tissue": list(_tissue(shown, table, table_key)) if shown else [],
        "Classes": list(_classes(shown, table, table_key)),
        "Composition and neighbours": cohort,
    }
    return {heading: pictures for heading, pictures in sections.items() if pictures}


def _tissue(shown: list[View], table: AnnData, table_key: str) -> Iterator[Picture]:
    sdata, names, total = shown[0].sdata, [view.sample for view in shown], len(sample_table(table))
    some = "" if len(shown) == total else f" These are the first {len(shown)} of {total} samples."
    everywhere: dict[str, Any] = {"image_key": names, "table_key": table_key}
    yield _picture(f"Cells by type.{some}", pl.cells, sdata, result_column(table, "cell_type"), **everywhere)
    if not passing(table).all():
        yield _picture("Cells that failed quality control, by reason.", pl.qc, sdata, **everywhere)
    view = max(shown, key=lambda view: view.members(table).sum())
    close: dict[str, Any] = {"image_key": view.sample, "region": busiest(view, table, _FIELD), "table_key": table_key}
    if nuclear_channels(view.image):
        closer = close | {"region": busiest(view, table, _FIELD / 3)}
        yield _picture("The outlines of the masks, where cells are most crowded.", pl.segmentation, sdata, **closer)
    yield _picture("The field with the most cells, as imaged.", pl.composite, sdata, **close)
    if result_key(sdata, view.image.key, "pixel_classes"):
        yield _picture("The same field, with each pixel in the colour of its class.", pl.pixel_classes, sdata, **close)
    if result_key(sdata, view.image.key, "class_maps"):
        yield _picture("The same field, as the similarity of each pixel to each class.", pl.class_maps, sdata, **close)
        images = {view.image.key: np.prod(view.image.shape) for view in shown}
        if sum(images.values()) <= _MOST_PIXELS:
            caption = f"The share of tissue that each class wins, and its mean similarity there.{some}"
            yield _picture(caption, pl.pixel_prevalence, sdata, image_key=list(images), table_key=table_key)


def _classes(shown: list[View], table: AnnData, table_key: str) -> Iterator[Picture]:
    yield _picture("The references.", pl.references, table)
    if passing(table).any():
        caption = "Mean intensity by class, z-scored over all cells. A dot marks a marker that the class should have."
        yield _picture(caption, pl.class_zscores, table)
    if any((view.members(table) & passing(table)).any() for view in shown):
        caption = "Example cells, from the most confident to the least, with the nuclear stain in blue."
        names = [view.sample for view in shown]
        yield _picture(caption, pl.example_cells, shown[0].sdata, image_key=names, table_key=table_key)


def _cohort(table: AnnData, groupby: str | None) -> Iterator[Picture]:
    key = result_column(table, "cell_type")
    yield _picture("Cell types by sample.", pl.composition, table, cluster_key=key, groupby=groupby)
    if table.obs[nuclei := result_column(table, "nucleus_class")].nunique() > 1:
        yield _picture("Nucleus classes by sample.", pl.composition, table, cluster_key=nuclei, groupby=groupby)
    if groupby is not None:
        caption = f"Shares by {groupby}. A dot is a patient, and a line the mean."
        yield _picture(caption, pl.compare_groups, table, groupby, cluster_key=key)
    # The graph and its result go into a stand-in, so that the user's table stays as it is.
    places = {name: table.obsm[name] for name in ("spatial", "spatial_um") if name in table.obsm}
    stand_in = AnnData(obs=table.obs.copy(), obsm=places, obsp=dict(table.obsp), uns=dict(table.uns))
    tl.nhood_enrichment(stand_in, cluster_key=key)
    caption = "How much more (red) or less often two types are neighbours than by chance. A dot marks |z| > 3."
    yield _picture(caption, pl.nhood_enrichment, stand_in, cluster_key=key)
    if INTERSTITIAL in table.uns:
        caption = "Which cells the pixel classes outside cells lie beside, against chance. A dot marks |z| > 3."
        yield _picture(caption, pl.interstitial, table)


def _picture(caption: str, draw: Callable[..., Any], *arguments: Any, **options: Any) -> Picture:
    with plt.ioff():
        axes = np.ravel(draw(*arguments, **options))
    figure, encoded = axes[0].figure, BytesIO()
    # Micrographs are a tenth of the size as lossy WebP; charts stay exact.
    is_micrograph = any(image.get_array().size > 100_000 for ax in axes for image in ax.images)
    kind, quality = ("webp", {"quality": 88, "method": 2}) if is_micrograph else ("png", {})
    with plt.rc_context({"savefig.bbox": None}):
        figure.savefig(encoded, format=kind, dpi=_DPI, pil_kwargs=quality)
    plt.close(figure)
    width, height = np.round(figure.get_size_inches() * _SCREEN_DPI).astype(int)
    return Picture(f"data:image/{kind};base64,{base64.b64encode(encoded.getvalue()).decode()}", width, height, caption)
