#!/usr/bin/env bash
# Installs fruitjet on a Jetson as a service, or upgrades it. Configuration, token, models and counts are kept.
# An upgrade is prepared beside the installed version, and replaces it only after a successful trial run.
# Usage: sudo deploy/install.sh
set -euo pipefail
# shellcheck source=deploy/environment.sh
source "$(dirname "$0")/environment.sh"

INSTALLED=/opt/fruitjet # a link to /opt/fruitjet-a or /opt/fruitjet-b
CONFIG=/etc/fruitjet/serve.yaml
STATE=/var/lib/fruitjet
UNITS=/etc/systemd/system
NVIDIA_ADVICE="Install it: sudo apt update && sudo apt install nvidia-jetpack"

# The first line of /etc/nv_tegra_release reads like "# R32 (release), REVISION: 7.1, GCID: ...".
recognise_jetpack() {
    local l4t
    l4t=$(sed -nE '1s/^# R([0-9]+) .*REVISION: ([0-9.]+).*/\1.\2/p' /etc/nv_tegra_release 2>/dev/null) ||
        fail "This is not a Jetson: /etc/nv_tegra_release is missing. Elsewhere, run 'pip install .' in this folder."
    case $l4t in
    32.7.*) select_jetpack 4 ;;
    35.*) select_jetpack 5 ;;
    36.*) select_jetpack 6 ;;
    38.* | 39.*) select_jetpack 7 ;;
    *) fail "L4T ${l4t:-of this version} is not supported. Flash JetPack 4.6.1 or a later 4.6 (L4T 32.7), 5, 6 or 7." ;;
    esac
    echo "Installing for L4T $l4t, with Python $PYTHON_VERSION."
}

# Sets VENV to the folder that is not in use. It starts as hard links to the installed files, which saves time, disk
# and a second build of PyCUDA. pip and sed replace a file rather than write into it, so the installed one is safe.
prepare_venv() {
    [[ $(readlink $INSTALLED) == "$INSTALLED-a" ]] && VENV=$INSTALLED-b || VENV=$INSTALLED-a
    rm --force --recursive "$VENV"
    trap remove_unused_venvs EXIT
    if [[ -d $INSTALLED/lib/python$PYTHON_VERSION ]]; then
        cp --archive --link $INSTALLED/. "$VENV"
        find "$VENV/bin" -type f -exec sed --in-place "1s,^#!$INSTALLED.*/bin/,#!$VENV/bin/," {} +
    fi
}

remove_unused_venvs() {
    local folder
    for folder in "$INSTALLED"-{a,b,old}; do
        [[ $folder -ef $INSTALLED ]] || rm --force --recursive "$folder"
    done
}

# The client must have the version of the jetson-stats service, so the board's own copy is linked in.
link_jetson_stats() {
    local python package found
    for python in /opt/jtop/venv/bin/python "/usr/bin/python$PYTHON_VERSION"; do
        find_package "$python" jtop >/dev/null || continue
        for package in jtop smbus2 distro; do
            if found=$(find_package "$python" $package); then link_package "$VENV" "$found"; fi
        done
        return
    done
}

check_imports() {
    "$VENV/bin/python" -I - <<'PYTHON' || fail "Fix that, and run this again."
from fruitjet.core.errors import EngineError
from fruitjet.engines.tensorrt.installation import require_tensorrt

try:
    require_tensorrt()
except EngineError as error:
    raise SystemExit(error)
PYTHON
}

install_software() {
    if [[ -d $CHECKOUT/wheels ]]; then # from bundle.sh
        cmp --silent "$PINS" "$CHECKOUT/wheels/pins.txt" ||
            fail "$CHECKOUT/wheels was gathered for another JetPack or version. Make the bundle again."
        cd "$CHECKOUT" # pip splits this setting at spaces, so it takes no full path
        export PIP_NO_INDEX=1 PIP_FIND_LINKS=wheels
    fi
    prepare_venv
    install_dependencies "$VENV"
    link_jetson_stats
    step "Installing fruitjet"
    install_fruitjet "$VENV"
    step "Checking TensorRT and PyCUDA"
    check_imports
}

