#!/usr/bin/env bash
# Removes the service and its software. --purge also removes the configuration, token, models, counts and user.
# Usage: sudo deploy/uninstall.sh [--purge]
set -euo pipefail
# shellcheck source=deploy/environment.sh
source "$(dirname "$0")/environment.sh"

UNITS=/etc/systemd/system

[[ $# == 0 || $* == --purge ]] || fail "The only option is --purge."
[[ $EUID == 0 ]] || fail "This needs root. Run: sudo $0 $*"
take_lock

if [[ -e $UNITS/fruitjet.service ]]; then
    systemctl disable fruitjet.service
    systemctl stop fruitjet.service fruitjet-argus.path
fi
for unit in "$CHECKOUT"/deploy/systemd/fruitjet*; do
    rm --force "$UNITS/${unit##*/}"
done
rm --force "$UNITS/fruitjet.service.d/csi.conf" /usr/local/bin/fruitjet /etc/sudoers.d/fruitjet
rm --force --recursive /opt/fruitjet{,-a,-b,-old,-next} /var/cache/fruitjet
systemctl daemon-reload

if [[ $* == --purge ]]; then
    rm --force --recursive --one-file-system /etc/fruitjet /var/lib/fruitjet{,-deploy} "$UNITS/fruitjet.service.d"
    if id fruitjet &>/dev/null; then userdel fruitjet; fi
    echo "fruitjet and all its data are removed."
else
    echo "fruitjet is removed. /etc/fruitjet and /var/lib/fruitjet* are kept; --purge removes them too."
fi
