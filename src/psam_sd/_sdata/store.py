"""Save an object to its store, and take up a store that an earlier run has left."""

from collections.abc import Collection
from dataclasses import replace
from pathlib import Path
from typing import Any

import dask.array as da
import spatialdata
import zarr
from spatialdata import SpatialData

from psam_sd._errors import InputError
from psam_sd._sdata.identity import folder_of, identity, stored_identity
from psam_sd._sdata.journal import commit, recover, staging_folder
from psam_sd._sdata.notes import all_notes, check_format, known_pixel_size, notes
from psam_sd._sdata.raster import Raster
from psam_sd._sdata.raster_format import is_described_alike, open_levels, raster_folder
from psam_sd._sdata.staging import is_plane, quiet_libraries, stage
from psam_sd._tiles.stored import backing_arrays, stored_array

_KINDS = ("images", "labels", "points", "shapes", "tables")


def as_store(path: str | Path) -> Path:
    if "://" in str(path):
        raise InputError(f"'{path}' is not a local path. Save to a folder, and copy that to where it belongs.")
    return Path(path).expanduser().resolve()


def open_store(path: str | Path, selection: Any = None) -> SpatialData:
    """Open a store, after finishing a save to it that was killed."""
    recover(store := as_store(path))
    with quiet_libraries():
        sdata = spatialdata.read_zarr(store, selection=selection)
    all_notes(sdata)  # Refuses a newer format.
    return sdata


def is_vacant(store: Path) -> bool:
    return not store.exists() or (store.is_dir() and not any(store.iterdir()))


def comes_from(sdata: SpatialData, store: Path) -> bool:
    return sdata.path is not None and Path(str(sdata.path)).resolve() == store


def is_store(path: Path) -> bool:
    """Whether the path holds a SpatialData store. The first ones did not say so in their attributes."""
    if not (path / "zarr.json").is_file() and not (path / ".zgroup").is_file():
        return False
    attributes = zarr.open(path, mode="r").attrs
    if "ome" in attributes or "multiscales" in attributes:
        return False
    is_early = (path / ".zgroup").is_file() and any((path / kind).is_dir() for kind in _KINDS)
    return "spatialdata_attrs" in attributes or is_early


def check_is_store(store: Path) -> dict[str, Any]:
    """The package's notes in a SpatialData store. Anything else is never written to."""
    if not is_store(store):
        raise InputError(
            f"'{store}' exists and is not a SpatialData store. Choose another output; nothing was changed."
        )
    noted: Any = zarr.open(store, mode="r").attrs.get("psam", {})
    check_format(noted)
    return noted


def take_up(sdata: SpatialData, store: Path) -> None:
    """Add to the object what an earlier run has left in `store`, which then counts as the object's own."""
    if is_vacant(store) or comes_from(sdata, store):
        return
    noted = check_is_store(store)
    if not noted.get("results") and not (noted and any((store / "images" / key).exists() for key in sdata.images)):
        raise InputError(f"'{store}' holds other data. Choose another output; nothing was changed.")
    stored = open_store(store)
    for key in sdata.images.keys() & stored.images.keys() - notes(stored, "results").keys():
        same_file = notes(sdata, "sources").get(key, 0) == notes(stored, "sources").get(key, 1)
        if not same_file and identity(Raster.of(key, sdata[key]).data) != identity(Raster.of(key, stored[key]).data):
            raise InputError(
                f"'{store}' holds another image named {key!r}. Choose another output or name; nothing was changed."
            )
    ours = {key for _, key, _ in sdata.gen_elements()}
    for topic, noted in all_notes(stored).items():
        if isinstance(noted, dict):
            # An element that is here now is the user's input, whatever the store had under its name.
            earlier = {key: note for key, note in noted.items() if topic != "results" or key not in ours}
            all_notes(sdata)[topic] = earlier | notes(sdata, topic)
    sdata.attrs = stored.attrs | sdata.attrs
    for _, key, element in stored.gen_elements():
        if key not in ours and key not in notes(sdata, "dropped"):
            sdata[key] = element
    sdata.path = store


