#!/bin/bash
# Runs inside the new system, once, and gives it what a Pi with a microphone has.
set -euo pipefail
kernel=$(basename /usr/lib/modules/*)

# Debian's kernel leaves out the simulated GPIO chip, and the simulated interrupts that it needs.
cd "$(mktemp -d)"
sources=linux-source-$(cut -d. -f1,2 <<<"$kernel")
apt-get -qq download "$sources"
dpkg-deb -x ./*.deb package
tar -xf "package/usr/src/$sources.tar.xz" --strip-components=3 \
    "$sources"/{drivers/gpio/gpio-sim.c,drivers/gpio/gpiolib.h,kernel/irq/irq_sim.c}
# The second is written to be built in: a module needs a licence, and may not call irq_to_desc.
sed -i 's/irq_to_desc(irqnum)/irq_data_to_desc(irq_get_irq_data(irqnum))/' irq_sim.c
printf '#include <linux/module.h>\nMODULE_LICENSE("GPL");\n' >>irq_sim.c
echo 'obj-m += irq_sim.o gpio-sim.o' >Kbuild
make -s -C "/usr/lib/modules/$kernel/build" M="$PWD"
install -D -t "/usr/lib/modules/$kernel/updates" ./*.ko
depmod "$kernel"
rm -r "$PWD"
cd /
printf 'gpio-sim\nsnd-aloop\n' >/etc/modules-load.d/virtual-pi.conf

groupadd --system gpio
echo 'SUBSYSTEM=="gpio", GROUP="gpio", MODE="0660"' >/etc/udev/rules.d/90-gpio.rules

# The first address is the one that QEMU forwards to. The second is the broker's in firmware_config/.
cat >/etc/systemd/network/virtual-pi.network <<END
[Match]
Name=e*
[Network]
Address=10.0.2.15/24
Address=192.168.1.10/32
END
echo virtual-pi >/etc/hostname
echo '127.0.0.1 localhost virtual-pi' >/etc/hosts

for part in header:notify room:simple; do
    cat >"/etc/systemd/system/${part%:*}.service" <<END
[Unit]
Before=edgesv.service
StartLimitIntervalSec=0
[Service]
Type=${part#*:}
NotifyAccess=all
ExecStart=python3 /virtual_pi_guest/${part%:*}.py
Restart=always
RestartSec=2
[Install]
WantedBy=multi-user.target
END
done
systemctl enable header room systemd-networkd
systemctl mask systemd-networkd-wait-online timers.target
