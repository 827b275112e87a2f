"""Carrying annotations, and opening our OME-TIFF, in a real QuPath."""

import os
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
import shapely
import tifffile

from qpmihc import open_project
from qpmihc.core.regions import select_regions
from qpmihc.qupath_link.install import install_scripts
from qpmihc.slides.array import ArraySlide
from qpmihc.slides.ometiff import write_ome_tiff
from qpmihc.slides.slide import Channel
from tests.alignment.sections import brightfield, distorted, nuclei
from tests.common import run_cli
from tests.qupath.common import in_each_qupath, run_script
from tests.slides.images import noise

HERE = Path(__file__).parent


@in_each_qupath
def test_the_script_and_write_back_each_bring_a_region_over_once(qupath, tmp_path):
    section = np.pad(nuclei(440, 340), 30)
    turned, to_source = distorted(section, 140, True, wave=5)
    for name, density in ("he", turned.clip(0, 1)), ("ihc", section), ("other", section):
        options = {"imagej": True, "resolution": (2, 2), "metadata": {"unit": "micron"}}
        tifffile.imwrite(tmp_path / f"{name}.tif", brightfield(density), **options)
    run_script(qupath, HERE / "make_sections.groovy", folder=tmp_path)
    project = tmp_path / "project" / "project.qpproj"
    script = next(path for path in install_scripts(tmp_path / "scripts") if "Carry" in path.name)

    def check(name):
        annotations = next(
            entry for entry in open_project(project).images if entry.name == name
        ).annotations()
        assert annotations[["name", "class"]].to_numpy().tolist() == [["region", "Tumor"]]
        expected = shapely.transform(shapely.box(170, 190, 380, 360).segmentize(2), to_source)
        assert (
            shapely.hausdorff_distance(
                select_regions(annotations, (), ()).geometry.iloc[0], expected
            )
            < 1
        )

    for outcome in "Added 1", "1 carried earlier":
        assert outcome in run_script(
            qupath, script, "-p", project, "-i", "ihc", "--save", **{"from": "he"}
        )
    check("ihc")
    if not find_spec("paquo"):
        pytest.skip("--write-back needs paquo")
    options = "--project", project, "--out", tmp_path / "out", "--no-warp", "--write-back"
    done = run_cli(
        "register", "other", "he", *options, env=os.environ | {"PAQUO_QUPATH_DIR": str(qupath)}
    )
    assert done.returncode == 0, done.stderr
    check("other")


@in_each_qupath
@pytest.mark.parametrize(
    "dtype, names", [(np.uint8, None), (np.uint16, ["DAPI", "CD3 µ & <a>"]), (np.float32, ["DAPI"])]
)
def test_qupath_opens_our_ome_tiff(qupath, tmp_path, dtype, names):
    pixels = noise(700, 1300, len(names or "rgb"), dtype).round()
    channels = names and [Channel(name, "#ff8000") for name in names]
    slide = ArraySlide(pixels, (0.25, 0.3), imaged=np.tri(700, 1300, 500, bool), channels=channels)
    write_ome_tiff(slide, tmp_path / "a.ome.tif")
    printed = run_script(qupath, HERE / "describe_image.groovy", file=tmp_path / "a.ome.tif")
    if "has no Bio-Formats" in printed:
        pytest.skip("this QuPath has no Bio-Formats")
    shown = "; ".join(
        f"{channel.name.replace('µ', '?')} {channel.color}" for channel in slide.channels
    )
    values = [float(value) for value in pixels[600, 900]]
    assert f"1 image, 1300 x 700, 3 levels, 0.25 x 0.3, {shown}, {values}" in printed
