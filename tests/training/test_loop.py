import copy
import shutil

import cv2
import numpy as np
import pytest
import torch

from fruitjet.core.errors import FruitjetError
from fruitjet.networks.checkpoint import load_checkpoint
from fruitjet.training.distillation import Distillation
from fruitjet.training.loop import TrainOptions, train
from fruitjet.training.optimization import learning_rate, make_optimizer, update_average
from fruitjet.training.state import Epoch, RunState
from tests.evaluation.saving import save
from tests.training.fruit import NAMES, TINY, untrained, write_fruit


class KilledError(Exception):
    pass


def killed_at(step):
    def progress(stage, done, total):
        if done == step:
            raise KilledError

    return progress


def same_weights(first, second):
    return all(a.equal(b) for a, b in zip(first.state_dict().values(), second.state_dict().values(), strict=True))


@pytest.fixture
def data(tmp_path):
    return write_fruit(tmp_path / "data", train=4, val=1)


@pytest.fixture
def output(tmp_path):
    return tmp_path / "best.safetensors"


@pytest.mark.parametrize(
    "spec",
    [
        TINY,
        "yolov7-tiny:width=0.25",
        "yolov8:width=0.125",
        "melon:width=0.125",
        "passion-fruit:width=0.125",
        "pineapple:width=0.25",
    ],
)
def test_each_network_can_overfit_a_few_photos(spec, tmp_path, output):
    data = write_fruit(tmp_path / "data", train=3, val=3)
    for copy_number in range(49):  # one long epoch spares the saving between many short ones
        shutil.copytree(data / "val", data / "train" / f"copy{copy_number}")
    options = TrainOptions(epochs=1, batch=3, augment="none", learning_rate=0.01)
    assert train(untrained(spec), data, output, options).accuracy.map50 > 0.7


@pytest.mark.parametrize("optimizer", ["adamw", "sgd"])
def test_a_resumed_run_ends_on_the_very_weights_of_an_unbroken_one(optimizer, data, output):
    start, options = untrained(TINY), TrainOptions(epochs=2, batch=2, optimizer=optimizer, validations=1)
    unbroken = train(start, data, output.with_stem("unbroken"), options)
    with pytest.raises(KilledError):
        train(start, data, output, options, progress=killed_at(4))
    assert not output.exists()

    steps = []
    resumed = train(start, data, output, options, progress=lambda stage, done, total: steps.append(done))
    assert steps == [0, 3, 4]
    assert resumed.history == unbroken.history
    assert same_weights(load_checkpoint(output).network, unbroken.checkpoint.network)
    assert same_weights(start.network, untrained(TINY).network)
    assert not list(output.parent.glob("*.resume"))


def test_only_the_same_run_resumes(data, output):
    start, options = untrained(TINY), TrainOptions(epochs=2, batch=4, validations=1)
    with pytest.raises(KilledError):
        train(start, data, output, options, progress=killed_at(2))
    [snapshot] = output.parent.glob("*.resume")
    snapshot.write_bytes(snapshot.read_bytes()[:1000])
    with pytest.raises(FruitjetError, match=r"damaged\. Delete it"):
        train(start, data, output, options)

    def starts_afresh(start=start, options=options, **keywords):
        with pytest.raises(KilledError):
            train(start, data, output, options, progress=killed_at(1), **keywords)

    starts_afresh(start=untrained(TINY, seed=1))
    starts_afresh(options=TrainOptions(epochs=3, batch=4, validations=1))
    starts_afresh(distillation=Distillation(start))
    (data / "train" / "0.txt").write_text("0 0.5 0.5 0.2 0.2")
    starts_afresh()


def test_before_step_sees_unclipped_gradients_and_decides_the_step(data, output):
    start, norms = untrained("yolov8:width=0.125"), []

    def cancel(network):
        norms.append(torch.nn.utils.get_total_norm([parameter.grad for parameter in network.parameters()]))
        network.zero_grad()

    trained = train(start, data, output, TrainOptions(epochs=1, batch=2), before_step=cancel).checkpoint
    assert len(norms) == 2
    assert min(norms) > 10
    assert all(a.equal(b) for a, b in zip(trained.network.parameters(), start.network.parameters(), strict=True))


def test_a_diverged_run_is_stopped_and_writes_no_model(data, output):
    def ruin(network):
        next(network.parameters()).grad.fill_(torch.nan)

    start = untrained(TINY)
    with pytest.raises(FruitjetError, match="diverged in epoch 1"):
        train(start, data, output, TrainOptions(batch=2), distillation=Distillation(start), before_step=ruin)
    assert not output.exists()


def test_a_checkpoint_with_other_classes_takes_those_of_the_data(data, output):
    train(untrained(TINY, ("cat", "green", "dog")), data, output, TrainOptions(epochs=1, batch=4, size=90))
    trained = load_checkpoint(output)
    assert (trained.names, trained.classes, trained.trained_size) == (NAMES, 2, 96)


def test_the_best_scored_epoch_is_kept():
    network = torch.nn.Linear(1, 1)
    state = RunState(network, make_optimizer(network, TrainOptions()))
    for number, accuracy in enumerate([{"map50": 0.2}, {"map50": 0.5}, {}, {"map50": 0.4}]):
        state.average.bias.data.fill_(number)
        state.finish_epoch(Epoch({}, accuracy))
    assert state.best.bias.item() == 1


@pytest.mark.parametrize(("epochs", "validations", "scored"), [(10, 1, [10]), (10, 3, [4, 7, 10]), (2, 10, [1, 2])])
def test_scored_epochs_are_spread_out_and_include_the_last(epochs, validations, scored):
    options = TrainOptions(epochs=epochs, validations=validations)
    assert [epoch + 1 for epoch in range(epochs) if options.is_scored(epoch)] == scored


def test_the_rate_warms_up_and_falls_to_a_hundredth():
    rates = [learning_rate(TrainOptions(learning_rate=1), step, 10_000) for step in (0, 99, 5000, 9999)]
    assert rates == pytest.approx([0.01, 1, 0.505, 0.01], rel=1e-3)


def test_the_average_trails_a_steady_climb_by_a_twentieth():
    network = torch.nn.BatchNorm2d(1)
    average = copy.deepcopy(network)
    for step in range(421):
        network.weight.data.fill_(step)
        network.running_mean.fill_(step)
        update_average(average, network, step)
    assert [average.weight.item(), average.running_mean.item()] == pytest.approx([400, 400], abs=1)


def test_small_objects_are_learned_from_tiles_and_the_model_remembers(tmp_path, output, caplog):
    small = write_fruit(tmp_path / "small", train=1)
    mosaic = np.tile(cv2.imread(str(small / "train" / "0.png")), (4, 4, 1))
    rows = np.loadtxt(small / "train" / "0.txt")
    labels = [[row[0], *(np.add(row[1:], (x, y, 0, 0)) / 4)] for row in rows for x in range(4) for y in range(4)]
    files = {
        "0.png": cv2.imencode(".png", mosaic)[1].tobytes(),
        "0.txt": "\n".join(" ".join(f"{value:g}" for value in row) for row in labels),
    }
    data = save(tmp_path / "large", {f"{split}/{name}": x for name, x in files.items() for split in ("train", "val")})

    options = TrainOptions(epochs=8, batch=3, augment="none", learning_rate=0.01, validations=1)
    trained = train(untrained(TINY), data, output, options)
    assert "cut into tiles of 64 pixels" in caplog.text
    assert load_checkpoint(output).tile == 64
    assert trained.accuracy.map50 > 0.5
