import pytest
import torch

from fruitjet.core.errors import DataError, SourceError
from fruitjet.core.images import read_image
from fruitjet.training.data import Batches
from fruitjet.training.options import TrainOptions
from fruitjet.training.splits import load_splits
from fruitjet.training.tiles import cut_into_tiles
from tests.evaluation.saving import photo, save, voc, voc_object
from tests.training.fruit import write_fruit


def photo_names(dataset):
    return {sample.image.name for sample in dataset.samples}


def test_a_batch_holds_rgb_pictures_with_their_boxes_at_the_training_size(tmp_path):
    files = {"a.png": photo(128, 128, red=(20, 10, 100, 50)), "a.xml": voc(voc_object("red"), height=128, width=128)}
    save(tmp_path, {f"{split}/{name}": content for name, content in files.items() for split in ("train", "val")})
    [(images, targets)] = Batches(
        load_splits(tmp_path).train, TrainOptions(size=64, batch=2, augment="none"), 32
    ).epoch(0)

    assert images.shape == (2, 3, 64, 64)
    assert images[0, :, 15, 30].tolist() == [1, 0, 0]
    torch.testing.assert_close(targets.boxes[0], torch.tensor([[10.0, 5, 50, 25]]), atol=0.5, rtol=0)


def test_a_picture_has_as_many_pixels_as_a_photo(tmp_path):
    save(
        tmp_path,
        {f"{name}.{kind}": x for name in "ab" for kind, x in (("png", photo(90, 160)), ("txt", "0 .5 .5 .2 .2"))},
    )
    assert Batches(load_splits(tmp_path).train, TrainOptions(size=640), 32).side == 480  # 360 x 640 = 480 x 480


def test_processes_share_out_the_batches_that_one_would_see(tmp_path):
    batches = Batches(load_splits(write_fruit(tmp_path, train=7, val=1)).train, TrainOptions(size=64, batch=4), 32)
    whole, odd, later = (
        torch.cat([batch.images for batch in epoch])
        for epoch in (batches.epoch(3), batches.epoch(3, part=slice(1, None, 2)), batches.epoch(4))
    )
    assert len(whole) == 8
    assert whole[1::2].equal(odd)
    assert not whole.equal(later)


def test_worker_processes_draw_the_same_batches_and_leave_the_random_state_alone(tmp_path):
    batches = Batches(load_splits(write_fruit(tmp_path, train=7, val=1)).train, TrainOptions(size=64, batch=4), 32)
    state = torch.get_rng_state()
    drawn = list(batches.epochs(range(3, 5), torch.device("cpu"), slice(None), workers=2))
    assert torch.get_rng_state().equal(state)
    for theirs, ours in zip(drawn, (*batches.epoch(3), *batches.epoch(4)), strict=True):
        torch.testing.assert_close(theirs, ours, atol=0, rtol=0)


def test_a_photo_that_a_worker_cannot_read_is_named_plainly(tmp_path):
    train = load_splits(write_fruit(tmp_path, train=2, val=1)).train
    train.samples[0].image.write_bytes(b"no longer a photo")
    with pytest.raises(SourceError, match=train.samples[0].image.name) as caught:
        next(Batches(train, TrainOptions(size=64, batch=2), 32).epochs(range(1), torch.device("cpu"), slice(None), 1))
    assert "Traceback" not in str(caught.value)


def test_tiles_keep_their_pixels_and_the_labels_that_show_in_them(tmp_path):
    files = {"a.png": photo(64, 160, red=(20, 10, 100, 50)), "a.xml": voc(voc_object("red"), height=64, width=160)}
    save(tmp_path, {f"{split}/{name}": content for name, content in files.items() for split in ("train", "val")})
    with cut_into_tiles(load_splits(tmp_path).train, 64, 80) as tiles:
        assert [sample.shape for sample in tiles.samples] == [(64, 64)] * 4 + [(32, 80)]
        boxes = [sample.labels.boxes.round().tolist() for sample in tiles.samples]
        assert boxes == [[[20, 10, 64, 50]], [[0, 10, 64, 50]], [[0, 10, 36, 50]], [], [[10, 5, 50, 25]]]
        red = read_image(tiles.samples[2].image)[30, :, 2] > 200
        assert red.tolist() == [True] * 36 + [False] * 28
    assert not tiles.samples[0].image.exists()


def test_data_with_no_val_split_holds_out_the_same_fifth_wherever_it_lies(tmp_path):
    train, val = load_splits(write_fruit(tmp_path / "a", photos=20))
    assert (len(train.samples), len(val.samples), len(photo_names(train) | photo_names(val))) == (16, 4, 20)
    assert photo_names(load_splits(write_fruit(tmp_path / "b", train=20, test=3)).val) == photo_names(val)


def test_classes_take_the_order_of_a_model_that_knows_them_all(tmp_path):
    data = write_fruit(tmp_path)
    for dataset in load_splits(data, ["Green", "RED"]):
        assert (dataset.names, dataset.samples[0].labels.class_ids.tolist()) == (("Green", "RED"), [1, 0])
    assert load_splits(data, ["green", "blue"]).train.names == ("red", "green")


def test_one_photo_is_too_few(tmp_path):
    with pytest.raises(DataError, match="no labelled objects to train on"):
        load_splits(write_fruit(tmp_path, photos=1))
