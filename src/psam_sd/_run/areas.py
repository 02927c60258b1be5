"""The parts of each image that a run leaves out, or tells apart."""

from dataclasses import dataclass, field

from spatialdata import SpatialData

from psam_sd import pp
from psam_sd._methods import Method
from psam_sd._sdata import Raster, get_labels
from psam_sd._sdata.notes import drop_result
from psam_sd._sdata.samples import Keys, one_each
from psam_sd._tiles.coarse import overview, shares
from psam_sd._tiles.memo import forget
from psam_sd.pp._artefacts import Regions, adopt_artefacts, region_keys
from psam_sd.tl._places import named_outlines


@dataclass
class Areas:
    """The elements that divide one image up."""

    cores: str | None
    annotations: list[str]
    include: list[str] = field(default_factory=list)
    exclude: list[str] = field(default_factory=list)
    artefacts: bool | str = True


def areas_by_image(
    sdata: SpatialData,
    images: list[Raster],
    include: Regions,
    exclude: Regions,
    artefacts: bool | Keys,
    samples_key: Keys,
    annotations: Regions,
) -> dict[str, Areas]:
    marks = one_each(None if isinstance(artefacts, bool) else artefacts, images, "artefacts")
    included, excluded, annotated = (region_keys(sdata, images, regions) for regions in (include, exclude, annotations))
    areas = {}
    for image, cores, own in zip(images, one_each(samples_key, images, "samples_key"), marks, strict=True):
        named = annotated[image.key] or [key for key in included[image.key] if "name" in sdata.shapes.get(key, [])]
        # Looking elements up refuses those that are missing or do not fit.
        named_outlines(sdata, [cores, *named] if cores else named, image)
        if own:
            get_labels(sdata, own, image)
        areas[image.key] = Areas(cores, named, included[image.key], excluded[image.key], own or artefacts is not False)
    return areas


def survey(sdata: SpatialData, image: Raster, method: Method, areas: Areas, channel: str | int | None) -> None:
    """Find the artefacts, the tissue and the scale of each channel."""
    detect = areas.artefacts is True and method.checks_quality
    if isinstance(areas.artefacts, str):
        adopt_artefacts(sdata, image, areas.artefacts, include=areas.include, exclude=areas.exclude)
    elif detect or areas.include or areas.exclude:
        pp.artefacts(sdata, image_key=image.key, include=areas.include, exclude=areas.exclude, detect=detect)
    else:
        drop_result(sdata, image.key, "artefacts")
    pp.tissue_mask(
        sdata, image_key=image.key, method=method.name, channel=channel if method.tissue_from_nuclei else None
    )
    pp.normalize(sdata, image_key=image.key, method=method.name)
    forget(overview, shares)
