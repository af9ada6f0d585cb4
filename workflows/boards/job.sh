#!/usr/bin/env bash
# Runs a command in a session of its own, so that losing the connection does not stop it, and prints its log.
# It starts in the job's folder, as root. Usage: job.sh COMMAND...
set -u
log=../../last-job.log

exec 9>/run/fruitjet-deploy.lock
if ! flock --wait 2 9; then
    echo "Error: Another deployment or measurement is in progress. Try again when it has ended."
    exit 1
fi
find .. -mindepth 1 -maxdepth 1 ! -samefile . -exec rm -rf {} + # left by a power cut
install --mode 600 /dev/null $log
FRUITJET_HOLDS_LOCK=1 setsid bash guard.sh "$@" </dev/null &>>$log &
job=$!
exec 9>&- # the job holds the lock from here on

# The workstation sends a line every few seconds. When those end, this file asks the job to give up.
{
    while read -r -t 30; do :; done
    touch cancel
} <&0 &>/dev/null &

tail --lines +1 --follow --sleep-interval 0.2 --pid $job $log
wait $job