# Like `install`, but a power cut leaves the old file or the new one. systemd and sudo ignore the temporary name.
place() {
    local from=$1 to=$2
    install -D "${@:3}" "$from" "$to.partial"
    sync "$to.partial"
    mv "$to.partial" "$to"
}

make_current() {
    sync --file-system "$VENV"
    ln --symbolic --force --no-target-directory "$VENV" $INSTALLED-next
    if [[ -d $INSTALLED && ! -L $INSTALLED ]]; then mv $INSTALLED $INSTALLED-old; fi # version 0.1 had no link
    mv --no-target-directory $INSTALLED-next $INSTALLED
    place "$CHECKOUT/deploy/launcher.sh" /usr/local/bin/fruitjet --mode 755
    place "$CHECKOUT/deploy/sudoers" /etc/sudoers.d/fruitjet --mode 440
}

add_user() {
    local group
    id fruitjet &>/dev/null ||
        useradd --system --user-group --no-create-home --home-dir "$STATE" --shell /usr/sbin/nologin fruitjet
    for group in video render jtop; do # the GPU, the cameras and jetson-stats
        if getent group "$group" >/dev/null; then usermod --append --groups "$group" fruitjet; fi
    done
    install --directory --owner fruitjet --group fruitjet --mode 750 "$STATE"
    mkdir --parents "$STATE/models"
}

first_camera() {
    local device
    for device in /sys/class/video4linux/video*; do
        [[ -e $device ]] || continue
        if grep --quiet ^vi-output "$device/name"; then echo csi:0; else echo "usb:${device##*video}"; fi
        return
    done
    echo simulated
}

# Other users may not read it, because it can hold a camera's password.
write_first_config() {
    [[ -e $CONFIG ]] && return
    sed "s/^source: .*/source: $(first_camera)/" "$CHECKOUT/deploy/serve.yaml" |
        place /dev/stdin "$CONFIG" --group fruitjet --mode 640
}

install_units() {
    local unit csi_drop_in=$UNITS/fruitjet.service.d/csi.conf
    for unit in "$CHECKOUT"/deploy/systemd/fruitjet*; do
        place "$unit" "$UNITS/${unit##*/}" --mode 644
    done
    if grep --quiet --ignore-case --extended-regexp '^[^#]*(csi:[0-9]|nvarguscamerasrc)' "$CONFIG"; then
        place "$CHECKOUT/deploy/systemd/csi.conf" "$csi_drop_in" --mode 644
    else
        rm --force "$csi_drop_in"
    fi
    systemctl daemon-reload
    systemctl enable fruitjet.service
}

start_service() {
    local outcome="The version that was installed before is kept."
    if [[ ! -e $INSTALLED/bin/fruitjet ]]; then # there is nothing to go back to, and `fruitjet doctor` may be needed
        make_current
        outcome="fruitjet is installed, but its service is not running."
    fi
    echo "A first engine build takes several minutes. To follow it, run: journalctl -fu fruitjet"
    bash "$CHECKOUT/workflows/boards/guard.sh" "$VENV/bin/python" -I -m fruitjet.workflows.boards.agent try-version ||
        fail "$outcome Check $CONFIG, and run on the board: fruitjet doctor"
    make_current
    /usr/local/bin/fruitjet address
    echo "fruitjet is running, and starts at boot. Choose the model and the camera in $CONFIG."
}

explain_failure() {
    ((BASH_SUBSHELL)) || fail "The step above failed. If it is a download, check the network and the board's date." \
        "It is safe to run this again."
}

main() {
    [[ $# == 0 ]] || fail "This takes no arguments. Run: sudo $0"
    recognise_jetpack
    [[ $EUID == 0 ]] || fail "This needs root. Run: sudo $0"
    take_lock
    umask 022
    export LC_ALL=C.UTF-8 PIP_NO_CACHE_DIR=off # "off" is what pip 9 takes for no cache
    set -o errtrace
    trap explain_failure ERR
    install_software
    add_user
    write_first_config
    install_units
    start_service
}

main "$@"
