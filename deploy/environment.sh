# shellcheck shell=bash
# Fills a Python environment with fruitjet and one JetPack's pins. Sourced by the installer, the image and the checks.

CHECKOUT=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)

SYSTEM_PACKAGES=(g++ python3-dev python3-venv gstreamer1.0-tools gstreamer1.0-plugins-{base,good,bad,ugly})

fail() {
    echo "Error: $*" >&2
    exit 1
}

# `fruitjet deploy` shows lines of this form as progress.
step() {
    echo "==> $*"
}

# Keeps `fruitjet deploy` and other installers out until this script ends. Under job.sh, the job holds the lock already.
take_lock() {
    [[ -z ${FRUITJET_HOLDS_LOCK:-} ]] || return 0
    umask 022 # `fruitjet status` reads the file without root
    exec 9>/run/fruitjet-deploy.lock
    flock --wait 2 9 || fail "Another deployment or measurement is in progress. Try again when it has ended."
}

# Sets PINS, PYTHON_VERSION and GLIBC_MINOR for a JetPack's major version.
select_jetpack() {
    PINS=$CHECKOUT/deploy/pins/jetpack$1.txt
    [[ -f $PINS ]] || fail "There are no pins for JetPack '$1'. Give 4, 5, 6 or 7."
    # shellcheck disable=SC2034
    read -r PYTHON_VERSION GLIBC_MINOR < <(sed -nE '1s/.*Python ([0-9.]+), glibc 2\.([0-9]+).*/\1 \2/p' "$PINS")
}

# The same, for the JetPack that has this Python version.
select_python() {
    local pins
    pins=$(grep --files-with-matches "Python $1," "$CHECKOUT"/deploy/pins/*) || fail "No JetPack has Python '$1'."
    select_jetpack "${pins: -5:1}"
}

pin_of() {
    grep "^$1==" "$PINS"
}

# The pins are complete, so pip resolves nothing, and builds with the pinned tools rather than fetching others.
pip_pinned() {
    local venv=$1 action=$2
    shift 2
    "$venv/bin/python" -m pip "$action" --disable-pip-version-check --no-deps --no-build-isolation "$@"
}

# Calls apt only for what is missing, so that a board which has it all needs no network.
install_system_packages() {
    local package missing=()
    for package in "${SYSTEM_PACKAGES[@]}"; do
        [[ $(dpkg-query --show --showformat '${Status}' "$package" 2>/dev/null) == *" installed" ]] ||
            missing+=("$package")
    done
    [[ ${#missing[@]} == 0 ]] && return
    apt-get update || true # one broken source need not stop the rest
    DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends "${missing[@]}" ||
        fail "apt could not install: ${missing[*]}. Connect to the internet, let other updates end, and run this again."
}

# Installs every pin but PyCUDA. Needs no network where they are installed already.
install_pins() {
    local python=$1 venv=$2
    [[ -x $venv/bin/pip ]] || "$python" -m venv "$venv"
    # Ubuntu 18.04's pip 9 knows no aarch64 wheels.
    "$venv/bin/python" -m pip install --disable-pip-version-check --no-deps \
        "$(pin_of pip)" "$(pin_of setuptools)" "$(pin_of wheel)"
    pip_pinned "$venv" install --requirement <(grep -v '^pycuda==' "$PINS")
    mend_onnxruntime "$venv/lib/python$PYTHON_VERSION/site-packages"
}

# Several power modes take cores offline. ONNX Runtime before 1.27 lists every core that is present, sizes a table for
# fewer, and writes past its end (cpuid_info.cc), which aborts the first session. This makes it list the cores that are
# online instead. The two paths take the same number of bytes, so nothing else in the library moves.
mend_onnxruntime() {
    local cpu=/sys/devices/system/cpu library
    for library in "$1"/onnxruntime/capi/onnxruntime_pybind11_state*.so; do
        if grep --quiet --fixed-strings $cpu/present "$library"; then
            LC_ALL=C sed --in-place "s,$cpu/present,$cpu/online\x00," "$library"
        fi
    done
}

# Prints the folder or file of a package that the given Python has, without importing it.
find_package() {
    "$1" -I - "$2" 2>/dev/null <<'PYTHON'
import sys
from importlib.util import find_spec

spec = find_spec(sys.argv[1])
print(spec.submodule_search_locations[0] if spec.submodule_search_locations else spec.origin)
PYTHON
}

# JetPack's packages are linked in one at a time, so that the others, such as an old numpy, stay out of sight.
link_package() {
    local link=$1/lib/python$PYTHON_VERSION/site-packages/${2##*/}
    rm --force --recursive "$link"
    ln --symbolic "$2" "$link"
}

