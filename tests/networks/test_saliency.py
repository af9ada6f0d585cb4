import cv2
import numpy as np
import pytest
import torch
from click.testing import CliRunner
from torch import nn

from fruitjet.cli.main import fruitjet as command_line
from fruitjet.networks.checkpoints.safetensors_file import Checkpoint, save_checkpoint
from fruitjet.networks.heads import DistanceHead
from fruitjet.networks.network import Network
from fruitjet.networks.saliency import grad_cam


def colour_detector():
    """Layer 0 holds the mean colour of each 8x8 cell. Class 0 scores red less blue, and class 1 the opposite."""
    classes = nn.Conv2d(3, 2, 1)
    classes.weight.data = torch.tensor([[8.0, 0, -8], [-8, 0, 8]]).reshape(2, 3, 1, 1)
    nn.init.constant_(classes.bias, -3)
    return Network([nn.AvgPool2d(8)], [-1], DistanceHead([8], [nn.Conv2d(3, 4, 1)], [classes]), [0]).eval()


@pytest.fixture
def explain(tmp_path):
    """On a tall black photo, red at the top left and blue at the bottom right, which the letterbox has to pad."""
    photo = np.zeros((256, 176, 3), np.uint8)
    photo[16:80, 8:72, 2] = photo[176:240, 104:168, 0] = 255
    cv2.imwrite(str(tmp_path / "photo.png"), photo)
    save_checkpoint(Checkpoint(colour_detector(), 8, 2, ("red", "blue"), 64), tmp_path / "colours")

    def run(*options, checkpoint=tmp_path / "colours", output="out.png"):
        arguments = ["explain", checkpoint, tmp_path / "photo.png", "-o", tmp_path / output, *options]
        result = CliRunner().invoke(command_line, list(map(str, arguments)), catch_exceptions=False)
        return result.output if result.exit_code else (cv2.imread(str(tmp_path / output)).astype(int), photo)

    return run


def test_grad_cam_weighs_each_channel_by_its_gradient():
    image = torch.zeros(1, 3, 32, 64)
    image[0, 0, :, :24], image[0, 2, :, 16:48], image[0, 1] = 1, 0.25, 0.7
    heat = grad_cam(colour_detector(), image, [0], [0], 0.25)
    # Red less blue, or nothing where that is negative, read between cells that agree. Green has no say.
    assert heat[16, [8, 36, 60]].tolist() == pytest.approx([1, 0, 0], abs=1e-6)
    assert heat[16, 19:21].mean() == pytest.approx(0.75, abs=0.05)


@pytest.mark.parametrize(("name", "hottest"), [("Red", (48, 40)), ("blue", (208, 136))])
def test_the_heat_lies_on_the_class_in_the_photos_pixels(explain, name, hottest):
    picture, photo = explain("--class", name)
    tint = 2 * picture - photo
    assert np.argwhere(tint[..., 2] > tint[..., 0]).mean(0) == pytest.approx(hottest, abs=5)


def test_feature_maps_show_the_photo_the_mean_and_each_channel(explain):
    picture, _ = explain("--features")
    tiles = picture.reshape(2, 32, 4, 22, 3).transpose(0, 2, 1, 3, 4).reshape(8, 32, 22, 3)
    is_bright = [[bool(tile[row, column, 1] > 150) for row, column in ((6, 5), (26, 17))] for tile in tiles[1:5]]
    assert is_bright[0] == [True, True]
    assert sorted(is_bright[1:]) == [[False, False], [False, True], [True, False]]


def test_mistakes_are_explained_and_write_nothing(explain, blob_model, tmp_path):
    assert "Choose from 0 to 0" in explain("--layer", 1)
    assert "It has: red, blue" in explain("--class", "green")
    assert "lower --conf" in explain("--conf", 1)
    assert "cannot be trained, pruned or explained: its head" in explain(checkpoint=blob_model)
    assert "would replace the input" in explain(output="photo.png")
    assert ".jpg or .png" in explain(output="out.txt")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["colours", "photo.png"]
