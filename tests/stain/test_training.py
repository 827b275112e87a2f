import cv2
import numpy as np
import pytest
import torch

from qpmihc.alignment.job import one_image, register_images
from qpmihc.core.errors import InputError
from qpmihc.inference.engine import Detector
from qpmihc.inference.virtual_stain import VirtualStain
from qpmihc.inputs.stain_pairs import read_pairs
from qpmihc.models.folder import load_model
from qpmihc.models.pix2pix import Generator
from qpmihc.slides.array import ArraySlide
from qpmihc.slides.ometiff import write_ome_tiff
from qpmihc.slides.slide import Window
from qpmihc.slides.tissue import default_area
from qpmihc.tasks.stain.patches import SIDE, aligned, batches, read_patches, split
from qpmihc.tasks.stain.train import PAPER, train_on_pairs
from qpmihc.training.job import TrainingJob
from tests.alignment.sections import brightfield, fluorescence, nuclei
from tests.stain.pairs import CHANNELS, draw_pair, write_pair


def patches_of(folder, **options):
    pairs = read_pairs(folder, **options)
    return read_patches(pairs, 0.5, np.random.default_rng(0)), pairs


def test_the_model_says_which_channels_it_can_predict(stain_model):
    card = load_model(stain_model).card
    assert card.class_names == [
        "CD3 (predicted)",
        "DAPI (predicted)",
        "panCK (predicted)",
        "Noise (predicted, unreliable)",
    ]
    assert [each.name for each in card.channels if each.is_nuclear] == ["DAPI"]
    assert card.target == "panCK (predicted)"
    assert min(card.validation[f"Pearson {name}"] for name in ("CD3", "DAPI", "panCK")) > 0.85


def test_patches_overlap_by_half_and_avoid_what_is_unimaged_or_out_of_line(tmp_path):
    pixels, values, _ = draw_pair(0, (1024, 256))
    values[:, 640:] = np.roll(values[:, 640:], 12, axis=0)
    write_pair(
        tmp_path, "a", pixels, values, np.broadcast_to(np.arange(1024) > 20, (256, 1024)).copy()
    )
    patches, _ = patches_of(tmp_path)
    assert sorted(patches.origins[:, 1]) == [128, 256, 384, 512, 640, 768]
    kept, nuclear = aligned(patches, 0.5)
    assert sorted({*kept.origins[:, 1]} - {512}) == [128, 256, 384]
    assert nuclear == 1


def test_pairs_that_are_not_registered_are_refused(tmp_path):
    write_pair(
        tmp_path, "a", draw_pair(0, (640, 256))[0], np.roll(draw_pair(0, (640, 256))[1], 16, axis=1)
    )
    with pytest.raises(InputError, match="qpmihc register"):
        aligned(patches_of(tmp_path)[0], 0.5)


def test_tiles_of_one_field_stay_on_one_side_of_the_split(tmp_path):
    for seed in range(6):
        write_pair(tmp_path, f"field0{seed % 3}_{seed}", *draw_pair(seed)[:2])
    patches, pairs = patches_of(tmp_path)
    seen, held = (
        {pairs[at].name[:7] for at in side.origins[:, 0]}
        for side in split(patches, pairs, np.random.default_rng(0))
    )
    assert (len(seen), len(held), seen & held) == (2, 1, set())
    with pytest.raises(InputError, match="one case"):
        split(*patches_of(tmp_path, case_key="(field)"), np.random.default_rng(0))


def test_a_single_slide_is_split_with_no_shared_pixel(tmp_path):
    write_pair(tmp_path, "a", *draw_pair(0, (256, 1100))[:2])
    seen, held = split(*patches_of(tmp_path), np.random.default_rng(0))
    assert seen.origins[:, 2].max() + SIDE <= held.origins[:, 2].min()


def test_fluorescence_is_read_by_channel_name_and_at_its_own_resolution(tmp_path):
    pixels, values, _ = draw_pair(0)
    write_ome_tiff(ArraySlide(pixels, 0.5), tmp_path / "Brightfield" / "a.ome.tif")
    coarse = np.ascontiguousarray(values[::2, ::2, ::-1])
    write_ome_tiff(
        ArraySlide(coarse, 1, channels=CHANNELS[::-1]), tmp_path / "fluorescence" / "A.ome.tif"
    )
    read, _ = read_pairs(tmp_path)[0].read_channels(Window(0, 0, 320, 256), 0.5, ["cd3", "DAPI"])
    assert np.corrcoef(read[..., 0].ravel(), values[..., 0].ravel())[0, 1] > 0.95
    write_ome_tiff(
        ArraySlide(coarse, 0.5, channels=CHANNELS), tmp_path / "fluorescence" / "A.ome.tif"
    )
    with pytest.raises(InputError, match="same rectangle"):
        read_pairs(tmp_path)


def test_an_image_with_no_partner_is_named(tmp_path):
    for name in "ab":
        write_pair(tmp_path, name, *draw_pair(0)[:2])
    (tmp_path / "brightfield" / "b.png").unlink()
    with pytest.raises(InputError, match=r"no partner.*b\.ome\.tif"):
        read_pairs(tmp_path)


