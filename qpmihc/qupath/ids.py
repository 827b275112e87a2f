"""Objects looked up by id, a million at a time. pandas' `isin` would make a Python string of each."""

import zlib

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray


def rows_of(ids: pd.Series, others: pd.Series) -> NDArray[np.integer]:
    """Where each id is among the others, or -1."""
    wanted, known = (
        pa.table({"id": pa.array(column, pa.large_string())})["id"] for column in (ids, others)
    )
    return pc.index_in(wanted, known.combine_chunks(), skip_nulls=True).fill_null(-1).to_numpy()


def among(ids: pd.Series, others: pd.Series) -> NDArray[np.bool_]:
    return rows_of(ids, others) >= 0


def looked_up(ids: pd.Series, others: pd.Series, values: pd.Series) -> pd.Series:
    """For each id, the value that stands beside it among the others. Missing where it is not among them."""
    return pd.Series(values.array.take(rows_of(ids, others), allow_fill=True), ids.index)


def run_number(ids: pd.Series) -> int:
    """Tells one set of objects from another, and is small enough to be exact as one of QuPath's measurements."""
    return zlib.crc32("".join(ids.dropna().tolist()).encode()) % 2**23
