#!/usr/bin/env bash
# Run inside the scratch root: makes it look like a freshly flashed Nano, with three users.
# grower has sudo with no password, picker has it with one, and visitor has none.
set -euo pipefail
cd /run/test

echo "# R32 (release), REVISION: 7.1, GCID: 29818004, BOARD: t210ref, EABI: aarch64" >/etc/nv_tegra_release
useradd --create-home --password '*' --groups video grower
echo "grower ALL=(ALL) NOPASSWD: ALL" >/etc/sudoers.d/grower
useradd --create-home --groups sudo picker
useradd --create-home visitor
printf "%s:it's a \$ecret\n" picker visitor | chpasswd
echo 'echo "Welcome to the orchard"' >/home/picker/.bashrc
usermod --shell /bin/bash picker
printf 'Defaults logfile=/var/log/sudo.log\n' >/etc/sudoers.d/logging
mkdir /run/sshd
echo "127.0.0.1 localhost $HOSTNAME" >/etc/hosts

ln -sfn /opt/python3.6/bin/python3.6 /usr/bin/python3.6
ln -sfn /opt/python3.6/lib/python3.6 /usr/lib/python3.6
install -D gpu/modules/tensorrt.py /usr/lib/python3.6/site-packages/tensorrt/__init__.py
mkdir /usr/local/bin
cp -R gpu /usr/local/cuda
install -D /dev/null /usr/local/cuda/include/cuda.h
install stand_ins/* /usr/local/bin

install -m 666 /dev/null /tmp/gpu-journal
echo '{"name": "NVIDIA Tegra X1", "capability": [5, 3], "memory": 2076180480, "fast": ["fp16"], "version": "8.2.1.9",
    "journal": "/tmp/gpu-journal"}' >/etc/gpu.json

gpu=/sys/class/devfreq/57000000.gpu
mkdir -p $gpu/device/of_node /sys/devices/virtual/thermal/thermal_zone{0,1}
echo gpu >$gpu/device/of_node/name
echo 875 >$gpu/device/load
echo 921600000 | tee $gpu/{cur,max}_freq >/dev/null
(cd /sys/devices/virtual/thermal && echo CPU-therm >thermal_zone0/type && echo GPU-therm >thermal_zone1/type &&
    echo 47500 >thermal_zone0/temp && echo 45000 >thermal_zone1/temp)

monitor=/sys/bus/i2c/drivers/ina3221x/6-0040/iio:device0
mkdir -p $monitor /sys/bus/i2c/devices
ln -s ../drivers/ina3221x/6-0040 /sys/bus/i2c/devices
echo POM_5V_IN >$monitor/rail_name_0
echo 4321 >$monitor/in_power0_input
chmod 600 $monitor/*
