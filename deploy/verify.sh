#!/usr/bin/env bash
# The slow checks of the pins, on an x86-64 workstation with micromamba, g++ and qemu-user.
# Run it after any change to them. Usage: deploy/verify.sh [wheels] [pycuda] [cortex_a57] [orin]; the default is all.
set -euo pipefail
# shellcheck source=deploy/environment.sh
source "$(dirname "$0")/environment.sh"

WORK=$(mktemp -d)
trap 'rm -rf "$WORK"' EXIT
ARM=$WORK/arm
ARM_ROOT=$ARM/aarch64-conda-linux-gnu/sysroot
ARM_PACKAGES=$ARM/lib/python3.10/site-packages
export PIP_QUIET=1 LC_ALL=C.UTF-8

conda_environment() {
    micromamba create --quiet --yes --channel conda-forge --prefix "$@"
}

# The selected JetPack's Python and pins, for this CPU.
make_venv() {
    conda_environment "$1-python" "python=$PYTHON_VERSION"
    install_pins "$1-python/bin/python" "$1"
}

# Every pin has an aarch64 wheel, but for PyCUDA and three of pure Python, which check_pycuda builds.
check_wheels() {
    local jetpack unexpected
    for jetpack in 4 5 6 7; do
        select_jetpack $jetpack
        download_pins aarch64 "$WORK/wheels-$jetpack"
        unexpected=$(find "$WORK/wheels-$jetpack" -type f ! -name '*.whl' \
            ! -name 'pycuda-*' ! -name 'contextvars-*' ! -name 'pytools-*' ! -name 'paho-mqtt-*')
        [[ -z $unexpected ]] || fail "There is no aarch64 wheel for $unexpected"
        echo "JetPack $jetpack: all $(grep --count == "$PINS") pins can be had for aarch64 and glibc 2.$GLIBC_MINOR."
    done
}

# A libcuda whose functions, named on standard input, do nothing.
empty_driver() {
    sed 's/.*/int &(void) { return 0; }/' | gcc -shared -fPIC -Wl,-soname,libcuda.so.1 -o "$1" -x c -
}

# Builds with the installer's own function, against real headers.
build_pycuda() {
    local jetpack=$1 cuda=$WORK/cuda-$1 venv=$WORK/pycuda-$1
    shift
    select_jetpack "$jetpack"
    make_venv "$venv"
    python3 -m pip install --no-deps --target "$cuda" "$@"
    mkdir "$cuda"/{bin,include,lib64}
    cp -R "$cuda"/nvidia/*/include/. "$cuda/include"
    touch "$cuda/bin/nvcc" # PyCUDA only looks at where it is
    echo cuInit | empty_driver "$cuda/lib64/libcuda.so"
    CFLAGS="-O0 -g0 -w" CXXFLAGS="-O0 -g0 -w" install_pycuda "$venv" "$cuda"
    nm -D --undefined-only "$venv"/lib/python*/site-packages/pycuda/_driver*.so | grep -o '\bcu[A-Z]\w*' |
        empty_driver "$cuda/lib64/libcuda.so.1"
    "$venv/bin/pip" check
    LD_LIBRARY_PATH=$cuda/lib64 "$venv/bin/python" -c "import pycuda, pycuda.driver as cuda
print('JetPack $jetpack: PyCUDA', pycuda.VERSION_TEXT, 'builds and imports with CUDA', cuda.get_version()[:2])"
}

check_pycuda() {
    # PyPI has no CUDA headers older than these.
    local oldest=(nvidia-cuda-runtime-cu11==11.7.99 nvidia-cuda-profiler-api-cu12==12.0.76)
    local gcc7=$WORK/gcc-7/bin/x86_64-conda-linux-gnu # the Nano's compiler
    conda_environment "$WORK/gcc-7" gxx_linux-64=7.5 libxcrypt
    CPATH=$WORK/gcc-7/include CC=$gcc7-gcc CXX=$gcc7-g++ LDSHARED="$gcc7-g++ -shared" build_pycuda 4 "${oldest[@]}"
    build_pycuda 5 "${oldest[@]}"
    build_pycuda 6 nvidia-cuda-{runtime,profiler-api}-cu12==12.6.77
    build_pycuda 7 nvidia-cuda-{runtime,profiler-api}==13.2.86
}

