import pytest

from qpmihc.inputs.stain_pairs import read_pairs
from qpmihc.models.folder import save_model
from qpmihc.tasks.stain.train import Recipe, train_on_pairs
from qpmihc.training.job import TrainingJob
from tests.stain.pairs import draw_pair, write_pair

SMALL = Recipe("fast-unet", {"widths": [16, 16], "depth": 1}, side=48, batch=8, steps=500)


@pytest.fixture(scope="session")
def stain_model(tmp_path_factory):
    """The folder of a small model trained on synthetic pairs."""
    folder = tmp_path_factory.mktemp("stain")
    for seed in range(6):
        write_pair(folder / "pairs", f"slide{seed // 2}_{seed}", *draw_pair(seed)[:2])
    job = TrainingJob(folder / "model", device="cpu")
    save_model(train_on_pairs(read_pairs(folder / "pairs"), job, SMALL, "panck").model, job.out)
    return folder / "model"
