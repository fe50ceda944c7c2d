#!/bin/bash
# The live door against its real peers, in real time: PortAudio on a PulseAudio null sink, Mosquitto on
# loopback, libosdp on pseudo-terminals, Chromium, and systemd's own checks of the unit.
# .ci/run lists the packages.
set -euo pipefail
cd "$(dirname "$0")/.."
out=$(mktemp -d)
trap 'rm -rf "$out"' EXIT

for unit in edgesv.service edgesv-sync.service edgesv-web.service; do
    # systemd-analyze wants the program to exist.
    sed "s|/opt/edgesv/bin/edgesv|$(command -v edgesv)|" "firmware_config/$unit" >"$out/$unit"
    systemd-analyze verify --recursive-errors=no "$out/$unit"
    systemd-analyze security --offline=true --threshold=25 "$out/$unit" | tail -1
done

pytest -q tests/rig_osdp.py tests/rig_kiosk.py tests/devices & # these mostly wait
others=$!
pytest -q tests/rig_microphone.py tests/rig_mqtt.py
wait $others
