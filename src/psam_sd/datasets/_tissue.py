"""Simulated images whose cells have known classes."""

from collections.abc import Mapping

import dask.array as da
import numpy as np
import pandas as pd
from anndata import AnnData
from spatialdata import SpatialData
from spatialdata.models import TableModel
from spatialdata.transformations import Identity

from psam_sd._errors import InputError
from psam_sd._sdata import Raster, add_input_image, notes, set_pixel_size
from psam_sd.datasets._anatomy import grow
from psam_sd.datasets._population import populate
from psam_sd.datasets._references import tissue_references
from psam_sd.datasets._staining import expression, photograph
from psam_sd.references import References

_CHUNK = 1024
_SMALLEST_SIDE = 16
_COARSEST_PIXEL = 2.0


def tissue(
    *,
    name: str = "tissue",
    shape: tuple[int, int] = (768, 768),
    pixel_size: float = 0.5,
    references: References | None = None,
    proportions: Mapping[str, float] | None = None,
    signal_free: float = 0.02,
    noise: float = 1.0,
    spillover: float = 0.4,
    glass: float = 0.15,
    rng: int | np.random.Generator | None = 0,
) -> SpatialData:
    """Simulate a section of gut mucosa, with follicles, glands and stroma, in which every cell's class is known.

    Cells differ in brightness, stains spill into neighbours, the background is uneven, each channel has its own
    gain, and the camera adds an offset, shot noise and read noise.

    Parameters
    ----------
    name
        The name of the image and of its sample.
    shape
        Rows and columns of pixels.
    pixel_size
        In micrometres. Nuclei are about 6 µm across.
    references
        The classes to simulate; by default :func:`tissue_references`, with the unused marker HLA-DR on B cells and
        macrophages. A DAPI channel is added where there is no nucleus class.
    proportions
        The share of stained cells, from 0 to 1, for some classes. The other classes of the compartment divide the rest.
    signal_free
        The share of cells that have a nucleus and no other stain. Their true class is ``"unclassified"``.
    noise
        The camera's noise, as a multiple of the usual: at 1, a stained pixel is about seven times its noise.
    spillover
        The share of a membrane stain that is smeared over the surrounding few micrometres.
    glass
        The share of the image that holds no tissue.
    rng
        A seed or a generator.

    Returns
    -------
    The image `name`, the labels `<name>_true_nuclei` and `<name>_true_cells`, and the table `"truth"`, whose `obs`
    has `cell_type`, `membrane_class` and `nucleus_class`.
    """
    if len(shape) != 2 or min(shape) < _SMALLEST_SIDE:
        raise InputError(f"`shape` is {shape}. Give rows and columns, each at least {_SMALLEST_SIDE}.")
    if not 0 < pixel_size <= _COARSEST_PIXEL:
        raise InputError(f"`pixel_size` is {pixel_size}. Cells can be drawn at up to {_COARSEST_PIXEL:g} µm a pixel.")
    for option, share in {"signal_free": signal_free, "spillover": spillover, "glass": glass}.items():
        if not 0 <= share <= 1:
            raise InputError(f"`{option}` is {share}. Give a share between 0 and 1.")
    # Separate streams, so that changing the noise or the classes leaves the same cells in the same places.
    shapes_rng, classes_rng, stain_rng = np.random.default_rng(rng).spawn(3)
    panel = tissue_references() if references is None else references
    anatomy = grow(shape, pixel_size, glass, shapes_rng)
    truth = populate(anatomy.niches, panel, proportions or {}, signal_free, classes_rng)
    membrane = expression(panel, truth["membrane_class"], "membrane", classes_rng)
    nucleus = expression(panel, truth["nucleus_class"], "nucleus", classes_rng)
    if references is None:
        membrane["HLA-DR"] = truth["membrane_class"].isin(["B cell", "Macrophage"]).astype(float)
    if not nucleus.all().any():
        nucleus["DAPI"] = 1.0
    stain = nucleus.columns[nucleus.all()][0]
    channels = list(dict.fromkeys([stain, *membrane.columns]))
    pixels = photograph(
        anatomy,
        membrane.reindex(columns=channels, fill_value=0.0),
        nucleus.reindex(columns=channels, fill_value=0.0),
        truth["membrane_class"],
        pixel_size=pixel_size,
        noise=noise,
        spillover=spillover,
        rng=stain_rng,
    )
    sdata = SpatialData()
    add_input_image(sdata, name, [_lazy(pixels)], channels=channels, pixel_size=pixel_size)
    for key, labels in {f"{name}_true_nuclei": anatomy.nuclei, f"{name}_true_cells": anatomy.cells}.items():
        sdata.labels[key] = Raster(key, [_lazy(labels)], [], {name: Identity()}).to_element()
    ids = np.arange(1, len(truth) + 1)
    truth = truth.assign(instance_id=ids, region=f"{name}_true_cells", sample=name)
    _add_truth(sdata, truth.set_axis([f"{name}_{instance}" for instance in ids]))
    return sdata


def cohort(
    *,
    patients: int = 12,
    cores: int = 1,
    shape: tuple[int, int] = (448, 448),
    pixel_size: float = 0.65,
    effect: float = 3.0,
    rng: int | np.random.Generator | None = 0,
) -> SpatialData:
    """Simulate a study in which every second patient has colitis, and so more cytotoxic T cells.

    Parameters
    ----------
    patients
        How many patients; they are named ``P1``, ``P2`` and so on.
    cores
        Samples from each patient, named ``P1_1``, ``P1_2`` and so on. They share the patient's own share of
        cytotoxic T cells, so they are not replicates.
    shape, pixel_size, rng
        As for :func:`tissue`.
    effect
        The share of cytotoxic T cells in colitis, as a multiple of the 6% in health.

    Returns
    -------
    For each sample the elements of :func:`tissue`, and one table `"truth"`. :func:`psam_sd.run` copies each sample's
    `patient` and `diagnosis` into its table.
    """
    if patients < 1 or cores < 1:
        raise InputError(f"A cohort needs at least one patient and one core, not {patients} and {cores}.")
    rng = np.random.default_rng(rng)
    sdata, truths = SpatialData(), []
    for patient in range(patients):
        diagnosis, share = ("colitis", 0.06 * effect) if patient % 2 else ("healthy", 0.06)
        proportions = {"Cytotoxic T": min(share * rng.lognormal(0, 0.12), 1.0)}
        metadata = {"patient": f"P{patient + 1}", "diagnosis": diagnosis}
        for core in range(cores):
            name = f"P{patient + 1}_{core + 1}"
            sample = tissue(name=name, shape=shape, pixel_size=pixel_size, proportions=proportions, rng=rng)
            sdata.images.update(sample.images)
            sdata.labels.update(sample.labels)
            set_pixel_size(sdata, name, pixel_size)
            truths.append(sample["truth"].obs.assign(**metadata))
            notes(sdata, "sample_sheet")[name] = {"metadata": dict(metadata)}
    _add_truth(sdata, pd.concat(truths))
    return sdata


def _add_truth(sdata: SpatialData, obs: pd.DataFrame) -> None:
    for column in obs.columns.intersection(["region", "sample", "patient", "diagnosis"]):
        obs[column] = pd.Categorical(obs[column], list(obs[column].unique()))
    regions = list(obs["region"].cat.categories)
    sdata["truth"] = TableModel.parse(AnnData(obs=obs), region=regions, region_key="region", instance_key="instance_id")


def _lazy(array: np.ndarray) -> da.Array:
    # A name from the content would take longer to hash than the image takes to score.
    return da.from_array(array, (1, _CHUNK, _CHUNK)[-array.ndim :], name=False)
