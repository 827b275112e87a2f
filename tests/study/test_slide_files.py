"""A run over slides that are damaged, or made of several files."""

import os

from tests.slides.files import ome_image, write_crashing, write_ome, write_scn
from tests.study.helpers import cells_in, drawn, painted, save_image


def test_a_slide_that_crashes_openslide_is_named_and_fails_alone(run, qpmihc, tmp_path):
    (tmp_path / "in").mkdir()
    for when in ("opened", "read"):
        write_crashing(tmp_path / f"in/{when}.scn", when)
    write_scn(tmp_path / "in/sound.scn", painted((60, 50)), (3, 9), (900, 900))
    assert run(tmp_path / "in") == 1
    assert (
        "Failed: opened.scn cannot be opened" in qpmihc.err
        and "Failed: read.scn cannot be read" in qpmihc.err
    )
    assert len(cells_in(tmp_path / "out/images/sound")) == 1


def test_a_changed_companion_file_is_analysed_again(run, tmp_path):
    save_image(tmp_path / "in/a.png", drawn("Tumor", (0, 0, 200, 100))).unlink()
    content = ome_image(0, 0.5, "b.tif", "a.tif")
    write_ome(tmp_path / "in/a.tif", 255, content)
    for count in (1, 2):
        changed = write_ome(tmp_path / "in/b.tif", painted(*[(60, 50), (110, 50)][:count]), content)
        os.utime(changed, (1e9 + count,) * 2)
        assert run(tmp_path / "in") == 0
        assert [len(cells_in(folder)) for folder in (tmp_path / "out/images").iterdir()] == [count]
