"""The reference table."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd

from psam_sd._errors import quoted
from psam_sd._logging import logger
from psam_sd.references._mapping import mapping_to_table
from psam_sd.references._match import candidates, match_markers
from psam_sd.references._read import read_table
from psam_sd.references._table import Rule, ancestors, parse_table
from psam_sd.references._words import MEMBRANE, NUCLEUS
from psam_sd.references._write import parts_to_table, write_table

if TYPE_CHECKING:
    from anndata import AnnData
    from spatialdata import SpatialData


class References:
    """Which markers define which class.

    Parameters
    ----------
    table
        One row a class, named in the index or in a `class` column, and one column a marker. Values are 1 (high),
        0.5 (low), 0 or nothing (absent), or `"ignore"`. The columns `compartment`, `parent` and `nucleus_class`
        are optional.

    Attributes
    ----------
    matrix
        The levels, classes by markers; 0 where a marker is ignored.
    ignored
        Where a class ignores a marker, in the shape of `matrix`.
    compartments
        `"membrane"` or `"nucleus"` for each class.
    parents
        The parent of each class that has one: another class, or just the name of a lineage.
    rules
        The naming rules, which join a membrane class and a nucleus class into a cell type.
    unused_markers
        The table's markers that no class is positive for. They take no part in a similarity, and are not in `matrix`.
    """

    def __init__(self, table: pd.DataFrame) -> None:
        self._parts = parse_table(table)
        levels = self._parts.levels
        used = (levels > 0).any()
        self.matrix: pd.DataFrame = levels.loc[:, used].fillna(0.0)
        self.ignored: pd.DataFrame = levels.loc[:, used].isna()
        self.compartments: pd.Series = self._parts.compartments
        self.parents: dict[str, str] = self._parts.parents
        self.rules: list[Rule] = self._parts.rules
        self.unused_markers: list[str] = list(levels.columns[~used])

    @classmethod
    def read(cls, path: str | Path, *, layout: str | None = None, sheet: str | None = None) -> Self:
        """Read references from CSV, TSV, Excel or YAML, or from a prior for scimap, CELESTA, Astir or Scyan.

        Parameters
        ----------
        layout
            `"classes_in_rows"`, `"markers_in_rows"`, `"lists"`, `"scimap"`, `"celesta"`, `"astir"` or `"scyan"`.
            By default it is told from the file.
        sheet
            The sheet of a workbook; by default the first that holds a table.
        """
        return cls(read_table(path, layout=layout, sheet=sheet))

    @classmethod
    def from_dict(
        cls,
        classes: Mapping[str, Any] | None = None,
        *,
        membrane: Mapping[str, Any] | None = None,
        nucleus: Mapping[str, Any] | None = None,
    ) -> Self:
        """Make references from `{"B cell": ["CD45", "CD20"]}` or `{"B cell": {"CD45": 1, "CD20": "low"}}`.

        Parameters
        ----------
        classes
            Classes and their markers, which may be nested under `"membrane"` and `"nucleus"`.
        membrane, nucleus
            More classes, of that compartment.
        """
        return cls(mapping_to_table({} if classes is None else classes, membrane=membrane, nucleus=nucleus))

    @classmethod
    def from_uns(cls, stored: Mapping[str, Any]) -> Self:
        """Restore references from what `to_uns` gave."""
        levels = np.where(stored["ignored"], "ignore", np.asarray(stored["matrix"]).astype(object))
        table = pd.DataFrame(levels, columns=list(stored["markers"]))
        for column, key in {"class": "classes", "compartment": "compartments", "parent": "parents"}.items():
            table[column] = list(stored[key])
        rules = {"class": "rule_names", "parent": "rule_membranes", "nucleus_class": "rule_nuclei"}
        rule_rows = pd.DataFrame({column: list(stored.get(key, [])) for column, key in rules.items()}, dtype=object)
        return cls(pd.concat([table, rule_rows]))

    @classmethod
    def from_cells(
        cls,
        sdata: "SpatialData | AnnData",
        labels: str | pd.Series | Mapping[Any, str] | Sequence[str],
        *,
        markers: Sequence[str] | None = None,
        table_key: str = "psam",
    ) -> Self:
        """Learn membrane classes from a few labelled cells. The levels are relative, so they suit other samples.

        Parameters
        ----------
        labels
            A column of `obs`, or classes by cell name or by id. Cells without a label only show the background.
        markers
            The channels to use. The default is all but the nuclear stains.
        """
        from psam_sd._sdata import get_table
        from psam_sd.references.learn import table_from_cells

        return cls(table_from_cells(get_table(sdata, table_key), labels, markers))

    def check(
        self,
        sdata: "SpatialData | Sequence[str] | None" = None,
        *,
        image_key: str | None = None,
        aliases: Mapping[str, str] | None = None,
    ) -> pd.DataFrame:
        """Look for what would make these references work badly.

        Parameters
        ----------
        sdata
            An object with the image, or just the names of its channels, to check the markers too.

        Returns
        -------
        One row a finding, with its `subject` and a `message`. Its `kind` is `"too close"`, `"matches background"`,
        `"missing marker"`, `"dead marker"` or `"unused channel"`.
        """
        from psam_sd.references.check import findings

        return findings(self, sdata, image_key, aliases)

    @property
    def classes(self) -> list[str]:
        """The names of the classes, in the table's order."""
        return list(self.matrix.index)

    @property
    def markers(self) -> list[str]:
        """The markers that at least one class is positive for, in the table's order."""
        return list(self.matrix.columns)

    def classes_in(self, compartment: str) -> list[str]:
        """The classes of `"membrane"` or `"nucleus"`, in the table's order."""
        return list(self.compartments.index[self.compartments == compartment])

    def ancestors(self, name: str) -> list[str]:
        """A class, its parent, and so on up to its lineage. A naming rule lies beneath its membrane class."""
        rules = {rule.name: rule.membrane for rule in reversed(self.rules) if rule.name != rule.membrane}
        beneath_rule = name in rules and name not in self.matrix.index and name not in self.parents.values()
        return [name, *ancestors(rules[name], self.parents)] if beneath_rule else ancestors(name, self.parents)

    def lineage(self, name: str) -> str:
        """The topmost ancestor of a class or naming rule; itself if it has no parent."""
        return self.ancestors(name)[-1]

    def match(self, channels: Sequence[str], *, image_key: str, aliases: Mapping[str, str] | None = None) -> list[int]:
        """Find the index of each marker among an image's channels, by name.

        Parameters
        ----------
        aliases
            The channel's name for each marker that the image calls something else.
        """
        channels = [str(channel) for channel in channels]
        indices = match_markers(self.markers, channels, image_key=image_key, aliases=aliases)
        if absent := [marker for marker in self.unused_markers if not candidates(marker, channels)]:
            logger.warning(f"{image_key!r} has no channel for {quoted(absent)}, which no class uses.")
        return indices

    def to_frame(self) -> pd.DataFrame:
        """The table as `write` gives it and the constructor takes it."""
        return parts_to_table(self._parts)

    def write(self, path: str | Path) -> None:
        """Write the table, with classes in rows, as CSV, TSV, Excel or YAML, by the path's suffix."""
        write_table(self.to_frame(), Path(path).expanduser())

    def to_uns(self) -> dict[str, np.ndarray]:
        """A matrix and arrays of names, which AnnData can store."""
        names = {
            "classes": self.classes,
            "markers": self.markers,
            "compartments": list(self.compartments),
            "parents": [self.parents.get(name, "") for name in self.classes],
        }
        if self.rules:
            columns = map(list, zip(*self.rules, strict=True))
            names |= dict(zip(["rule_names", "rule_membranes", "rule_nuclei"], columns, strict=True))
        arrays = {key: np.array(values, dtype=object) for key, values in names.items()}
        return {"matrix": self.matrix.to_numpy(copy=True), "ignored": self.ignored.to_numpy(copy=True), **arrays}

    def __eq__(self, other: object) -> bool:
        """Whether both give the same results: the order of classes counts, and that of markers does not."""
        if not isinstance(other, References):
            return NotImplemented
        return (
            self.matrix.sort_index(axis=1).equals(other.matrix.sort_index(axis=1))
            and self.ignored.sort_index(axis=1).equals(other.ignored.sort_index(axis=1))
            and self.compartments.equals(other.compartments)
            and (self.parents, self.rules) == (other.parents, other.rules)
        )

    def __repr__(self) -> str:
        counts = f"{len(self.classes_in(MEMBRANE))} membrane and {len(self.classes_in(NUCLEUS))} nucleus classes"
        lines = [f"References: {counts} over {len(self.markers)} markers"]
        for name, levels in self.matrix.iterrows():
            positive = [
                marker if level == 1 else f"{marker} ({level:.2g})" for marker, level in levels.items() if level
            ]
            lines.append(f"  {name} [{self.compartments[name]}]: {', '.join(positive)}")
        return "\n".join([*lines, *(f"  {rule.name} = {rule.membrane} with {rule.nucleus}" for rule in self.rules)])
