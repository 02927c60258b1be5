"""Put the findings, the counts, the figures and the methods on one page."""

from importlib.resources import files
from pathlib import Path

import jinja2
import pandas as pd
from anndata import AnnData
from spatialdata import SpatialData

from psam_sd._errors import InputError
from psam_sd._sdata import get_table
from psam_sd._sdata.tables import result_column
from psam_sd.pl._palette import palette
from psam_sd.pl._report.findings import find_problems, sample_summary
from psam_sd.pl._report.methods import methods_paragraph, parameters
from psam_sd.pl._report.pictures import draw_sections
from psam_sd.tl._cohort import categories, measured_pixel_sizes, passing, references_of, sample_metadata


def report(
    sdata: SpatialData | AnnData, path: str | Path, *, groupby: str | None = None, table_key: str = "psam"
) -> Path:
    """Write one HTML page that needs no other file and no network. The results are not changed.

    It leads with what needs attention, and goes on to the counts, the figures, example cells of each class, and a
    methods paragraph. Of a table alone, as from :func:`psam_sd.io.merge_tables`, it shows all that needs no pixels.

    Parameters
    ----------
    path
        A name that ends in `.html`.
    groupby
        A column that describes samples, such as the diagnosis, by which to compare patients.

    Returns
    -------
    The path.
    """
    path = Path(path).expanduser()
    if path.is_dir() or path.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"The report is a web page, so '{path}' must be a file whose name ends in .html.")
    table = get_table(sdata, table_key)
    references, key = references_of(table), result_column(table, "cell_type")
    categories(table, key)
    path.parent.mkdir(parents=True, exist_ok=True)
    samples = sample_summary(table)
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    page = environment.from_string(files(__package__).joinpath("page.html").read_text(encoding="utf-8")).render(
        title=f"pSAM report: {samples.index[0] if len(samples) == 1 else f'{len(samples)} samples'}",
        summary=f"{table.n_obs:,} cells, typed against {len(references.classes)} classes "
        f"over {len(references.markers)} markers.",
        findings=find_problems(table),
        classes=_class_counts(table, key),
        colors=palette(table, key),
        samples=_sample_counts(table, samples),
        sections=draw_sections(sdata, table_key, groupby),
        methods=methods_paragraph(sdata, table, groupby),
        parameters=parameters(table),
    )
    path.write_text(page, encoding="utf-8")
    return path


def _class_counts(table: AnnData, key: str) -> pd.DataFrame:
    cells = table.obs[passing(table)]
    grouped = cells[result_column(table, "confidence")].groupby(cells[key].astype(str))
    counts = grouped.size()
    columns = {
        "cells": counts.map("{:,}".format),
        "share": (counts / counts.sum()).map("{:.1%}".format),
        "median confidence": grouped.median().map("{:.2f}".format),
    }
    return pd.DataFrame(columns).loc[list(palette(table, key, counts.index))].rename_axis("cell type")


def _sample_counts(table: AnnData, summary: pd.DataFrame) -> pd.DataFrame:
    pixel_sizes = measured_pixel_sizes(table)
    formats = {
        "cells": (summary["cells"], "{:,}"),
        "unclassified": (summary["unclassified"], "{:.1%}"),
        "failed QC": (summary["failed"], "{:.1%}"),
        "µm a pixel": (pixel_sizes, "{:.3g}"),
        "tissue (mm²)": (table.uns["psam"]["samples"]["tissue_area"] * pixel_sizes**2 / 1e6, "{:.3g}"),
    }
    counts = pd.DataFrame(
        {name: values.map(form.format, na_action="ignore") for name, (values, form) in formats.items()}
    )
    metadata = sample_metadata(table).rename(index=str).astype(object).reindex(summary.index)
    return pd.concat([metadata, counts.astype(object)], axis=1).loc[summary.index].fillna("–").rename_axis("sample")
