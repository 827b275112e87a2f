"""What `qpmihc.run` and `qpmihc.measure` return."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd

from qpmihc.core.errors import InputError
from qpmihc.core.objects import Objects
from qpmihc.results.corrections import corrected
from qpmihc.results.record import Record
from qpmihc.results.store import read_image


@dataclass(frozen=True)
class Result:
    """A result folder, with its tables as DataFrames.

    Attributes
    ----------
    folder : Path
        Where the tables and `report.html` are.
    cases : DataFrame
        One row a case, with its flags. A withheld value is NaN.
    images, regions, distances, bands : DataFrame
        The tables of those names.
    tables : dict of DataFrame
        Every table that was written, by name. `columns` explains each column.
    failed : dict
        For each image that could not be analysed, the reason.
    """

    folder: Path
    record: Record = field(repr=False)
    tables: Mapping[str, pd.DataFrame] = field(repr=False)

    @property
    def cases(self) -> pd.DataFrame:
        return self.tables["cases"]

    @property
    def images(self) -> pd.DataFrame:
        return self.tables["images"]

    @property
    def regions(self) -> pd.DataFrame:
        return self.tables["regions"]

    @property
    def distances(self) -> pd.DataFrame:
        return self.tables["distances"]

    @property
    def bands(self) -> pd.DataFrame:
        return self.tables["bands"]

    @property
    def failed(self) -> dict[str, str]:
        return {row.name: row.message for row in self.record.having("failed", "pending")}

    def objects(self, image: str) -> Objects:
        """One image's cells and nests, as corrected in QuPath.

        Parameters
        ----------
        image : str
            Its name, as in the `image` column.

        Returns
        -------
        GeoDataFrame
            The objects, in the image's pixels.
        """
        folders = dict(self.images[["image", "folder"]].dropna().to_numpy())
        if image not in folders:
            raise InputError(
                f"{self.folder} has no result for {image!r}. Give one of: {', '.join(folders)}."
            )
        folder = self.folder / "images" / folders[image]
        return corrected(folder, read_image(folder).objects)
