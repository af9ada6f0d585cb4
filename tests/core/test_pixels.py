import numpy as np
import pytest

from fruitjet.core.pixels import Pixels
from tests.support.cameras import COLORIMETRIES, gstreamer_nv12, numbered_picture


@pytest.mark.parametrize("colorimetry", COLORIMETRIES)
@pytest.mark.parametrize("size", [(96, 128), (95, 131)])
def test_nv12_with_padded_rows_is_converted_as_gstreamer_does(program, size, colorimetry):
    program("gst-launch-1.0")
    pixels, expected = gstreamer_nv12(*size, colorimetry)
    errors = {
        name: np.abs(Pixels(pixels.planes, other).bgr() - expected).mean() for name, other in COLORIMETRIES.items()
    }
    assert errors.pop(colorimetry) < 2.5
    assert min(errors.values()) > 4


@pytest.mark.parametrize(
    ("colorimetry", "red", "green"),
    [
        ("bt601", (81, 90, 240), (145, 54, 34)),
        ("bt709", (63, 102, 240), (173, 42, 26)),
        ("1:4:0:0", (76, 85, 255), (150, 44, 21)),
    ],
)
def test_the_standards_colour_bars_come_out_pure(colorimetry, red, green):
    for yuv, bgr in ((red, (0, 0, 255)), (green, (0, 255, 0))):
        pixels = Pixels(
            (np.full((4, 4), yuv[0], np.uint8), np.full((2, 2, 2), yuv[1:], np.uint8)), COLORIMETRIES[colorimetry]
        )
        assert max(np.abs(pixels.bgr(shape) - np.array(bgr)).max() for shape in (None, (3, 3))) <= 1


def test_bgrx_gives_what_bgr_gives():
    image = numbered_picture(5, 64, 48)
    bgr, bgrx = Pixels.of(image), Pixels((np.dstack([image, np.full((48, 64), 9, np.uint8)]),))
    assert bgr.bgr() is image
    for shape in (None, (24, 32)):
        assert np.array_equal(bgrx.bgr(shape), bgr.bgr(shape))
        assert np.array_equal(bgrx.luma(shape), bgr.luma(shape))
    assert bgr.luma((24, 32))[[14, 20], 12].tolist() == [76, 114]  # red, and the grey below it
