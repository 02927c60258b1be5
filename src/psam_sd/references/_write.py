"""Reference tables in their plain form."""

from pathlib import Path

import pandas as pd
import yaml

from psam_sd._errors import InputError, quoted
from psam_sd._sheets import SHEET_SUFFIXES, write_sheet
from psam_sd.references._table import Parts
from psam_sd.references._words import IGNORE, RULE

YAML_SUFFIXES = (".yaml", ".yml")
SUFFIXES = (*SHEET_SUFFIXES, *YAML_SUFFIXES)


def parts_to_table(parts: Parts) -> pd.DataFrame:
    """One row a class or naming rule, with `parent` and `nucleus_class` only where they are used."""
    rows = [
        {"class": name, "compartment": parts.compartments[name], "parent": parts.parents.get(name, "")}
        | {marker: _tidy(level) for marker, level in levels.items()}
        for name, levels in parts.levels.iterrows()
    ]
    rows += [
        {"class": rule.name, "compartment": RULE, "parent": rule.membrane, "nucleus_class": rule.nucleus}
        for rule in parts.rules
    ]
    optional = ["parent"] * bool(parts.parents or parts.rules) + ["nucleus_class"] * bool(parts.rules)
    columns = ["class", "compartment", *optional, *parts.levels.columns]
    return pd.DataFrame([[row.get(column, "") for column in columns] for row in rows], columns=columns, dtype=object)


def write_table(table: pd.DataFrame, path: Path) -> None:
    """Write a reference table in the format that the path's suffix names."""
    if path.suffix.lower() not in SUFFIXES:
        raise InputError(f"'{path}' does not say which format to write. End its name in one of {quoted(SUFFIXES)}.")
    if path.suffix.lower() not in YAML_SUFFIXES:
        write_sheet(table, path)
        return
    classes = {
        row.pop("class"): {key: value for key, value in row.items() if value} for row in table.to_dict("records")
    }
    path.write_text(yaml.safe_dump(classes, sort_keys=False, allow_unicode=True), encoding="utf-8")


def _tidy(level: float) -> float | str:
    return IGNORE if pd.isna(level) else int(level) if float(level).is_integer() else float(level)
