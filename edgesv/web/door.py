"""What all requests share of the door."""

import threading

from ..live.config import Config
from .enrolment import Enrolment
from .lists import Lists


class Door:
    def __init__(self, config: Config) -> None:
        self.config, self.lists = config, Lists(config.store)
        self.name = config.mqtt.id if config.mqtt else "door"
        self.enrolment: Enrolment | None = None  # the latest; the loop allows one at a time
        self.backing_up = threading.Lock()

    def close(self) -> None:
        if self.enrolment:
            self.enrolment.cancel()
