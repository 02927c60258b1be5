"""Turn scores into classes."""

import numpy as np
import pandas as pd
from anndata import AnnData
from spatialdata import SpatialData

from psam_sd._errors import InputError
from psam_sd._kernels.similarity import best_classes
from psam_sd._sdata import get_table
from psam_sd._sdata.linking import claim_column
from psam_sd.references import References
from psam_sd.references.colors import GENERIC_NUCLEUS, UNCLASSIFIED, class_colors, plain_nucleus
from psam_sd.tl._calibrations import COMPARTMENTS
from psam_sd.tl._cohort import passing, references_of
from psam_sd.tl._table import in_blocks, used_categorical


def classify(sdata: SpatialData | AnnData, *, table_key: str = "psam", min_confidence: float = 0.0) -> None:
    """Give each cell the class with the best score in each compartment, and name it.

    The earlier class wins a tie. A cell whose scores are all 0, or that failed quality control, is `"unclassified"`.

    Parameters
    ----------
    min_confidence
        Leave less confident cells unclassified too.

    Returns
    -------
    Adds to `obs`: `membrane_class`, `nucleus_class`, `cell_type` (the membrane class, unless a naming rule joins the
    two), `lineage`, `runner_up`, and `confidence`, which runs from 0 for a tie to 1 for a perfect match.
    Adds their colours to `uns`.
    """
    table = get_table(sdata, table_key)
    if "psam_membrane" not in table.obsm:
        raise InputError(f"The table {table_key!r} has no scores. Run ps.tl.score_cells first.")
    references = references_of(table)
    # Rows of the user's own table that have no cell hold NaN, and do not pass.
    (best, runner_up, confidence), (best_nucleus, _, _) = (
        _rank(table.obsm[f"psam_{part}"].to_numpy(np.float32), passing(table)) for part in COMPARTMENTS
    )
    best[confidence < min_confidence] = -1

    # Index -1 picks the last name, which stands for no class.
    membranes = [*references.classes_in("membrane"), UNCLASSIFIED]
    plain = plain_nucleus(references) if table.uns["psam"]["params"]["method"] != "paper" else None
    nuclei = [*references.classes_in("nucleus"), plain or GENERIC_NUCLEUS]
    types = [_cell_type(references, outer, inner) for outer in membranes for inner in nuclei]
    lineages = [*map(references.lineage, membranes[:-1]), UNCLASSIFIED]
    columns = {
        "membrane_class": _categorical(membranes, best),
        "nucleus_class": _categorical(nuclei, best_nucleus),
        "cell_type": _categorical(types, best % len(membranes) * len(nuclei) + best_nucleus % len(nuclei)),
        "lineage": _categorical(lineages, best),
        "runner_up": _categorical(membranes, runner_up),
    }
    colors = class_colors(references)
    for name, values in columns.items():
        table.obs[column := claim_column(table, name)] = values
        table.uns[f"{column}_colors"] = np.array([colors[one] for one in values.categories], dtype=object)
    table.obs[claim_column(table, "confidence")] = confidence.clip(0, 1) * (best >= 0)
    noted = table.uns["psam"]
    noted["params"]["min_confidence"] = min_confidence
    noted["columns"] = np.array(list(dict.fromkeys([*noted.get("columns", []), *columns, "confidence"])), dtype=object)


def _rank(scores: np.ndarray, passed: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The best class of each cell and the runner-up, or -1, and the lead of the best."""
    (best, runner_up), lead = np.empty((2, len(scores)), np.int32), np.empty(len(scores), np.float32)
    for rows in in_blocks(len(scores)):
        # NumPy reduces short rows many times faster when they are stored by column.
        own = np.asfortranarray(np.where(passed[rows, None], scores[rows], 0))
        best[rows], highest = best_classes(own), own.max(axis=1, initial=0)
        called = np.flatnonzero(best[rows] >= 0)
        own[called, best[rows][called]] = 0
        runner_up[rows], second = best_classes(own), own.max(axis=1, initial=0)
        lead[rows] = (highest - second) / np.maximum(1 - second, 1e-6)
    return best, runner_up, lead


def _cell_type(references: References, membrane: str, nucleus: str) -> str:
    """The name that the rule for the nearest ancestor gives, or else the membrane class."""
    for ancestor in references.ancestors(membrane) if membrane != UNCLASSIFIED else []:
        for rule in references.rules:
            if (rule.membrane, rule.nucleus) == (ancestor, nucleus):
                return rule.name
    return membrane


def _categorical(names: list[str], picks: np.ndarray) -> pd.Categorical:
    """`names[picks]`, with the names that occur as categories, in their order."""
    codes, categories = pd.factorize(np.array(names, dtype=object))
    return used_categorical(codes[picks], categories)
