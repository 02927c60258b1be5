"""Every public step, figure and command on a small image and on one with ten times the pixels, slowest first.

Steps that need pixels start from a deflate-compressed TIFF, and the others from its saved results. Lazy results are
computed, and figures are rendered. The limit is reading that TIFF once. Training and stitching have their own figures.
Usage: python benchmarks/steps.py [PART OF A NAME...]
"""

import logging
import shutil
import sys
import tempfile
from functools import partial
from io import BytesIO
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import tifffile
from _command import cost_of, psam
from _inputs import field, write_tiff

import psam_sd as ps
from psam_sd._sdata import Raster
from psam_sd._tiles import for_each_tile

SIDES, PIXEL_SIZE, ZOOM = {"warm-up": 1100, "small": 3000, "large": 9500}, 0.5, (200, 300, 700, 700)
REFERENCES = ps.datasets.tissue_references()
NOT_TIMED = {"pp.stitch", "pl.stitching", "pp.find_cores", "io.read_project", "io.read_regions", "pl.iou_sweep"}
NOT_TIMED |= {"seg.Cellpose", "seg.UnMICST", "seg.cells", "seg.train", "seg.compare_augmentations"}


def computed(sdata, key):
    for_each_tile(lambda tile, block: None, Raster.of(key, sdata[key]).data, label="Computing")


def lazy(step, key, *arguments, **options):
    return lambda sdata: (step(sdata, *arguments, **options), computed(sdata, key))


def drawn(plot, *arguments, **options):
    def draw(sdata):
        figure = np.ravel(plot(sdata, *arguments, **options))[0].figure
        figure.savefig(BytesIO(), format="png")
        plt.close(figure)

    return draw


def subtract_last_channel(sdata):
    *markers, blank = sdata["image"].c.values
    table = pd.DataFrame({"marker_name": [*markers, blank], "background": [*[blank] * len(markers), None]})
    ps.pp.subtract_blank(sdata, table)


def from_files(folder):
    return {
        "reading the TIFF": lambda sdata: computed(sdata, "image"),
        "io.read_image": lambda _: ps.io.read_image(folder / "image.ome.tif"),
        "io.read_labels": lambda _: ps.io.read_labels(folder / "nuclei.tif"),
        "io.write_template": lambda sdata: ps.io.write_template(sdata, folder / "out/template.csv"),
        "io.save": lambda sdata: ps.io.save(sdata, folder / "out/copy.zarr"),
        "pp.artefacts": lazy(ps.pp.artefacts, "image_artefacts"),
        "pp.tissue_mask": lazy(ps.pp.tissue_mask, "image_tissue"),
        "pp.normalize": ps.pp.normalize,
        "pp.subtract_blank": lazy(subtract_last_channel, "image_subtracted"),
        "seg.nuclei": ps.seg.nuclei,
        "seg.expand": lazy(ps.seg.expand, "image_cells", nuclei_key="nuclei"),
        "tl.mean_intensities": partial(ps.tl.mean_intensities, cells_key="nuclei"),
        "tl.score_cells": partial(ps.tl.score_cells, references=REFERENCES, nuclei_key="nuclei"),
        "tl.class_maps": lazy(ps.tl.class_maps, "image_class_maps", REFERENCES),
        "tl.pixel_classes": lazy(ps.tl.pixel_classes, "image_pixel_classes", REFERENCES),
        "run": partial(ps.run, references=REFERENCES, nuclei_key="nuclei"),
    }


def from_results(folder):
    out, pair = folder / "out", ("CD3", "PanCK")
    edited = ps.References(REFERENCES.to_frame().query("`class` != 'Matrix'"))
    tools = ["classify", "composition", "class_zscores", "nhood_enrichment", "interstitial", "pixel_prevalence"]
    tools += ["unmix", "cross_reactivity", "discover", "gate"]
    plots = ["cells", "qc", "composite", "segmentation", "class_maps", "pixel_classes", "pixel_prevalence"]
    plots += ["example_cells", "references", "class_zscores", "composition", "nhood_enrichment", "interstitial"]
    return {
        "run, edited references": partial(ps.run, references=edited, nuclei_key="nuclei"),
        "seg.evaluate": lambda sdata: ps.seg.evaluate("image_cells", "nuclei", sdata=sdata),
        **{f"tl.{name}": getattr(ps.tl, name) for name in tools},
        "tl.unmix, pixels": lazy(ps.tl.unmix, "image_abundances", pixels=True),
        "tl.double_positives": ps.tl.double_positives,
        "tl.evaluate": partial(ps.tl.evaluate, truth="lineage"),
        "tl.compare_groups": lambda sdata: ps.tl.compare_groups(as_patients(sdata), "group", test="t"),
        **{f"pl.{name}": drawn(getattr(ps.pl, name)) for name in [*plots, "gate", "unmix"]},
        "pl.cells, zoomed": drawn(ps.pl.cells, region=ZOOM),
        "pl.class_maps, zoomed": drawn(ps.pl.class_maps, region=ZOOM),
        "pl.explain_cell": drawn(ps.pl.explain_cell, 100),
        "pl.double_positives": drawn(ps.pl.double_positives, pair),
        "pl.evaluate": lambda sdata: drawn(ps.pl.evaluate)(ps.tl.evaluate(sdata, "lineage")),
        "pl.compare_groups": lambda sdata: drawn(ps.pl.compare_groups, "group", test="t")(as_patients(sdata)),
        "pl.report": lambda sdata: ps.pl.report(sdata, out / "report.html"),
        "io.export_cells, csv": lambda sdata: ps.io.export_cells(sdata, out / "cells.csv"),
        "io.export_cells, h5ad": lambda sdata: ps.io.export_cells(sdata, out / "cells.h5ad"),
        "io.export_class_maps": lambda sdata: ps.io.export_class_maps(sdata, out / "maps.ome.tif"),
        "io.export_outlines": lambda sdata: ps.io.export_outlines(sdata, out / "cells.geojson"),
        "io.merge_tables": lambda _: ps.io.merge_tables([folder / "results.zarr"]),
    }


