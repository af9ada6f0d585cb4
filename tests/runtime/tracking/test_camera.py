from functools import reduce

import cv2
import numpy as np
import pytest

from fruitjet.core.pixels import Colorimetry, Pixels
from fruitjet.runtime.tracking.camera import CameraMotion, Thumbnail, recognise
from fruitjet.runtime.tracking.motion import STILL, Motion
from tests.support.scenes import slid, texture, video_frames

SCENERY = cv2.resize(np.random.RandomState(0).randint(0, 256, (100, 200, 3), np.uint8), None, fx=6, fy=6)


def thumbnail(image):
    return Thumbnail.of(Pixels.of(image))


def steps(images):
    camera = CameraMotion()
    return [camera.step(thumbnail(image)) for image in images][1:]


def total(images):
    return reduce(Motion.then, filter(None, steps(images)), STILL)


@pytest.mark.parametrize(("right", "down"), [(1, 0), (3, 1), (25, 0), (10, 10)])
def test_a_pan_is_measured(right, down):
    motion = total(SCENERY[step * down :, step * right :][:360, :640] for step in range(21))
    assert motion.shift * 640 == pytest.approx(-20 * complex(right, down), abs=12)


@pytest.mark.parametrize("size", [(640, 360), (360, 640), (480, 480)])
@pytest.mark.parametrize(("degrees", "scale"), [(1, 1), (-2.5, 1), (0, 1.03), (1.5, 0.98)])
def test_rotation_and_scale_are_measured(size, degrees, scale):
    def film(step):
        pose = cv2.getRotationMatrix2D((720, 360), step * degrees, scale**step)
        pose[:, 2] += np.divide(size, 2) - (720, 360)
        return cv2.warpAffine(texture(0, grain=12), pose, size)

    motion = total(map(film, range(6)))
    mirrored = -1 if size[0] < size[1] else 1
    held_back = 1.2 if abs(degrees) == 1 else 0.4  # a step as small as noise is reported with the next one
    assert -mirrored * np.angle(motion.turn, deg=True) == pytest.approx(5 * degrees, rel=0.15, abs=held_back)
    assert abs(motion.turn) == pytest.approx(scale**5, abs=0.02)
    assert abs(motion.shift) < 0.01


def test_near_ground_that_passes_faster_is_not_taken_for_a_roll():
    images = [np.vstack([slid(texture(0), (8 * n, 0))[:180], slid(texture(1), (20 * n, 0))[180:]]) for n in range(11)]
    assert abs(total(images).turn - 1) < 0.01


def test_nv12_gives_the_motion_that_bgr_does():
    images, camera = [slid(texture(0), (30 * step, 0)) for step in range(2)], CameraMotion()
    for image in images:
        luma = cv2.cvtColor(image, cv2.COLOR_BGR2YUV_I420)[:360]
        motion = camera.step(Thumbnail.of(Pixels((luma, np.full((180, 320, 2), 128, np.uint8)), Colorimetry())))
    assert motion.shift * 640 == pytest.approx(30, abs=1)


def test_a_fixed_camera_does_not_drift_through_dusk_and_a_noisy_night():
    random, scene = np.random.RandomState(0), SCENERY[:108, :192]
    noise = random.randint(0, 30, (500, 108, 192, 1), np.uint8).repeat(3, axis=3)
    light = np.r_[np.linspace(0.2, 0, 1000), np.zeros(2000)]
    drift = total(cv2.addWeighted(scene, level, noise[random.randint(500)], 1, 0) for level in light)
    assert abs(drift.shift) < 0.01
    assert abs(drift.turn - 1) < 0.03


def test_a_vehicle_on_plain_ground_is_not_taken_for_a_pan():
    images = [SCENERY[:360, :640] // 50 + 100 for _ in range(30)]
    for step, image in enumerate(images):
        image[80:280, 15 * step : 15 * step + 200] = SCENERY[-200:, -200:]
    assert total(images).reach() < 0.01


def test_a_place_is_recognised_in_other_light_and_another_place_is_not():
    place = thumbnail(slid(texture(0), (0, 0)))
    assert recognise(place, thumbnail(slid(texture(0), (64, 0)) // 3)).shift == pytest.approx(0.1, abs=0.003)
    assert not any(recognise(place, thumbnail(slid(texture(seed), (0, 0)))) for seed in range(1, 30))


def test_a_real_table_moves_as_far_at_every_third_frame(shared):
    images = video_frames(shared / "data" / "tracks" / "tabletop.mp4")[0][:40]
    summed = np.reshape([motion.shift for motion in steps(images)], (13, 3)).sum(axis=1)
    assert [motion.shift for motion in steps(images[::3])] == pytest.approx(summed.tolist(), rel=0.3)
