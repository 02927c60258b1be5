"""The words that people use in a reference table."""

import re

from psam_sd._sheets import is_missing, plain, to_number

MEMBRANE, NUCLEUS, RULE = "membrane", "nucleus", "cell"
IGNORE = "ignore"
UNCLASSIFIED, GENERIC_NUCLEUS = "unclassified", "generic nucleus"

# Headings, reduced by `plain`, in order of preference.
CLASS_HEADINGS = (
    *("class", "classes", "classname", "cellclass", "celltype", "celltypes", "phenotype", "phenotypes"),
    *("population", "populations", "membraneclass", "reference", "type", "cell", "cells", "label", "name"),
)
MARKER_HEADINGS = (
    *("marker", "markers", "markername", "positivemarkers", "positive", "channel", "channels", "channelname"),
    *("antibody", "antibodies", "antigen", "target", "protein", "stain"),
)
COMPARTMENT_HEADINGS = ("compartment", "compartments", "location", "localization", "localisation")
PARENT_HEADINGS = ("parent", "parentclass", "lineage")
NUCLEUS_CLASS_HEADINGS = ("nucleusclass",)
NOTE_HEADINGS = ("note", "notes", "comment", "comments", "description", "remarks", "source", "color", "colour")

_LEVELS = {
    **dict.fromkeys(["+", "pos", "positive", "high", "hi", "bright", "yes", "y", "true", "x", "✓", "✔"], 1.0),
    **dict.fromkeys(["low", "lo", "dim", "mid", "medium", "int", "intermediate", "weak", "+/-", "-/+", "±"], 0.5),
    **dict.fromkeys(["-", "–", "—", "−", "neg", "negative", "no", "n", "false"], 0.0),
}
_COMPARTMENTS = {
    **dict.fromkeys(["membrane", "membranous", "mem", "surface", "cellmembrane", "cellsurface"], MEMBRANE),
    **dict.fromkeys(["cytoplasm", "cytoplasmic", "cyto", "cytosol", "membranecytoplasm"], MEMBRANE),
    **dict.fromkeys(["nucleus", "nuclear", "nuclei", "nuc"], NUCLEUS),
    **dict.fromkeys(["cell", "wholecell"], RULE),
}
# "RegT-Nuc" and "generic nucleus", but not "mononuclear" or "nucleated".
_NUCLEAR_NAME = re.compile(r"(?:Nuc|(?i:(?<![a-z])nuc))(?!leated)")


def to_level(value: object) -> float | None:
    """The level that a field stands for: NaN for "ignore", and None for an unknown word."""
    word = str(value).strip().casefold()
    if is_missing(word):
        return 0.0
    if word in {IGNORE, "ignored"}:
        return float("nan")
    return _LEVELS.get(word, to_number(word))


def to_compartment(word: object) -> str | None:
    """The compartment that a word stands for, or None."""
    return _COMPARTMENTS.get(plain(word))


def compartment_from_name(name: str) -> str:
    """The compartment of a class that states none, by the convention of pSAM's authors."""
    return NUCLEUS if _NUCLEAR_NAME.search(name) else MEMBRANE
