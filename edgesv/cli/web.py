"""The command that serves the manager's page."""

import json
import signal
from argparse import Namespace

from ..errors import Error
from ..live.config import Config
from ..live.service import STOP_SIGNALS, notify, stopping_on_signals
from .result import Result, say_warning


def web(args: Namespace) -> Result:
    config: Config = getattr(args, "config", Config())
    if not (settings := config.web):
        raise Error("the page needs --config FILE, with a [web] table that has a password_file")
    try:
        from ..web.server import Server
    except ModuleNotFoundError as error:
        raise Error(f"the page needs {error.name}: pip install 'edgesv[web]'") from None

    server = Server(config, settings, say_warning)
    with stopping_on_signals(server.stop, [*STOP_SIGNALS, signal.SIGINT]), server.serving():
        notify("READY=1")
        ready = json.dumps({"event": "ready", "url": settings.url})
        print(ready if args.json else f"The page is at {settings.url}", flush=True)
        server.wait()
    return Result(None, None)
