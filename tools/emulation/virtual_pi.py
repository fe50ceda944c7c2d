"""Debian 13 under QEMU in place of a Pi: systemd, an ALSA card, a GPIO chip and USB, and no network.

It is an x86-64, so that its disk can be made without emulation. That takes root.
"""

import os
import shutil
import socket
import subprocess
import time
from contextlib import contextmanager
from copy import replace

from emulation.board_python import bootstrap
from emulation.boards import BUILD, ROOT, BuildError, Python, cached, load_board, need, run

GUEST = ROOT / "tools/emulation/virtual_pi_guest"
BOARD = replace(
    load_board("pi3"),
    name="virtual-pi",
    toolchain="x86_64-linux-gnu",
    packages="gcc",
    flags="",
    python=Python("amd64", "linux_x86_64"),
)
SYSTEM = (
    "systemd-sysv udev dbus sudo openssh-server alsa-utils python3 mosquitto mosquitto-clients openssl "
    "linux-image-amd64 linux-headers-amd64 make kmod xz-utils"
)
PATIENCE_SECONDS = 600


def image(packages):
    """A folder with a disk that has these packages too, its kernel, and the key that root logs in with."""
    folder, packages = BUILD / "virtual-pi-image", [*SYSTEM.split(), *packages]

    def make():
        if os.geteuid():
            raise BuildError("making the virtual Pi's disk takes root")
        root = folder / "root"
        hooks = f"copy-in {GUEST} /", f'chroot "$1" /{GUEST.name}/prepare.sh'
        options = (
            "--variant=apt",
            "--dpkgopt=force-unsafe-io",
            *(f"--customize-hook={hook}" for hook in hooks),
        )
        bootstrap(root, packages, *options)
        run(need("ssh-keygen", "openssh-client"), "-t", "ed25519", "-N", "", "-f", folder / "key")
        (root / "root/.ssh").mkdir(exist_ok=True)
        shutil.copy(folder / "key.pub", root / "root/.ssh/authorized_keys")
        for name in "vmlinuz", "initrd.img":
            shutil.copy(root / name, folder)
        run(need("mkfs.ext4", "e2fsprogs"), "-d", root, folder / "disk", "3G")
        shutil.rmtree(root)

    return cached(folder, (packages, [path.read_bytes() for path in sorted(GUEST.glob("*.*"))]), make)


class VirtualPi:
    """Boots `image`, and forgets all changes to its disk at the end. The console goes to a file in `work`."""

    def __init__(self, image, work):
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        self._work, self._console = work, work / "console"
        settings = "BatchMode=yes", "StrictHostKeyChecking=accept-new", f"UserKnownHostsFile={work}/hosts"
        settings += "LogLevel=error", "ConnectTimeout=20", f"IdentityFile={image}/key", f"Port={port}"
        self._ssh = (
            need("ssh", "openssh-client"),
            "-Fnone",
            *(f"-o{one}" for one in settings),
            "root@127.0.0.1",
        )
        options = {
            "-cpu": "Nehalem",
            "-m": "1G",
            "-kernel": image / "vmlinuz",
            "-initrd": image / "initrd.img",
            "-append": "root=/dev/vda rw console=ttyS0 mitigations=off",
            "-drive": f"file={image}/disk,format=raw,if=virtio,snapshot=on",
            "-nic": f"user,model=virtio-net-pci,restrict=on,hostfwd=tcp:127.0.0.1:{port}-:22",
            "-device": "qemu-xhci",
            "-display": "none",
            "-vga": "none",
            "-serial": f"file:{self._console}",
            "-monitor": "stdio",
        }
        program = need("qemu-system-x86_64", "qemu-system-x86")
        self._qemu = subprocess.Popen(
            [program, *(word for option in options.items() for word in option)],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            bufsize=0,
        )

    def close(self):
        with self._qemu:
            self._qemu.kill()

    def wait_for_boot(self):
        deadline = time.monotonic() + PATIENCE_SECONDS
        while (login := run(*self._ssh, "true", ok=(0, 255))).returncode:
            if time.monotonic() > deadline or self._qemu.poll() is not None:
                raise BuildError(f"the virtual Pi did not boot; see {self._console}\n{login.stderr}")
            time.sleep(2)

    def cut_power(self):
        """A reset at once, which loses all that the kernel has not written to the disk."""
        self._command("system_reset")
        self.wait_for_boot()

    @contextmanager
    def usb_keyboard(self):
        """Plugs one in. Gives a function that types a line on it."""
        self._command("device_add usb-kbd,id=keyboard")
        try:
            yield lambda text: [self._command(f"sendkey {key} 20") for key in (*text, "ret")]
        finally:
            self._command("device_del keyboard")

    @contextmanager
    def usb_serial(self, name):
        """Plugs in an FTDI adapter, with that name as its serial number. Gives the far end's descriptor."""
        label = f"{name}{time.monotonic_ns()}"
        with socket.create_server(str(self._work / label), family=socket.AF_UNIX) as server:
            server.settimeout(PATIENCE_SECONDS)
            self._command(f"chardev-add socket,id={label},path={self._work / label}")
            self._command(f"device_add usb-serial,id={label},chardev={label},serial={name}")
            with server.accept()[0] as far_end:
                try:
                    yield far_end.fileno()
                finally:
                    self._command(f"device_del {label}")

    def _command(self, line):
        self._qemu.stdin.write(f"{line}\n".encode())

    def run(self, script, **options):
        """What a shell script prints. It stops at its first failure."""
        return run(*self._ssh, f"set -e\n{script}", timeout=PATIENCE_SECONDS, **options).stdout

    @contextmanager
    def following(self, command):
        """The command's process, whose `stdout` gives all its lines as they come."""
        streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        with subprocess.Popen([*self._ssh, command], text=True, **streams) as process:
            try:
                yield process
            finally:
                process.kill()

    def receive(self, *paths):
        """Copies files and folders into root's home."""
        members = (word for path in paths for word in ("-C", path.parent, path.name))
        archive = subprocess.run(["tar", "-c", *members], stdout=subprocess.PIPE, check=True).stdout
        subprocess.run([*self._ssh, "tar -x"], input=archive, check=True)
