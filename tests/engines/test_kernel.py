"""The CUDA kernels: their own source against independent answers, their cache, and NVIDIA's compilers."""

import ctypes
import os
import shutil
import subprocess
import sys
from pathlib import Path

import cv2
import numpy as np
import pytest

from fruitjet.core.files import cache_dir
from fruitjet.core.letterbox import Letterbox, to_tensor
from fruitjet.core.pixels import Pixels, Shape
from fruitjet.engines.tensorrt import installation
from fruitjet.runtime import Detector
from tests.support.blobs import picture
from tests.support.cameras import COLORIMETRIES, gstreamer_nv12
from tests.support.hardware import require_real_gpu

SOURCE = Path(installation.__file__).with_name("kernels.cu")


def on_gpu(method, cases):
    from fruitjet.engines.tensorrt.device import cuda_context, find_gpu
    from fruitjet.engines.tensorrt.kernel import Kernels

    def run(kernels):
        return [getattr(kernels, method)(*case) for case in cases]

    architecture = find_gpu().architecture
    with cuda_context():
        return run(Kernels(architecture))


def as_bgr(tensor):
    return tensor[0].transpose(1, 2, 0)[:, :, ::-1] * 255


@pytest.fixture(params=["stand-in", pytest.param("real", marks=pytest.mark.hardware)])
def gpu(request):
    require_real_gpu(request.config) if request.param == "real" else request.getfixturevalue("nano")


def test_the_letterbox_agrees_with_opencv_on_bgr_and_bgrx_noise(gpu):
    random = np.random.RandomState(1)
    sizes = [(720, 1280, 384, 640), (64, 96, 64, 96), (1, 1, 32, 32), (1, 900, 32, 64), (900, 2, 64, 32)]
    sizes += [(*random.randint(1, 300, 2).tolist(), *random.randint(1, 130, 2).tolist()) for _ in range(30)]
    images = [random.randint(0, 256, (*size[:2], 3 + index % 2), np.uint8) for index, size in enumerate(sizes)]
    cases = [(Pixels((image,)), Shape(*size[2:])) for image, size in zip(images, sizes)]
    for (pixels, shape), tensor in zip(cases, on_gpu("run_letterbox", cases)):
        image, (_, _, scaled, top, left) = pixels.planes[0][:, :, :3], Letterbox.fit(pixels.shape, shape)
        expected = np.full((*shape, 3), 114.0)
        # In floats, because OpenCV's 8-bit resize rounds differently on each kind of CPU.
        exact = cv2.resize(image.astype(np.float32), scaled[::-1])
        expected[top : top + scaled.height, left : left + scaled.width] = exact
        np.testing.assert_allclose(as_bgr(tensor), expected, rtol=0, atol=0.6)


def test_the_letterbox_converts_nv12_as_gstreamer_does(gpu, program):
    program("gst-launch-1.0")
    pairs = [gstreamer_nv12(*size, name) for name in COLORIMETRIES for size in ((96, 128), (95, 131))]
    tensors = on_gpu("run_letterbox", [(pixels, pixels.shape) for pixels, _ in pairs])
    for (_, expected), tensor in zip(pairs, tensors):
        assert np.abs(as_bgr(tensor) - expected).mean() < 2.5


