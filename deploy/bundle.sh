#!/usr/bin/env bash
# On a workstation, packs fruitjet and every pinned package into one archive, for a board with no internet.
# Usage: deploy/bundle.sh 4|5|6|7, the board's JetPack. It writes fruitjet-jetpackN.tar into the current folder.
set -euo pipefail
# shellcheck source=deploy/environment.sh
source "$(dirname "$0")/environment.sh"

select_jetpack "${1:-}"
archive=fruitjet-jetpack$1.tar
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
bundle=$scratch/${archive%.tar}

# The packages are kept, so that later bundles are quick and need no internet. pins.txt marks a complete download.
wheels=${XDG_CACHE_HOME:-$HOME/.cache}/fruitjet/wheels/jetpack$1-${CPU:=aarch64}
if ! cmp --silent "$PINS" "$wheels/pins.txt"; then
    rm -rf "$wheels"
    download_pins "$CPU" "$wheels"
    cp "$PINS" "$wheels/pins.txt"
fi
mkdir "$bundle"
cp -R "$wheels" "$bundle/wheels"
copy_package "$bundle"
cp -R "$CHECKOUT/deploy" "$bundle"
tar -cf "$scratch/$archive" -C "$scratch" "${archive%.tar}"
mv "$scratch/$archive" .
echo "Install it from here: fruitjet deploy --bundle $archive BOARD"
echo "Or copy it to the board, and run there: tar -xf $archive && sudo ${archive%.tar}/deploy/install.sh"
echo "The board must already have JetPack's CUDA and TensorRT, and these from apt: ${SYSTEM_PACKAGES[*]}"
