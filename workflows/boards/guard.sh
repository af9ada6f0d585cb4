#!/usr/bin/env bash
# Runs a command that may stop the service or put it on trial (see agent/service.py). However the command ends, an
# unfinished trial is undone, and a service that was running is started again. Usage: guard.sh COMMAND...
trial=/run/systemd/system/fruitjet.service.d/trial.conf

is_running() {
    [[ $(systemctl show --property ActiveState --value fruitjet.service) == activ* ]] # active or activating
}

trap : HUP INT TERM # these reach the command, and this script must outlast it
is_running && was_running=true || was_running=false
"$@" 9>&-
status=$?

if [[ -e $trial ]]; then
    systemctl stop fruitjet.service
    rm --force $trial
    systemctl daemon-reload
fi
if $was_running && ! is_running; then
    echo "==> Starting the service as it was"
    if ! timeout 300 systemctl start fruitjet.service; then
        echo "Error: The service has not started again yet. For the reason, run on the board: journalctl -u fruitjet"
        status=1
    fi
fi
exit $status
