#!/bin/sh
# Installed as /usr/local/bin/fruitjet. `address` and `counts` read the service's state, which is closed to other users.
program=/opt/fruitjet/bin/fruitjet
if [ "$*" = address ] && [ -d /run/fruitjet ]; then
    exec sudo --user fruitjet env XDG_STATE_HOME=/var/lib $program address
fi
case "$* " in
"counts "*"--on "* | "counts "*"--help "* | "counts -h "*) ;;
"counts "*) exec sudo env XDG_STATE_HOME=/var/lib $program "$@" ;; # as root, so that --csv can write anywhere
esac
exec $program "$@"