# Makes an aarch64 Python in ARM with the selected pins. It is 3.10, because conda-forge has no older one.
make_arm_python() {
    local wheel
    rm -rf "$ARM" "$WORK/arm-wheels"
    conda_environment "$ARM" --platform linux-aarch64 --no-pyc python=3.10 libstdcxx sysroot_linux-aarch64=2.28
    GLIBC_MINOR=28 download_pins aarch64 "$WORK/arm-wheels"
    for wheel in "$WORK"/arm-wheels/*.whl; do
        python3 -m zipfile --extract "$wheel" "$ARM_PACKAGES"
    done
}

arm_python() {
    qemu-aarch64 -cpu "$1" -L "$ARM_ROOT" -E "LD_LIBRARY_PATH=$ARM_ROOT/lib64:$ARM_ROOT/usr/lib64:$ARM/lib" \
        "$ARM/bin/python3.10" "${@:2}"
}

# The Nano's CPU, with JetPack 6's pins.
check_cortex_a57() {
    local native=$WORK/native
    select_jetpack 6
    make_venv "$native"
    install_fruitjet "$native"
    make_arm_python
    cp -R "$native"/lib/python3.10/site-packages/fruitjet* "$ARM_PACKAGES"

    cd "$WORK"
    "$native/bin/python" -c 'import cv2; from fruitjet.runtime.sources import open_source
cv2.imwrite("row.png", next(open_source("simulated").frames()).image)'
    "$native/bin/fruitjet" detect strawberry row.png --json native.json
    arm_python cortex-a57 "$native/bin/fruitjet" detect strawberry row.png --json arm.json
    "$native/bin/python" - <<'PYTHON'
import json
import numpy as np

native, arm = (
    np.array([[*found["box"], found["score"], found["class_id"]] for found in json.load(open(name))["detections"]])
    for name in ("native.json", "arm.json")
)
assert len(native) == len(arm) > 0, (native, arm)
apart = np.abs(native - arm).max(axis=0)
assert (apart <= [0.5, 0.5, 0.5, 0.5, 0.01, 0]).all(), apart
print(f"Cortex-A57: the same {len(arm)} boxes, within {apart[:4].max():.2f} px and {apart[4]:.4f} in score.")
PYTHON
}

# Writes an Orin's CPU files into a system root, where qemu looks before it looks at this machine's.
write_cores() {
    local cpu=$1/sys/devices/system/cpu present=$2 online=$3 core first last
    rm -rf "$cpu"
    mkdir -p "$cpu" "$1/proc"
    echo 255 >"$cpu/kernel_max"
    echo "0-$((present - 1))" | tee "$cpu/possible" >"$cpu/present"
    echo "0-$((online - 1))" >"$cpu/online"
    for ((core = 0; core < present; core++)); do
        mkdir -p "$cpu/cpu$core/topology/cluster_cpus_list" # a folder reads as a missing file would
        if ((core >= online)); then
            mkdir "$cpu/cpu$core"/topology/{physical_package_id,core_id,core_siblings_list,package_cpus_list}
            continue
        fi
        first=$((core - core % 4))
        last=$((first + 3 < online ? first + 3 : online - 1))
        echo $((core / 4)) >"$cpu/cpu$core/topology/physical_package_id"
        echo "$first-$last" | tee "$cpu/cpu$core/topology/package_cpus_list" >"$cpu/cpu$core/topology/core_siblings_list"
        printf 'processor\t: %d\nFeatures\t: fp asimd fphp asimdhp asimddp\nCPU implementer\t: 0x41\n' $core
        printf 'CPU architecture: 8\nCPU variant\t: 0x0\nCPU part\t: 0xd42\nCPU revision\t: 1\n\n'
    done >"$1/proc/cpuinfo"
}

orin_session() {
    write_cores "$ARM_ROOT" "$1" "$2"
    arm_python cortex-a76 -c 'import sys, onnxruntime as ort
options = ort.SessionOptions()
options.intra_op_num_threads = 1
ort.InferenceSession(sys.argv[1], options)' "$CHECKOUT/runtime/bundled/strawberry.onnx"
}

# The pinned ONNX Runtime of JetPack 5, 6 and 7 aborts as published. Mended, it runs with each Orin's sets of cores.
check_orin() {
    local pin cores
    select_jetpack 6
    while read -r pin; do
        printf '%s\n' "$pin" "$(pin_of numpy)" >"$WORK/orin.txt"
        PINS=$WORK/orin.txt make_arm_python
        [[ $(orin_session 8 4 2>&1) == *"Assertion '__n < this->size()' failed"* ]] ||
            fail "$pin no longer aborts, so it may not need mend_onnxruntime."
        mend_onnxruntime "$ARM_PACKAGES"
        for cores in 6:4 6:6 8:4 8:6 12:4 12:8; do
            orin_session "${cores%:*}" "${cores#*:}"
            echo "Orin: $pin runs with ${cores#*:} of ${cores%:*} cores online."
        done
    done < <(grep --no-filename ^onnxruntime== "$CHECKOUT"/deploy/pins/jetpack[567].txt | sort --unique)
}

[[ $# -gt 0 ]] || set -- wheels pycuda cortex_a57 orin
for name in "$@"; do
    "check_$name"
done
