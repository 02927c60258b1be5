"""Telling how a sheet is laid out, and bringing it to one row a class."""

import re
from collections.abc import Sequence

import pandas as pd

from psam_sd._errors import InputError, closest, quoted
from psam_sd._sheets import find_column, is_missing, plain, to_number
from psam_sd.references import _words
from psam_sd.references._mapping import rows_to_table, split_markers
from psam_sd.references._match import untagged
from psam_sd.references._priors import SCIMAP_LEVELS, from_celesta, from_scimap, from_scyan

_LEVEL_HEADINGS = ("value", "level", "weight", "expression")
_NEGATIVE_HEADINGS = ("negative", "negativemarkers")
_PANEL_HEADINGS = {"cycle", "cyclenumber", "round", "channelnumber", "clone", "metal", "fluorophore", "dye"}
_CLASS_FIELDS = (
    *_words.COMPARTMENT_HEADINGS,
    *_words.PARENT_HEADINGS,
    *_words.NUCLEUS_CLASS_HEADINGS,
)
# Enough of both vocabularies to tell which side of a table is which.
_MARKER = re.compile(
    r"cd\d+\w{0,2}|(ck|krt|sox|pax|il|ccr|cxcr|bcl|p?stat|dna|dapi|hoechst|lag|tim|iba|gata|pdl?|ki|p|marker)\d*[ab]?"
    r"|foxp3|a?sma|vim\w*|pan(ck|krt|cytokeratin)|ecad\w*|epcam|hla\w+|gzm\w|granzyme\w|ig[gamde]|mpo|gfap|neun|her2"
)
_CLASS = re.compile(
    r"(?i:cell|cyte|phage|phil|nuc|stroma|tumou?r|thelia|blast|immune|plasma|treg|class)|\b(T|B|NK|DC)\b"
)


def one_row_a_class(table: pd.DataFrame, layout: str | None = None) -> pd.DataFrame:
    """Convert a sheet of text from its layout, which by default is guessed."""
    converters = {
        "classes_in_rows": _classes_in_rows,
        "markers_in_rows": _markers_in_rows,
        "lists": _from_lists,
        "scimap": from_scimap,
        "celesta": from_celesta,
        "scyan": from_scyan,
    }
    if layout is not None and layout not in converters:
        raise InputError(f"There is no layout {layout!r}. {closest(layout, [*converters, 'astir'])}")
    return converters[layout or _guess_layout(table)](table)


def _guess_layout(table: pd.DataFrame) -> str:
    """The layout of a sheet of text."""
    if find_column(table.columns[1:2], ["lineagelevel"]) is not None:
        return "celesta"
    fields = {field.casefold() for field in table.iloc[:, 1:].to_numpy().flat}
    if fields & set(SCIMAP_LEVELS) and "all" in {field.casefold() for field in table.iloc[:, 0]}:
        return "scimap"
    if _list_columns(table):
        return "lists"
    numbers = set(map(to_number, fields))
    if -1 in numbers:
        if 0 in numbers and not any(map(is_missing, fields)):
            raise InputError(
                "The reference table has -1, 0 and 1. If 0 means 'either', replace it with 'ignore' and -1 with 0. "
                "If it means 'medium', as in Scyan, read the table with layout='scyan'."
            )
        return "scyan"
    return "markers_in_rows" if _has_markers_in_rows(table) else "classes_in_rows"


def is_panel(table: pd.DataFrame) -> bool:
    """Whether this is MCMICRO's or steinbock's list of channels."""
    headings = set(map(plain, table.columns))
    of_mcmicro = {"markername", *_PANEL_HEADINGS, "filter", "background", "exposure", "remove"}
    of_mcmicro |= {"excitationwavelength", "emissionwavelength"}
    return headings <= of_mcmicro or headings == {"channel", "name"} or headings >= {"channel", "name", "keep"}


def require_names(column: pd.Series) -> None:
    """Refuse a column of levels where the classes should be named."""
    if all(_words.to_level(value) is not None for value in column):
        raise InputError("The reference table names no classes. Put their names in a first column, called 'class'.")


