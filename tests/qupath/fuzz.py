"""Coverage-guided fuzzing of the parsers, outside the test suite. Needs `pip install atheris`.

python -m tests.qupath.fuzz qpdata|geojson|qpproj EMPTY_FOLDER -max_total_time=300 -timeout=10 -rss_limit_mb=1500
"""

import shutil
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["qpmihc"]):
    from qpmihc.core.errors import InputError
    from qpmihc.inputs.formats import read_objects
    from qpmihc.qupath import repeated_objects as lookalikes
    from qpmihc.qupath.project import open_project

from tests.qupath.common import GOLDEN


def main():
    kind = sys.argv.pop(1)
    for number, seed in enumerate(GOLDEN.rglob(f"*.{kind}")):
        shutil.copy(seed, Path(sys.argv[1], str(number)))
    lookalikes._FIRST_LESSON = 25
    path = Path(tempfile.mkdtemp(), f"case.{kind}")

    def read(data):
        path.write_bytes(data)
        with suppress(InputError):
            if kind == "qpproj":
                return [
                    (entry.path, entry.pixel_size_um, entry.placement)
                    for entry in open_project(path).images
                ]
            return read_objects(path)

    atheris.Setup(sys.argv, read)
    atheris.Fuzz()


if __name__ == "__main__":
    main()
