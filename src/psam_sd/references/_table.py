"""From a DataFrame with one row a class to its checked parts."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from typing import NamedTuple

import numpy as np
import pandas as pd

from psam_sd import _limits
from psam_sd._errors import InputError, closest, quoted
from psam_sd._logging import logger
from psam_sd._sheets import as_text, find_column, is_missing, plain, without_row_numbers
from psam_sd.references import _words
from psam_sd.references._layouts import one_row_a_class, require_names
from psam_sd.references._words import MEMBRANE, NUCLEUS, RULE


class Rule(NamedTuple):
    """Cells of this membrane class, or of one beneath it, and of this nucleus class get this name."""

    name: str
    membrane: str
    nucleus: str


class Parts(NamedTuple):
    """What a reference table says. `levels` is classes by markers, with NaN where a marker is ignored."""

    levels: pd.DataFrame
    compartments: pd.Series
    parents: dict[str, str]
    rules: list[Rule]


def parse_table(table: pd.DataFrame) -> Parts:
    """Take a table apart, and refuse one that cannot be used."""
    table = _with_class_column(table)
    _limits.CLASSES.check(len(table), "The reference table")
    _refuse_alike(table.columns, str.casefold, "The columns {} have the same name. Keep one of them.")
    names = _pop(table, _words.CLASS_HEADINGS)
    stated, parents, nucleus_classes = (
        _pop(table, headings) or [""] * len(names)
        for headings in (_words.COMPARTMENT_HEADINGS, _words.PARENT_HEADINGS, _words.NUCLEUS_CLASS_HEADINGS)
    )
    table = table.drop(columns=[column for column in table if plain(column) in _words.NOTE_HEADINGS])
    _limits.MARKERS.check(table.shape[1], "The reference table")
    if "" in names:
        raise InputError(f"Class number {names.index('') + 1} of the reference table has no name. Name or delete it.")
    levels = _levels(table, names)

    compartments = np.array([_compartment(*pair) for pair in zip(names, stated, strict=True)], dtype=object)
    is_rule = np.array([bool(name) for name in nucleus_classes], dtype=bool)
    if (mixed := is_rule & (levels > 0).any(axis=1).to_numpy()).any():
        raise InputError(
            f"{quoted(levels.index[mixed])} has both marker values and a nucleus_class. A class has the first, and a "
            "naming rule the second: give each a row of its own."
        )
    compartments[compartments == RULE] = MEMBRANE
    rows = list(zip(names, parents, nucleus_classes, strict=True))
    parts = Parts(
        levels[~is_rule],
        pd.Series(compartments, index=levels.index, name="compartment", dtype=object)[~is_rule],
        {name: parent for name, parent, nucleus in rows if parent and parent != name and not nucleus},
        [Rule(*row) for row in rows if row[2]],
    )
    _check_classes(parts)
    parts = _resolve_names(parts)
    if not any(stated) and (guessed := list(parts.compartments.index[parts.compartments == NUCLEUS])):
        logger.info(f"Going by their names, the nucleus classes are {quoted(guessed)}.")
    return parts


def ancestors(name: str, parents: dict[str, str]) -> list[str]:
    """A name, its parent, and so on up to its lineage."""
    line = [name]
    while line[-1] in parents:
        if parents[line[-1]] in line:
            raise InputError(f"The classes {quoted(line)} are each other's parents. Remove one of the parents.")
        line.append(parents[line[-1]])
    return line


def _text(value: object) -> str:
    return "" if pd.isna(value) else str(value).strip()


def _pop(table: pd.DataFrame, headings: Iterable[str]) -> list[str]:
    column = find_column(table.columns, headings)
    return [] if column is None else [_text(value) for value in table.pop(column)]


def _with_class_column(table: pd.DataFrame) -> pd.DataFrame:
    if not isinstance(table, pd.DataFrame):
        raise InputError(f"Expected a DataFrame, not a {type(table).__name__}. Use References.read or .from_dict.")
    if table.index.nlevels > 1:
        table = table.reset_index()
    table = without_row_numbers(table).rename(columns=lambda column: str(column).strip())
    if table.empty or find_column(table.columns, _words.CLASS_HEADINGS) is not None:
        return table
    if not pd.api.types.is_integer_dtype(table.index):
        return table.assign(**{"class": list(table.index)})
    require_names(table.iloc[:, 0])
    # This is a file in any layout, as pandas has read it.
    return one_row_a_class(as_text(table))


def _levels(table: pd.DataFrame, names: list[str]) -> pd.DataFrame:
    if "" in table.columns:
        raise InputError("A column of the reference table has values but no heading. Name its marker, or delete it.")
    levels = np.zeros(table.shape)
    for (row, column), value in np.ndenumerate(table.to_numpy(dtype=object)):
        level = _words.to_level(value)
        if level is None or level < 0 or np.isinf(level):
            raise InputError(
                f"Class {names[row]!r} has {str(value)!r} for {table.columns[column]!r}. Use 1 (high), 0.5 (low), "
                "0 or nothing (absent), another number that is not negative, or 'ignore'."
            )
        levels[row, column] = level
    return pd.DataFrame(levels, index=pd.Index(names, dtype=object), columns=pd.Index(table.columns, dtype=object))


def _compartment(name: str, stated: str) -> str:
    compartment = _words.compartment_from_name(name) if is_missing(stated) else _words.to_compartment(stated)
    if compartment is None:
        raise InputError(f"Class {name!r} has the compartment {stated!r}. Use 'membrane' or 'nucleus'.")
    return compartment


def _refuse_alike(names: Iterable[str], key: Callable[[str], Hashable], message: str) -> None:
    groups = defaultdict(list)
    for name in names:
        groups[key(name)].append(name)
    for group in groups.values():
        if len(group) > 1:
            raise InputError(message.format(quoted(group)))


def _check_classes(parts: Parts) -> None:
    levels = parts.levels
    if levels.empty:
        raise InputError("The reference table has no classes or no markers. Give a row a class and a column a marker.")
    # Columns of scores are named after classes, with "_" for "/".
    _refuse_alike(
        levels.index,
        lambda name: name.casefold().replace("/", "_"),
        "The classes {} have the same name, but for case or a '/'. Rename or delete one.",
    )
    if totals := [name for name in levels.index if plain(name) in {"sum", "total", "totals"}]:
        raise InputError(f"The row {quoted(totals)} of the reference table is not a class. Delete it.")
    if _words.UNCLASSIFIED in levels.index:
        raise InputError("'unclassified' is what cells that fit no class are called. Rename or delete that class.")
    peak = levels.max(axis=1)
    if not (peak > 0).all():
        raise InputError(
            f"No marker is above 0 for {quoted(levels.index[~(peak > 0)])}, so nothing can match. "
            "Give each class a marker, or delete its row."
        )
    directions = levels.div(peak, axis=0).round(9).fillna(-1)
    _refuse_alike(
        levels.index,
        lambda name: (parts.compartments[name], *directions.loc[name]),
        "The classes {} have the same markers in the same proportions (parallel vectors), so they cannot be told "
        "apart. Add a marker that separates them, or delete one.",
    )


def _resolve_names(parts: Parts) -> Parts:
    """Spell the classes that parents and rules refer to as their own rows do."""
    spelling = {name.casefold(): name for name in [*reversed(parts.parents.values()), *parts.levels.index]}
    parents = {name: spelling[parent.casefold()] for name, parent in parts.parents.items() if not is_missing(parent)}
    known: dict[str, list[str]] = {MEMBRANE: [], NUCLEUS: []}
    for name, compartment in parts.compartments.items():
        known[compartment] += ancestors(name, parents)

    def resolve(rule: Rule, name: str, compartment: str, column: str) -> str:
        if spelling.get(name.casefold()) not in known[compartment]:
            raise InputError(
                f"The naming rule {rule.name!r} needs a {compartment} class as its {column}, and has {name!r}. "
                + closest(name, known[compartment])
            )
        return spelling[name.casefold()]

    rules = [
        Rule(
            rule.name,
            resolve(rule, rule.membrane, MEMBRANE, "parent"),
            resolve(rule, rule.nucleus, NUCLEUS, "nucleus_class"),
        )
        for rule in parts.rules
    ]
    return parts._replace(parents=parents, rules=rules)
