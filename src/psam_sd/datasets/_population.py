"""Which class each simulated cell belongs to."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from psam_sd._errors import InputError, closest
from psam_sd.references import References
from psam_sd.references._words import GENERIC_NUCLEUS, UNCLASSIFIED
from psam_sd.references.colors import plain_nucleus

# How common a class is in stroma, a follicle's mantle, its germinal centre, the T zone and a gland.
_HABITATS = {
    "Helper T": [14, 8, 12, 58, 0],
    "Cytotoxic T": [12, 2, 1, 22, 4],
    "B cell": [3, 88, 78, 10, 0],
    "Plasma cell": [24, 0, 2, 2, 0],
    "Macrophage": [15, 2, 7, 5, 0],
    "Epithelial": [0, 0, 0, 0, 96],
    "Endothelial": [10, 0, 0, 3, 0],
    "Fibroblast": [22, 0, 0, 0, 0],
    "Matrix": [0, 0, 0, 0, 0],
    "Ki67+ nucleus": [1, 2, 50, 2, 14],
}
_NICHES = 5
_MARKED_NUCLEI = 5  # per cent of cells, for a nucleus class with no habitat and no naming rule
_RULED_NUCLEI = 20  # per cent of the membrane class that a naming rule joins it with


def populate(
    niches: np.ndarray,
    references: References,
    proportions: Mapping[str, float],
    signal_free: float,
    rng: np.random.Generator,
) -> pd.DataFrame:
    """The `membrane_class`, `nucleus_class` and `cell_type` of cells that lie in the given niches."""
    _check(proportions, references)
    stained = rng.permutation(len(niches)) >= round(signal_free * len(niches))
    membranes = references.classes_in("membrane")
    # Any other class is three times as common in one niche as in the rest.
    habitats = [_HABITATS.get(name, 1 + 2 * np.eye(_NICHES)[i % _NICHES]) for i, name in enumerate(membranes)]
    membrane = np.full(len(niches), UNCLASSIFIED, dtype=object)
    if membranes:
        odds = pd.DataFrame(np.transpose(habitats)[niches[stained]], columns=membranes)
        membrane[stained] = _deal(odds, proportions, rng)

    plain = plain_nucleus(references) or GENERIC_NUCLEUS
    joined = {
        rule: np.isin(membrane, [name for name in membranes if rule.membrane in references.ancestors(name)])
        for rule in references.rules
    }
    odds = pd.DataFrame(index=range(len(niches)))
    for name in references.classes_in("nucleus"):
        ruled = [cells for rule, cells in joined.items() if rule.nucleus == name]
        habitat = np.array(_HABITATS.get(name, [_MARKED_NUCLEI] * _NICHES))[niches]
        odds[name] = _RULED_NUCLEI * np.any(ruled, axis=0) if ruled else habitat
    odds[plain] = 0
    odds[plain] = np.maximum(100 - odds.sum(axis=1), 1)
    nucleus = np.full(len(niches), plain, dtype=object)
    nucleus[stained] = _deal(odds[stained], proportions, rng)

    cell_type = membrane.copy()
    for rule, cells in reversed(joined.items()):
        cell_type[cells & (nucleus == rule.nucleus)] = rule.name
    rule_names = [rule.name for rule in references.rules]
    return pd.DataFrame(
        {
            "cell_type": pd.Categorical(cell_type, list(dict.fromkeys([*membranes, *rule_names, UNCLASSIFIED]))),
            "membrane_class": pd.Categorical(membrane, [*membranes, UNCLASSIFIED]),
            "nucleus_class": pd.Categorical(nucleus, odds.columns),
        }
    )


def _check(proportions: Mapping[str, float], references: References) -> None:
    for name, share in proportions.items():
        if name not in references.classes:
            raise InputError(f"{name!r} in `proportions` is not a class. {closest(name, references.classes)}")
        if not 0 <= share <= 1:
            raise InputError(f"The proportion of {name!r} is {share}. Give a share between 0 and 1.")
    for compartment in ("membrane", "nucleus"):
        names = references.classes_in(compartment)
        total = sum(proportions.get(name, 0) for name in names)
        if total > 1 + 1e-6 or (names and set(names) <= set(proportions) and total < 1 - 1e-6):
            raise InputError(f"The proportions of the {compartment} classes add up to {total:g}. Make that 1.")


def _deal(odds: pd.DataFrame, proportions: Mapping[str, float], rng: np.random.Generator) -> np.ndarray:
    """Give each class its exact share of the rows, mostly those where its odds are high."""
    odds = odds.reset_index(drop=True) + 1e-6
    odds = odds.div(odds.sum(axis=1), axis=0)
    shares = odds.mean().fillna(1.0)
    fixed = pd.Series(proportions, dtype=float).reindex(shares.index)
    rest = shares[fixed.isna()]
    shares = fixed.fillna(rest / rest.sum() * max(1 - fixed.sum(), 0)).sort_values(kind="stable")
    # The commonest class takes what the rarer ones leave.
    dealt = np.full(len(odds), shares.index[-1], dtype=object)
    free = np.ones(len(odds), bool)
    quotas = np.diff(np.round(shares.cumsum().to_numpy() / shares.sum() * len(odds)), prepend=0).astype(int)
    for name, quota in zip(shares.index[:-1], quotas, strict=False):
        draw = np.log(odds[name].to_numpy()) + rng.gumbel(size=len(odds))
        chosen = np.flatnonzero(free)[np.argsort(-draw[free])[:quota]]
        dealt[chosen], free[chosen] = name, False
    return dealt
