"""The page without a browser or a server."""

import html
import re
from urllib.parse import urlencode

from flask import Flask
from jinja2 import BytecodeCache
from rigs.page import PASSWORD

from edgesv.live.config import Config
from edgesv.live.web_settings import WebSettings
from edgesv.web.access import Access
from edgesv.web.app import make_app
from edgesv.web.door import Door
from edgesv.web.guards import Hosts

MARKUP = """<img src=x onerror="alert(1)">'&amp; ../{{7*7}}?#% Żoë"""


class _Compiled(BytecodeCache):
    """Each test has an app of its own, and need not compile the templates again."""

    def __init__(self):
        self._code = {}

    def load_bytecode(self, bucket):
        bucket.code = self._code.get(bucket.key)

    def dump_bytecode(self, bucket):
        self._code[bucket.key] = bucket.code


Flask.jinja_options = {"bytecode_cache": _Compiled()}


class Visitor:
    def __init__(self, store, clock):
        settings, self.door = WebSettings("unread"), Door(Config(str(store)))
        self.app = make_app(self.door, settings, Access(PASSWORD, clock), Hosts(settings))
        self.client, self.token = self.app.test_client(), ""

    def sign_in(self, password=PASSWORD, by="", **options):
        answer = self.client.post("/login", data={"password": password, "by": by}, **options)
        if answer.status_code == 303:
            self.token = re.search('name="csrf" value="(.*?)"', self.get("/backup").text)[1]
        return answer

    def get(self, path, **query):
        return self.client.get(path, query_string=query, buffered=True)

    def post(self, path, name=None, headers=None, **form):
        path += f"?{urlencode({'name': name})}" if name else ""
        data = {"csrf": self.token} | form
        return self.client.post(path, data=data, headers=headers, buffered=True)


def text(answer):
    """What a reader sees."""
    return " ".join(html.unescape(re.sub("<[^>]*>", " ", answer.text)).split())
