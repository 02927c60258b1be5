"""Explain spectra as mixtures of references."""

import numpy as np
import pandas as pd
from anndata import AnnData
from spatialdata import SpatialData

from psam_sd._errors import InputError
from psam_sd._kernels.blocks import as_pixels
from psam_sd._kernels.lineages import is_state_of
from psam_sd._kernels.pixels import smooth_row
from psam_sd._kernels.similarity import scale_spectra, unit_rows
from psam_sd._kernels.unmix import unmix_spectra
from psam_sd._sdata import add_image, get_image, get_table
from psam_sd._sdata.notes import free_key
from psam_sd._sdata.tables import image_notes, link_columns
from psam_sd._tiles import Tile, map_tiles
from psam_sd.pp._tissue_mask import get_tissue
from psam_sd.references import References
from psam_sd.tl._calibrations import by_compartment, markers_of, over_all_markers, stored_calibrations
from psam_sd.tl._cohort import marker_intensities, passing, references_of, settings_of
from psam_sd.tl._table import score_columns

# Each half of a doublet is at least this share of it, and no one class explains it half as well as the mixture.
_LEAST_HALF, _BETTER_FIT = 0.3, 2.0


def unmix(sdata: SpatialData | AnnData, *, table_key: str = "psam", pixels: bool = False) -> None:
    """Explain each cell, and optionally each pixel, as a non-negative mixture of the references.

    Where one reference is a sum of others, several mixtures fit equally well; the residual is the same for all.

    Parameters
    ----------
    pixels
        Unmix the pixels of the table's images too.

    Returns
    -------
    Adds `obsm["psam_abundances"]`, the share of each membrane class in each cell; `obs["psam_residual"]`, the share
    of the spectrum's length that no mixture explains; and `obs["psam_doublet"]`, true where two unrelated classes
    explain a cell far better than one does. With `pixels`, adds the lazy uint8 image `<image>_abundances`, with the
    share of each class (255 is all) and last the residual.
    """
    table = get_table(sdata, table_key)
    references, images = references_of(table), image_notes(table)
    if not images:
        raise InputError("A merged table does not say which calibration each cell has. Unmix each store instead.")
    if pixels and not isinstance(sdata, SpatialData):
        raise InputError("Pixels can only be unmixed in the SpatialData object, not in its table alone.")
    is_membrane, used = (references.compartments == "membrane").to_numpy(), markers_of(references, "membrane")
    spectra = marker_intensities(table, references).to_numpy(np.float32)
    shares, residual, doublet = (
        np.zeros((table.n_obs, is_membrane.sum()), np.float32),
        np.zeros(table.n_obs, np.float32),
        np.zeros(table.n_obs, bool),
    )
    regions = table.obs[link_columns(table).region]
    for position, (image_key, noted) in enumerate(images.items()):
        low, span, members = _linear_model(table, references, position, noted["batch"])
        rows = np.flatnonzero(regions == noted["region"])
        scaled = scale_spectra(spectra[rows][:, used].T, low[used], span[used], np.inf)
        own = np.ascontiguousarray(members[is_membrane][:, used])
        amounts, residual[rows] = unmix_spectra(scaled, own)
        shares[rows] = _as_shares(amounts).T
        doublet[rows] = _is_doublet(shares[rows], residual[rows], scaled, own)
        if pixels and isinstance(sdata, SpatialData):
            _add_abundances(sdata, image_key, table, (low, span, members))
    columns = score_columns(references.classes_in("membrane"))
    table.obsm["psam_abundances"] = pd.DataFrame(shares, table.obs_names, columns)
    table.obs["psam_residual"] = residual
    table.obs["psam_doublet"] = doublet & passing(table) & table.obsm["psam_membrane"].to_numpy().any(axis=1)


def _linear_model(
    table: AnnData, references: References, image: int, batch: str
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The zero and the unit (m,) of each marker, and a typical cell (k, m) of each class in those units."""
    if table.uns["psam"]["params"]["method"] == "paper":
        (scalings,) = table.uns["psam"]["calibration"].values()
        return scalings["low"][image], scalings["span"][image], references.matrix.to_numpy(np.float32).copy("C")
    joined = over_all_markers(references, by_compartment(stored_calibrations(table, references)[batch]))
    return joined.background, joined.spread, (joined.typical / joined.spread).astype(np.float32)


def _as_shares(amounts: np.ndarray) -> np.ndarray:
    return amounts / np.maximum(amounts.sum(axis=0), 1e-30)


def _is_doublet(shares: np.ndarray, residual: np.ndarray, scaled: np.ndarray, members: np.ndarray) -> np.ndarray:
    is_state = is_state_of(members)
    unrelated = ~(is_state | is_state.T | np.eye(len(members), dtype=bool))
    large = shares >= _LEAST_HALF
    cosine = (unit_rows(scaled.T) @ unit_rows(members).T).max(axis=1, initial=0)
    return ((large @ unrelated) & large).any(axis=1) & (np.sqrt(np.maximum(1 - cosine**2, 0)) > _BETTER_FIT * residual)


def _add_abundances(sdata: SpatialData, image_key: str, table: AnnData, model: tuple[np.ndarray, ...]) -> None:
    image, settings = get_image(sdata, image_key), settings_of(sdata, table)
    arrays = image.data[settings.channels(image)], get_tissue(sdata, image, settings.method.name).data
    names = [*settings.references.classes, "residual"]
    found = map_tiles(_unmix_tile, *arrays, dtype=np.uint8, channels=len(names), model=model)
    add_image(sdata, free_key(sdata, image_key, "abundances"), found, channels=names, like=image, role="abundances")


def _unmix_tile(tile: Tile, image: np.ndarray, tissue: np.ndarray, model: tuple[np.ndarray, ...]) -> np.ndarray:
    (low, span, members), image = model, as_pixels(image)
    found, smoothed = np.zeros((len(members) + 1, *tissue.shape), np.uint8), np.empty(image.shape[::2], np.float32)
    for y in np.flatnonzero(tissue.any(axis=1)).tolist():
        for plane, row in zip(image, smoothed, strict=True):
            smooth_row(plane, y, row)
        amounts, residual = unmix_spectra(scale_spectra(smoothed, low, span, np.inf), members)
        found[:, y] = np.rint(255 * np.vstack([_as_shares(amounts), residual])) * (tissue[y] != 0)
    return found