# Builds from source against the CUDA toolkit in the given folder.
install_pycuda() (
    local venv=$1 cuda=$2 pin
    pin=$(pin_of pycuda)
    [[ -d $venv/lib/python$PYTHON_VERSION/site-packages/${pin/==/-}.dist-info ]] && return
    step "Building $pin, which takes several minutes"
    scratch=$(mktemp -d)
    trap 'rm -rf "$scratch"' EXIT
    export PATH=$cuda/bin:$PATH
    pip_pinned "$venv" download --dest "$scratch" "$pin"
    tar --extract --no-same-owner --strip-components 1 --directory "$scratch" --file "$scratch"/*.tar.gz
    echo "CUDA_ENABLE_CURAND = False" >"$scratch/siteconf.py" # unused, and absent from a minimal JetPack
    pip_pinned "$venv" install "$scratch"
)

# Everything that fruitjet needs, on JetPack's own Python. NVIDIA_ADVICE says how to get CUDA and TensorRT.
install_dependencies() {
    local venv=$1 python=/usr/bin/python$PYTHON_VERSION cuda=/usr/local/cuda tensorrt
    [[ -x $python ]] || fail "JetPack's own Python, $python, is missing."
    [[ -x $cuda/bin/nvcc && -f $cuda/include/cuda.h ]] || fail "The CUDA toolkit is not in $cuda. $NVIDIA_ADVICE"
    # It is not imported, because an image is built with no GPU driver.
    tensorrt=$(find_package "$python" tensorrt) || fail "TensorRT is not installed for $python. $NVIDIA_ADVICE"
    step "Installing the packages that fruitjet needs"
    install_system_packages
    install_pins "$python" "$venv"
    install_pycuda "$venv" "$cuda"
    link_package "$venv" "$tensorrt"
}

# Copies what the package is built from. A build in the checkout would leave files there, and reuse stale ones.
copy_package() {
    local folders name
    folders=$(sed -n 's/^ *fruitjet\.[a-z]* = //p' "$CHECKOUT/setup.cfg")
    for name in setup.cfg pyproject.toml README.md LICENSE LICENSE.GPL-3.0 NOTICE $folders; do
        cp -R "$CHECKOUT/$name" "$1"
    done
}

# Downloads a JetPack's pins for a CPU, such as aarch64, with whichever Python this machine has.
download_pins() {
    local cpu=$1 folder=$2 minor
    local platforms=(--platform "manylinux2014_$cpu") # pip adds the older names to this one, but no others
    for minor in $(seq 5 "$GLIBC_MINOR"); do
        platforms+=(--platform "manylinux_2_${minor}_$cpu")
    done
    # No JetPack's Python is older than patch release 3, and some pins refuse 0.
    "${PYTHON:-python3}" -m pip download --disable-pip-version-check --no-deps --python-version "$PYTHON_VERSION.3" \
        --implementation cp "${platforms[@]}" --dest "$folder" --requirement "$PINS"
}

install_fruitjet() (
    local venv=$1
    scratch=$(mktemp -d)
    trap 'rm -rf "$scratch"' EXIT
    copy_package "$scratch"
    pip_pinned "$venv" install --force-reinstall "$scratch"
    "$venv/bin/python" -m pip check
)