def test_the_letterbox_scales_nv12_as_the_cpu_does(gpu):
    random = np.random.RandomState(2)
    cases = []
    for height, width, *shape in [(1, 1, 32, 32), (3, 301, 32, 64), *random.randint(1, 200, (20, 4)).tolist()]:
        luma = random.randint(0, 256, (height, width + 5), np.uint8)[:, :width]
        chroma = random.randint(0, 256, ((height + 1) // 2, (width + 1) // 2 + 3, 2), np.uint8)[:, :-3]
        cases.append((Pixels((luma, chroma), COLORIMETRIES["bt709"]), Shape(*shape)))
    for case, tensor in zip(cases, on_gpu("run_letterbox", cases)):
        np.testing.assert_allclose(as_bgr(tensor), as_bgr(to_tensor(*case)), rtol=0, atol=4.01)


def test_candidates_are_the_rows_above_the_threshold_in_their_order(gpu):
    random = np.random.RandomState(3)
    cases = [
        (random.rand(rows, 4).astype(np.float32), (random.randint(0, 9, (rows, classes)) / 8).astype(np.float32), conf)
        for rows, classes in ((1, 1), (257, 3), (3000, 80))
        for conf in (0, 0.75, 1)  # eighths tie with one another, and with the threshold
    ]
    for (boxes, scores, conf), found in zip(cases, on_gpu("run_keep_candidates", cases)):
        kept = scores.max(axis=1) > conf
        assert found.boxes.tolist() == boxes[kept].tolist()
        assert found.scores.tolist() == scores[kept].max(axis=1).tolist()
        assert found.class_ids.tolist() == scores[kept].argmax(axis=1).tolist()


def letterbox_of(model):
    with Detector(model, backend="tensorrt") as detector:
        assert detector.detect(picture(96, 192, red=(20, 10, 60, 50))).boxes.tolist() == [[20, 10, 60, 50]]
        return detector.engine.info.letterbox, " ".join(detector.engine.info.fallbacks)


@pytest.fixture
def hidden_nvcc(ready_nano, tmp_path, monkeypatch):
    """Takes nvcc off PATH, and gives the folder that stands for /usr/local/cuda/bin."""
    nvcc, programs = shutil.which("nvcc"), tmp_path / "programs"
    programs.mkdir()
    for name in ("as", "bash", "dirname", "g++", "ld"):
        (programs / name).symlink_to(shutil.which(name))
    os.environ["PATH"] = str(programs)  # the stand-in puts it back
    monkeypatch.setattr(installation, "CUDA_PROGRAMS", str(tmp_path))
    return Path(nvcc)


def test_a_cached_kernel_needs_no_nvcc(hidden_nvcc, small_model):
    assert letterbox_of(small_model) == ("cuda", "")


def test_without_nvcc_the_cpu_serves_and_says_so(hidden_nvcc, small_model):
    shutil.rmtree(cache_dir() / "kernels")
    where, why = letterbox_of(small_model)
    assert where == "cpu"
    assert "nvcc is neither on PATH" in why


@pytest.mark.parametrize(
    ("script", "where", "why"),
    [('exec "{nvcc}" "$@"', "cuda", ""), ("echo unsupported GNU version; exit 1", "cpu", "unsupported GNU version")],
)
def test_a_damaged_kernel_is_compiled_again_by_an_nvcc_off_path(hidden_nvcc, small_model, tmp_path, script, where, why):
    (tmp_path / "nvcc").write_text(f"#!/bin/sh\n{script.format(nvcc=hidden_nvcc)}\n")
    (tmp_path / "nvcc").chmod(0o755)
    (cubin,) = (cache_dir() / "kernels").iterdir()
    cubin.write_bytes(b"damaged")
    found = letterbox_of(small_model)
    assert found[0] == where
    assert why in found[1]


@pytest.mark.parametrize(("kernel", "reason"), [("letterbox", "OpenCV's"), ("keep_candidates", "NumPy's")])
def test_a_kernel_that_computes_wrongly_is_not_used(ready_nano, small_model, kernel, reason):
    ready_nano.set(fail=[kernel])
    where, why = letterbox_of(small_model)
    assert where == "cpu"
    assert reason in why


@pytest.fixture
def real_nvcc(nvidia):
    return Path(shutil.which("nvcc") or nvidia("nvcc/bin/nvcc"))


def test_nvcc_compiles_them_for_an_orin(real_nvcc, nano, tmp_path):
    from fruitjet.engines.tensorrt.kernel import compile_kernel

    if b"compute_87" not in subprocess.run([real_nvcc, "--help"], stdout=subprocess.PIPE).stdout:
        pytest.skip("needs an nvcc that knows the Orin")
    os.environ["PATH"] = f"{real_nvcc.parent}:{os.environ['PATH']}"  # the stand-in puts it back
    compile_kernel("sm_87", tmp_path / "kernel.cubin")
    cubin = (tmp_path / "kernel.cubin").read_bytes()
    assert cubin.startswith(b"\x7fELF")
    assert b".text.letterbox\0" in cubin
    assert b".text.keep_candidates\0" in cubin


def compile_with_nvrtc():
    """Prints PTX. NVIDIA's x86 build of CUDA 10.2 has no compute_53, and 52 differs from it only in FP16."""
    nvrtc, program, size = ctypes.CDLL("libnvrtc.so.10.2"), ctypes.c_void_p(), ctypes.c_size_t()
    assert nvrtc.nvrtcCreateProgram(ctypes.byref(program), SOURCE.read_bytes(), b"kernels.cu", 0, None, None) == 0
    status = nvrtc.nvrtcCompileProgram(program, 1, (ctypes.c_char_p * 1)(b"--gpu-architecture=compute_52"))
    kind = "ProgramLog" if status else "PTX"
    getattr(nvrtc, f"nvrtcGet{kind}Size")(program, ctypes.byref(size))
    text = ctypes.create_string_buffer(size.value)
    getattr(nvrtc, f"nvrtcGet{kind}")(program, text)
    print(text.value.decode())


def test_the_nanos_cuda_compiles_them(nvidia):
    environment = dict(os.environ, LD_LIBRARY_PATH=str(nvidia("nvrtc-10.2")))
    command = [sys.executable, "-c", f"import {__name__} as test; test.compile_with_nvrtc()"]
    ptx = subprocess.check_output(command, env=environment, cwd=Path(__file__).parents[2], encoding="utf-8")
    assert ".version 6.5" in ptx
    expected = {
        "letterbox": [".u64"] * 2 + [".u32"] * 10 + [".f32"] * 6,
        "keep_candidates": [".u64"] * 3 + [".u32"] * 2 + [".f32"],
    }
    for name, types in expected.items():
        parameters = ptx.partition(f".entry {name}(")[2].partition(")")[0]
        assert [parameter.split()[1] for parameter in parameters.split(",")] == types
    assert ".f64" not in ptx  # a Nano does doubles at 1/32 of the speed
