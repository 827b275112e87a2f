"""The objects of finished chunks, kept on disk so that a run can go on within a slide, or redo only an edited part."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import geopandas as gpd
import pyarrow as pa
import shapely

from qpmihc.core.errors import InputError
from qpmihc.core.files import atomic, remove
from qpmihc.core.objects import Objects, make_objects
from qpmihc.study.fingerprint import digest

_PACKED = pa.ipc.IpcWriteOptions(compression="lz4", use_threads=False)


@dataclass(frozen=True)
class Checkpoints:
    """One Arrow file a chunk. Its name is a digest of all that it depends on, so a stale one is never read."""

    folder: Path
    recipe: str

    def path(self, key: str) -> Path:
        return self.folder / f"{digest([self.recipe, key])}.arrow"

    def has(self, key: str) -> bool:
        return self.path(key).exists()

    def save(self, key: str, pieces: Objects) -> None:
        columns = {name: column for name, column in pieces.items() if column.notna().any()}
        table = pa.table({name: _to_arrow(column) for name, column in columns.items()})
        with (
            atomic(self.path(key)) as scratch,
            scratch.open("wb") as file,
            pa.ipc.new_file(file, table.schema, options=_PACKED) as out,
        ):
            out.write_table(table)

    def load(self, keys: list[str]) -> Objects:
        tables = [table for key in keys if (table := self._read(self.path(key))).num_rows]
        if not tables:
            return make_objects()
        table = pa.concat_tables(tables, promote_options="permissive")
        columns = {name: _from_arrow(table[name]) for name in table.column_names}
        return make_objects(columns.pop("geometry"), columns)

    @staticmethod
    def _read(path: Path) -> pa.Table:
        try:
            return pa.ipc.open_file(path.read_bytes()).read_all()
        except (FileNotFoundError, pa.ArrowException) as error:
            remove(path)
            raise InputError(
                f"{path} was lost or damaged. Run the same command again to redo it."
            ) from error


def keep_only(folder: Path, wanted: Iterable[Path]) -> None:
    for path in set(folder.glob("*.arrow")) - set(wanted):
        remove(path)


def _to_arrow(column: gpd.GeoSeries) -> pa.Array:
    if isinstance(column, gpd.GeoSeries):
        return pa.array(shapely.to_wkb(column.to_numpy()), pa.large_binary())
    return pa.array(column)


def _from_arrow(column: pa.ChunkedArray) -> object:
    if pa.types.is_large_binary(column.type):
        return shapely.from_wkb(column.to_numpy())
    return column if pa.types.is_large_string(column.type) else column.to_numpy()
