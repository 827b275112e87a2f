"""An image's cells as AnnData, for squidpy and scanpy."""

from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pandas as pd

from qpmihc.core.errors import InputError
from qpmihc.core.files import atomic
from qpmihc.core.objects import measurement_names
from qpmihc.core.regions import UNCLASSIFIED
from qpmihc.results.arrangement import Arrangement
from qpmihc.results.distances import OUR_MEASUREMENTS
from qpmihc.results.store import ImageResult
from qpmihc.spatial.outline import as_xy
from qpmihc.spatial.settings import SpatialSettings


def require_anndata() -> None:
    if not find_spec("anndata"):
        raise InputError(
            "--anndata needs the anndata package. Install it with: pip install anndata"
        )


def write_anndata(result: ImageResult, path: Path) -> None:
    """`X` holds the cells' own measurements, `obs` their class, region and distances, and `obsm["spatial"]` µm."""
    from anndata import AnnData

    arranged, objects = Arrangement(result, SpatialSettings()), result.objects
    numeric = [
        name for name in measurement_names(objects) if pd.api.types.is_numeric_dtype(objects[name])
    ]
    distances = [name for name in numeric if OUR_MEASUREMENTS.fullmatch(name)]
    own = [name for name in numeric if name not in distances]
    case, region_class = np.full((2, len(objects)), "", object)
    for region in sorted(arranged.regions, key=lambda region: -arranged.area_um2(region.drawn)):
        case[region.rows] = region.label.case or result.info.case
        region_class[region.rows] = region.label.region_class
    classes = objects["class"].fillna(UNCLASSIFIED).map(result.info.reported_name)
    labels = {"class": classes, "case": case, "region_class": region_class}
    columns = {
        name: _categories(np.asarray(values, object)[arranged.is_cell])
        for name, values in labels.items()
    }
    cells = objects[arranged.is_cell]
    # HDF5 takes a slash for a folder.
    columns |= {name.replace("/", "|"): cells[name].to_numpy(float) for name in distances}
    data = AnnData(
        cells[own].to_numpy(np.float32),
        obs=pd.DataFrame(columns, index=pd.Index(cells["id"].to_numpy(object), dtype=object)),
        var=pd.DataFrame(index=pd.Index(own, dtype=object)),
        obsm={"spatial": as_xy(arranged.points[arranged.is_cell])},
        uns={"image": result.info.name, "spatial_unit": "µm"},
    )
    with atomic(path) as scratch:
        data.write_h5ad(scratch)


def _categories(values: np.ndarray) -> pd.Categorical:
    names, codes = np.unique(values.astype(str), return_inverse=True)
    return pd.Categorical.from_codes(codes, pd.Index(names, dtype=object))
