import pytest
from shapely import box

from benchmarks.patterns import image_result
from qpmihc.results.folder import publish
from qpmihc.results.store import write_info


@pytest.mark.parametrize(
    ("name", "kept_as"), [("old", "corrections.parquet"), ("new", "corrections-of-old.parquet")]
)
def test_corrections_stay_with_their_own_image(tmp_path, name, kept_as):
    for folder, image in (("result", "old"), ("staged", name)):
        write_info(
            tmp_path / folder,
            image_result({"CD8": [(1, 1)], "K17": []}, box(0, 0, 9, 9), name=image).info,
        )
    (tmp_path / "result" / "corrections.parquet").touch()
    publish(tmp_path / "staged", tmp_path / "result")
    assert {path.name for path in (tmp_path / "result").iterdir()} == {"image.json", kept_as}