def commands(folder):
    image, store, out = folder / "image.ome.tif", folder / "results.zarr", folder / "out"
    run = ["run", image, "-r", folder / "references.csv", "-o", out / "run.zarr"]
    return {
        "psam --help": partial(psam, "--help"),
        "psam template": partial(psam, "template", image, "-o", out / "template.csv"),
        "psam check": partial(psam, "check", folder / "references.csv", image),
        "psam run": partial(psam, *run),
        "psam run --nuclei": partial(psam, *run, "--nuclei", folder / "nuclei.tif"),
        "psam run --nuclei --workers 2": partial(psam, *run, "--nuclei", folder / "nuclei.tif", "--workers", 2),
        "psam run, compiling": partial(psam, *run, NUMBA_CACHE_DIR=str(out / "kernels")),
        "psam report": partial(psam, "report", store, "-o", out / "report.html"),
        "psam export --cells": partial(psam, "export", store, "--cells", out / "cells.csv"),
        "psam demo": partial(psam, "demo", "--output", out / "demo"),
    }


def as_patients(sdata):
    obs = sdata["psam"].obs
    number = np.arange(len(obs)) * 12 // len(obs)
    obs["sample"] = obs["patient"] = pd.Categorical.from_codes(number, [f"P{n}" for n in range(12)])
    obs["group"] = pd.Categorical.from_codes(number % 2, ["a", "b"])
    return sdata


def open_files(folder):
    sdata = ps.io.read_image(folder / "image.ome.tif")
    ps.io.read_labels(sdata, folder / "nuclei.tif")
    return sdata


def open_results(folder, name):
    sdata = ps.io.read_image(folder / "results.zarr")
    if name.startswith("tl.nhood"):
        sdata["psam"].obsp.clear()
    return sdata


def prepare(folder, side):
    pixels, nuclei, channels = field(REFERENCES, side=side, pixel_size=PIXEL_SIZE, glass=0.15, rng=11)
    encoding = {"tile": (512, 512), "compression": "zlib", "compressionargs": {"level": 1}}
    write_tiff(folder / "image.ome.tif", pixels, channels, PIXEL_SIZE, **encoding)
    tifffile.imwrite(folder / "nuclei.tif", nuclei, **encoding)
    REFERENCES.write(folder / "references.csv")
    ps.run(sdata := open_files(folder), REFERENCES, nuclei_key="nuclei")
    for step in (ps.tl.nhood_enrichment, ps.tl.interstitial, ps.tl.gate, ps.tl.unmix):
        step(sdata)
    ps.io.save(sdata, folder / "results.zarr")
    print(f"{len(channels)} × {side}² pixels, {sdata['psam'].n_obs:,} cells", flush=True)


def trials(folder):
    """Each gives its cost. Opening its input is no part of that."""
    found = {name: lambda step=step: cost_of(step, open_files(folder)) for name, step in from_files(folder).items()}
    for name, step in from_results(folder).items():
        found[name] = lambda name=name, step=step: cost_of(step, open_results(folder, name))
    return found | commands(folder)


def main(wanted):
    public = {f"{part}.{name}" for part in ("io", "pp", "seg", "tl", "pl") for name in getattr(ps, part).__all__}
    forgotten = public - NOT_TIMED - {name.split(",")[0] for name in trials(Path())}
    assert not forgotten, f"Add {forgotten} to this benchmark."
    rows = {}
    for size, side in SIDES.items():
        with tempfile.TemporaryDirectory() as scratch:
            prepare(folder := Path(scratch), side)
            for name, trial in trials(folder).items():
                chosen = name.startswith("reading") or not wanted or any(part in name for part in wanted)
                if chosen and not (size == "warm-up" and name.startswith("psam")):
                    (folder / "out").mkdir()
                    cost = trial()
                    shutil.rmtree(folder / "out")
                    rows.setdefault(name, {}).update({f"{size} s": cost.seconds, f"{size} MiB": 1024 * cost.gibibytes})
    frame = pd.DataFrame(rows).T[["small s", "large s", "small MiB", "large MiB"]]
    frame["large / limit"] = frame["large s"] / frame.loc["reading the TIFF", "large s"]
    print(frame.sort_values("large s", ascending=False).round(2).to_string())


if __name__ == "__main__":
    plt.switch_backend("Agg")
    logging.getLogger("psam_sd").setLevel(logging.ERROR)
    main(sys.argv[1:])
