"""The firmware's calls on an export, from Python."""

from helpers import read

from edgesv.native.binding import Memory, ffi, floats, lib
from edgesv.people.transfer import EXPORT
from edgesv.storage.container import Container


class Firmware:
    def __init__(self, export):
        self.file, self.memory = Container.load(export, EXPORT), Memory(1 << 20)
        self.size = export.stat().st_size
        assert not self.open(self.memory.size)
        self.sizes = lib.esv_verifier_sizes(self.verifier)
        self.policy, self.tallies = Memory(lib.esv_policy_size(self.verifier, 5)), ffi.new("esv_tally[]", 64)
        assert not self.start_policy()

    def open(self, size):
        found = ffi.new("esv_verifier **")
        status = lib.esv_verifier_open(found, self.file.pointer, self.size, self.memory.pointer, size)
        self.verifier = found[0]
        return status

    def start_policy(self, size=None, **changes):
        settings = lib.esv_policy_defaults()
        for name, value in changes.items():
            setattr(settings, name, value)
        return lib.esv_policy_init(self.policy.pointer, size or self.policy.size, self.verifier, [settings])

    def feed(self, recording, samples):
        lib.esv_recording_feed(self.verifier, recording, floats(samples, len(samples)), len(samples))

    def begin(self, samples):
        lib.esv_recording_begin(self.verifier, recording := ffi.new("esv_recording *"), ffi.NULL)
        self.feed(recording, samples)
        return recording

    def hear(self, path):
        lib.esv_recording_finish(self.verifier, recording := self.begin(read(path)))
        return recording

    def decide(self, recording, claim=0, rate=0.001):
        return lib.esv_verifier_decide(self.verifier, recording, claim, rate)

    def attempt(self, recording, claim=0, now=0):
        return lib.esv_policy_attempt(self.policy.pointer, recording, claim, 0.001, now, self.tallies)
