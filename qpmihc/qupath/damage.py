"""The one place where a parser's errors become a message for the user."""

import gc
import gzip
import struct
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pyarrow as pa
from pydantic import ValidationError
from shapely.errors import ShapelyError

from qpmihc.core.errors import InputError

_WRONG_SHAPE = (TypeError, LookupError, AttributeError, ArithmeticError, struct.error)
_WRONG_CONTENT = (
    ValueError,
    EOFError,
    gzip.BadGzipFile,
    zipfile.BadZipFile,
    zlib.error,
    NotImplementedError,
)


@contextmanager
def parsing(path: Path, kind: str, remedy: str) -> Iterator[None]:
    """Also pauses the garbage collector, which would double the time to parse a million objects."""
    collecting = gc.isenabled()
    gc.disable()
    try:
        with np.errstate(all="ignore"):  # what is not a number is refused by name instead
            yield
    except FileNotFoundError as error:
        raise InputError(f"{path} does not exist. Check the path.") from error
    except RecursionError as error:
        raise InputError(
            f"{path} cannot be read as {kind}: it is nested too deeply. {remedy}"
        ) from error
    except ValidationError as error:
        first = error.errors()[0]
        place = "/".join(map(str, first["loc"])) or "its top level"
        raise InputError(
            f"{path} cannot be read as {kind}: at {place}, {first['msg'].lower()}. {remedy}"
        ) from error
    except (*_WRONG_CONTENT, ShapelyError, pa.ArrowException) as error:
        raise InputError(
            f"{path} cannot be read as {kind}: {str(error).rstrip('.')}. {remedy}"
        ) from error
    except _WRONG_SHAPE as error:
        raise InputError(
            f"{path} cannot be read as {kind}: a part is missing or wrong ({error}). {remedy}"
        ) from error
    finally:
        if collecting:
            gc.enable()