def _classes_in_rows(table: pd.DataFrame) -> pd.DataFrame:
    """The first column names the classes, unless another is headed so."""
    if (names := find_column(table.columns, _words.CLASS_HEADINGS)) is not None:
        # A template's spare rows hold nothing but a compartment.
        content = table.loc[:, [plain(name) not in _words.COMPARTMENT_HEADINGS for name in table.columns]]
        filled = table[(content != "").any(axis=1)]
        if len(filled) < len(table) and set(filled[names]) <= {_words.GENERIC_NUCLEUS}:
            raise InputError(
                "The reference table is a template that has not been filled in. Name a class in each row, put 1 under "
                "its markers, and save it."
            )
        return filled
    headings = list(table.columns)
    first = next((i for i, heading in enumerate(headings) if plain(heading) not in _CLASS_FIELDS), 0)
    if not table.iloc[:, first].is_unique:
        require_names(table.iloc[:, first])
    headings[first] = "class"
    return table.set_axis(headings, axis=1)


def _markers_in_rows(table: pd.DataFrame) -> pd.DataFrame:
    """Turn the table, leaving out the columns that describe the panel."""
    headings = list(table.columns)
    labels = find_column(headings, _words.MARKER_HEADINGS)
    position = 0 if labels is None else headings.index(labels)
    about_panel = {*_PANEL_HEADINGS, *_words.MARKER_HEADINGS, *_words.NOTE_HEADINGS}
    classes = [index for index, name in enumerate(headings) if index != position and plain(name) not in about_panel]
    rows = [[headings[index], *table.iloc[:, index]] for index in classes]
    return pd.DataFrame(rows, columns=["class", *table.iloc[:, position]], dtype=object)


def _from_lists(table: pd.DataFrame) -> pd.DataFrame:
    """A class beside a list of its markers, or a row for each pair of class and marker."""
    columns = _list_columns(table)
    if columns is None:
        raise InputError(f"Lists need the columns 'class' and 'markers', and the table has {quoted(table.columns)}.")
    names, markers, levels, negatives = columns
    is_pairs = levels is not None or not table[names].is_unique
    rows: dict[str, dict[str, object]] = {}
    name = ""
    for record in table.to_dict("records"):
        # Merged cells name a class in its first row only.
        name = record[names] or name
        row = rows.setdefault(name, {"class": name})
        row |= {key: value for key, value in record.items() if plain(key) in _CLASS_FIELDS and value}
        listed = record[markers] + "," * is_pairs
        row |= split_markers(listed, record.get(levels, 1)) | split_markers(record.get(negatives, ""), 0)
    return rows_to_table(rows.values())


def _list_columns(table: pd.DataFrame) -> list[str] | None:
    kinds = (_words.CLASS_HEADINGS, _words.MARKER_HEADINGS, _LEVEL_HEADINGS, _NEGATIVE_HEADINGS)
    columns = [find_column(table.columns, headings) for headings in kinds]
    others = {plain(column) for column in table.columns if column not in columns}
    return columns if None not in columns[:2] and others <= {*_CLASS_FIELDS, *_words.NOTE_HEADINGS} else None


def _has_markers_in_rows(table: pd.DataFrame) -> bool:
    labels = find_column(table.columns, [*_words.CLASS_HEADINGS, *_words.MARKER_HEADINGS])
    position = 0 if labels is None else list(table.columns).index(labels)
    down = list(table.iloc[:, position])
    across = [name for index, name in enumerate(table.columns) if index != position]
    if find_column(down, _words.COMPARTMENT_HEADINGS) is not None:
        return True
    if find_column(across, _words.COMPARTMENT_HEADINGS) is not None:
        return False
    # The corner may speak of either side, so the names themselves come first.
    lead = _marker_likeness(down) - _marker_likeness(across)
    return lead > 0 if abs(lead) >= 0.25 else plain(labels) in _words.MARKER_HEADINGS


def _marker_likeness(names: Sequence[str]) -> float:
    votes = [-1 if _CLASS.search(name) else bool(_MARKER.fullmatch(untagged(name))) for name in names]
    return sum(votes) / max(len(votes), 1)