def test_crops_keep_the_channels_on_the_pixels(tmp_path):
    pixels, values, _ = draw_pair(0)
    write_pair(tmp_path, "a", pixels, (values // 160).astype(np.uint8))
    images, channels, known = next(
        batches(patches_of(tmp_path)[0], 128, 20, 2, np.random.default_rng(0))
    )
    dark, inside = images[:, ::2, ::2, 0] < 150, known[..., 0] > 0
    assert np.corrcoef(dark[inside], channels[..., 1][inside])[0, 1] > 0.8
    assert (~inside).any() and (images[:, ::2, ::2][~inside] == 255).all()


def test_pix2pix_sees_no_further_than_its_reach():
    network, image = (
        Generator(1, width=2).eval().double(),
        torch.rand(1, 3, 128, 896, dtype=torch.float64, requires_grad=True),
    )
    for layer in network.modules():
        if isinstance(layer, torch.nn.Conv2d):
            torch.nn.init.constant_(layer.weight, 1 / layer.weight[0].numel())
            layer.bias = None
    network(image)[..., 384:512].sum().backward()
    seen = image.grad.abs().sum((0, 1, 2)).nonzero()
    assert (384 - seen.min(), seen.max() - 511) == (network.reach,) * 2


def test_the_papers_network_trains_and_runs_without_seams(tmp_path):
    for seed in range(2):
        write_pair(tmp_path / "pairs", "ab"[seed], *draw_pair(seed, (256, 256))[:2])
    recipe = PAPER._replace(options={"width": 4}, side=128)
    job = TrainingJob(tmp_path / "model", steps=3, device="cpu")
    model = train_on_pairs(read_pairs(tmp_path / "pairs"), job, recipe).model
    slide = ArraySlide(draw_pair(3)[0], 0.5)
    stain = VirtualStain(slide, Detector(model, "cpu"))
    whole, part = (
        stain.read_scaled(stain.grid()).pixels,
        stain.read_scaled(Window(150, 130, 90, 90)).pixels,
    )
    assert np.abs(whole[130:220, 150:240].astype(int) - part).max() <= 2
    assert Detector(model, "cpu").find(slide, default_area(slide)).tissue.area > 0


@pytest.mark.parametrize("fixed_is_bright", [True, False])
def test_what_register_wrote_is_a_pair_as_it_stands(tmp_path, fixed_is_bright):
    for seed, patient in enumerate(("ann", "bob")):
        density = np.pad(nuclei(300, 260, seed), 20)
        cv2.imwrite(str(tmp_path / f"{patient} HE.png"), brightfield(density))
        write_ome_tiff(
            fluorescence(density[9:, 15:], (0.5, 0.5)), tmp_path / f"{patient} scan.ome.tif"
        )
        images = [
            one_image(str(tmp_path / f"{patient} {end}"), None, "0.5")
            for end in ("HE.png", "scan.ome.tif")
        ]
        register_images(
            *images[:: 1 if fixed_is_bright else -1],
            tmp_path / "aligned" / patient,
            non_rigid=False,
        )
    pairs = read_pairs(tmp_path, case_key="^(...) ")
    assert [pair.case for pair in pairs] == ["ann", "bob"] and len(
        read_pairs(tmp_path / "aligned" / "ann")
    ) == 1
    for pair in pairs:
        window = Window(40, 40, 200, 200)
        dark, dapi = (
            255 - pair.brightfield.read(window, 0.5).pixels[..., 0],
            pair.read_channels(window, 0.5, ["DAPI"])[0],
        )
        assert np.corrcoef(dark.ravel(), dapi.ravel())[0, 1] > 0.9
    (tmp_path / "aligned" / "bob" / "registered.ome.tif").unlink()
    with pytest.raises(InputError, match=r"bob has no registered.*--no-warp"):
        read_pairs(tmp_path)


@pytest.mark.parametrize(
    ("bright", "dark", "widths"),
    [
        (["S1 H&E", "S2 H&E"], ["S1_mIF", "S2_mIF"], [64, 64]),
        (["kidney", "liver"], ["scan 9", "scan 2"], [64, 80]),
    ],
)
def test_partners_are_found_by_what_their_names_or_sizes_share(tmp_path, bright, dark, widths):
    for seed, width in enumerate(widths):
        pixels, values, _ = draw_pair(seed, (width, 64))
        write_ome_tiff(ArraySlide(pixels, 0.5), tmp_path / f"{bright[seed]}.ome.tif")
        write_ome_tiff(
            ArraySlide(values, 0.5, channels=CHANNELS), tmp_path / f"{dark[seed]}.ome.tif"
        )
    found = {pair.name: pair.fluorescence.name for pair in read_pairs(tmp_path)}
    assert found == {f"{a}.ome.tif": f"{b}.ome.tif" for a, b in zip(bright, dark, strict=True)}