def write_store(sdata: SpatialData, store: Path, *, replace_all: bool = False, leave_out: Collection[str] = ()) -> None:
    """Write what has changed, then read results from the store. The caller holds the store's lock."""
    for key in sdata.images:
        known_pixel_size(sdata, key)  # Notes a size that only the element carries.
    if store.exists() and is_vacant(store):
        store.rmdir()
    on_disk = {path.name: kind for kind in _KINDS for path in (store / kind).glob("[!.]*") if path.is_dir()}
    dropped = [key for key in notes(sdata, "dropped") if key in on_disk and key not in sdata]
    # Zarr 2 and 3 cannot share a store, so an older one is rewritten whole, with what was never loaded from it.
    if not replace_all and (store / ".zgroup").exists():
        replace_all = True
        for _, key, element in open_store(store).gen_elements():
            if key not in sdata and key not in dropped:
                sdata[key] = element
    elements = {key: (kind, element) for kind, key, element in sdata.gen_elements() if key not in leave_out}
    unchanged: set[str] = set()
    if on_disk and not replace_all:
        _check_names(on_disk, {key: kind for key, (kind, _) in elements.items()}, store)
        unchanged = {key for key, (_, element) in elements.items() if _is_unchanged(key, element, store)}
    changed = [key for key in elements if key not in unchanged]
    attrs = {
        **sdata.attrs,
        "psam": {topic: noted for topic, noted in all_notes(sdata).items() if topic != "dropped"},
    }
    stage({key: elements[key][1] for key in changed}, attrs, staged := staging_folder(store))

    # The root goes first: without its old index, the store can be read at every step.
    if replace_all:
        moves = ["zarr.json", *(kind for kind in _KINDS if (staged / kind).exists())]
        removals = [".zgroup", ".zattrs", ".zmetadata", "zmetadata", *(set(_KINDS) - set(moves))]
    else:
        kinds = {elements[key][0] for key in changed}
        moves = [
            "zarr.json",
            *(f"{kind}/zarr.json" for kind in kinds),
            *(f"{elements[key][0]}/{key}" for key in changed),
        ]
        removals = [f"{on_disk[key]}/{key}" for key in dropped]
    commit(store, moves, removals)
    notes(sdata, "dropped").clear()
    sdata.path = store
    _reopen(sdata, elements, unchanged, store)


def _check_names(on_disk: dict[str, str], kinds: dict[str, str], store: Path) -> None:
    folded = {key.casefold(): (key, kind) for key, kind in on_disk.items()}
    for key, kind in kinds.items():
        if (other := folded.get(key.casefold(), (key, kind))) != (key, kind):
            raise InputError(
                f"'{store}' has {other[0]!r} in its {other[1]}, which clashes with {key!r} in {kind}. Rename it."
            )


def _is_unchanged(key: str, element: Any, store: Path) -> bool:
    """Whether the store has this raster, with the same pixels, channels and transformations."""
    if not is_plane(element) or not is_described_alike(store, raster := Raster.of(key, element)):
        return False
    return identity(raster.data) == stored_identity(open_levels(store / raster_folder(raster), 1)[0])


def _reopen(sdata: SpatialData, elements: dict[str, tuple[str, Any]], unchanged: set[str], store: Path) -> None:
    """Results need no computing again, and nothing may go on reading files that were replaced."""
    others = {}
    for key, (kind, element) in elements.items():
        if is_plane(element):
            raster = Raster.of(key, element)
            in_store = any(
                folder and folder.is_relative_to(store) for folder in map(folder_of, backing_arrays(raster.data))
            )
            if key in unchanged and in_store and stored_array(raster.data) is not None:
                continue
            if in_store or key in notes(sdata, "results"):
                # A raster that had a single level keeps to one.
                levels = open_levels(store / raster_folder(raster), len(raster.levels))
                getattr(sdata, kind)[key] = replace(raster, levels=list(map(da.from_zarr, levels))).to_element()
        elif kind in ("images", "labels", "points"):
            others[key] = kind
    if others:
        stored = open_store(store, tuple(set(others.values())))
        for key in others:
            sdata[key] = stored[key]
