"""The reader, the panel and the feedback that a config names."""

from collections.abc import Callable
from contextlib import ExitStack, closing
from typing import TYPE_CHECKING, cast

from ..devices.badges import Take
from ..devices.feedback import Feedback
from ..devices.panel import Panel
from ..devices.readers import make_reader
from ..devices.watching import Watcher
from ..events import Event
from .config import Config

if TYPE_CHECKING:
    from ..devices.osdp_reader import OsdpReader


class Fittings:
    def __init__(
        self, config: Config, is_prompted: bool, take: Take, emit: Callable[[Event], object]
    ) -> None:
        self._emit, self._watchers = emit, list[Watcher]()
        self._reader = make_reader(config.reader, take) if config.reader else None
        self.panel = Panel(config.panel, emit) if config.panel else None
        self._parts = ExitStack()
        self.feedback = None
        if config.feedback:
            reader = cast("OsdpReader", self._reader) if config.feedback.reader else None
            self.feedback = Feedback(config.feedback, is_prompted, reader, emit)
            self._parts.callback(self.feedback.close)

    @property
    def are_watched(self) -> bool:
        return all(watcher.is_alive for watcher in self._watchers)

    def start(self) -> None:
        for part, device in ("panel", self.panel), ("reader", self._reader):
            if device:
                self._watchers.append(self._parts.enter_context(closing(Watcher(part, device, self._emit))))

    def close(self) -> None:
        self._parts.close()
