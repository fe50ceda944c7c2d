"""Makes the GPIO header, as the second chip like some Pi 5 kernels, and logs each level of GPIO17."""

import subprocess
import time
from pathlib import Path

device = Path("/sys/kernel/config/gpio-sim/board")
for bank, prefix in ("internal", "SOC"), ("header", "GPIO"):
    for line in range(28):
        (device / bank / f"line{line}").mkdir(parents=True)
        (device / bank / f"line{line}/name").write_text(f"{prefix}{line}")
    (device / bank / "num_lines").write_text("28")
(device / "live").write_text("1")
subprocess.run(["udevadm", "settle"], check=True)

platform, chip = ((device / name).read_text().strip() for name in ("dev_name", "header/chip_name"))
assert chip != "gpiochip0"
relay = Path("/run/relay")
relay.symlink_to(f"/sys/devices/platform/{platform}/{chip}/sim_gpio17")
subprocess.run(["systemd-notify", "--ready"], check=True)

with Path("/run/relay.log").open("w", buffering=1) as log:
    logged = None
    while True:
        if (level := (relay / "value").read_text()) != logged:
            log.write(logged := level)
        time.sleep(0.1)
