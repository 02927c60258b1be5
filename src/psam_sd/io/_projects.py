"""Which files belong to which sample, in the folder of MCMICRO or steinbock."""

import re
from dataclasses import replace
from pathlib import Path

from psam_sd._errors import InputError, closest, quoted
from psam_sd._logging import logger
from psam_sd._sdata.notes import is_plausible
from psam_sd._sheets import plain, read_grid, to_frame, to_number
from psam_sd.io._formats import tiffs_in
from psam_sd.io._names import natural_order, stem
from psam_sd.io._sample_sheet import SampleFiles, metadata_by_row
from psam_sd.io._tiff import open_tiff

_STEINBOCK_OWN = re.compile(r"image$|\w+_px$|num_channels$|recover|acquisition_(?!description)")


def is_steinbock(folder: Path) -> bool:
    return (folder / "img").is_dir() and (folder / "panel.csv").is_file()


def from_steinbock(folder: Path, masks: str | None) -> list[SampleFiles]:
    """Images in img/, and cell masks of the same names in masks/ or a folder such as masks_deepcell/."""
    choices = sorted(entry.name for entry in folder.iterdir() if entry.is_dir() and "masks" in entry.name)
    chosen = _choose_masks(folder, choices, masks, usual="masks")
    cells = {stem(path): path for path in tiffs_in(folder / chosen)} if chosen else {}
    about: dict[str, SampleFiles] = {}
    if (folder / "images.csv").is_file():
        table = to_frame(read_grid(folder / "images.csv"), headings={"image"}).rename(columns=str.lower)
        if "image" not in table:
            raise InputError(f"'{folder / 'images.csv'}' has no column 'image'. Put back steinbock's own.")
        extra = metadata_by_row(table[[name for name in table if not _STEINBOCK_OWN.match(name)]])
        for row, metadata in zip(table.to_dict("records"), extra, strict=True):
            width, pixels = (to_number(row.get(name, "")) for name in ("acquisition_width_um", "width_px"))
            size = round(width / pixels, 2) if width and pixels else None
            about[stem(row["image"])] = SampleFiles("", folder, pixel_size=size, metadata=metadata)
    return [
        replace(
            about.get(stem(path), SampleFiles("", folder)),
            name=stem(path),
            image=path,
            cells=cells.get(stem(path)),
            markers=folder / "panel.csv",
        )
        for path in tiffs_in(folder / "img")
    ]


def is_mcmicro(folder: Path) -> bool:
    return any((folder / name).is_dir() for name in ("registration", "dearray"))


def from_mcmicro(folder: Path, masks: str | None) -> list[SampleFiles]:
    """The cores of a microarray, else the subtracted slide, else the registered one, with the masks of one module."""
    found = {
        name: tiffs_in(folder / name) if (folder / name).is_dir() else []
        for name in ("dearray", "background", "registration")
    }
    stage = next((name for name, paths in found.items() if paths), "registration")
    lists = [folder / "background" / "markers_bs.csv"] * bool(found["background"]) + [folder / "markers.csv"]
    markers = next(filter(Path.is_file, lists), None)
    # Coreograph writes cores without the slide's pixel size.
    slide_pixel_size = (
        open_tiff(found["registration"][0]).pixel_size if stage != "registration" and found["registration"] else None
    )
    names = {stem(path).removesuffix("_backsub"): path for path in found[stage]}
    by_module: dict[str, dict[str, Path]] = {}
    for entry in sorted(folder.glob("segmentation/*/")):
        name = entry.name.removesuffix("_backsub")
        module, _, sample = ("", "", name) if name in names else name.partition("-")
        by_module.setdefault(module, {})[sample] = entry
    chosen = _choose_masks(folder, list(by_module), masks, usual="unmicst")
    samples = []
    for name, image in names.items():
        own = None if chosen is None else by_module[chosen].get(name)
        files = {plain(stem(path)).removesuffix("mask"): path for path in tiffs_in(own)} if own else {}
        samples.append(
            SampleFiles(
                f"{folder.resolve().name}_{name}" if stage == "dearray" else name,
                image,
                nuclei=files.get("nuclei") or files.get("nucleiring"),
                cells=files.get("cell")
                or files.get("cellring")
                or next((path for key, path in files.items() if key.endswith("cpmasks")), None),
                markers=markers,
                pixel_size=slide_pixel_size if is_plausible(slide_pixel_size) else None,
            )
        )
    return samples


def from_folder(folder: Path, masks: str | None) -> list[SampleFiles]:
    """The samples of a project, or of all the projects in a folder."""
    projects = [folder] if is_steinbock(folder) or is_mcmicro(folder) else sorted(folder.iterdir(), key=natural_order)
    samples = [
        sample
        for project in projects
        if is_steinbock(project) or is_mcmicro(project)
        for sample in (from_steinbock if is_steinbock(project) else from_mcmicro)(project, masks)
    ]
    if not samples:
        raise InputError(
            f"'{folder}' holds no images of MCMICRO (in registration/ or dearray/) or of steinbock (in img/, beside "
            "panel.csv). For other files, give a sample sheet."
        )
    return samples


def _choose_masks(folder: Path, choices: list[str], wanted: str | None, *, usual: str) -> str | None:
    if wanted is not None:
        if wanted not in choices:
            raise InputError(f"'{folder}' has no masks {wanted!r}. {closest(wanted, choices)}")
        return wanted
    chosen = usual if usual in choices else next(iter(choices), None)
    if len(choices) > 1:
        logger.info(f"Took the masks {chosen!r} among {quoted(choices)}. Choose others with masks= (--masks).")
    return chosen
