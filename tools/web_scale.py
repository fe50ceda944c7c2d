"""Times the manager's page with many people and a full log, and the door's decisions meanwhile."""

import argparse
import itertools
import multiprocessing
import re
import statistics
import sys
import tempfile
import time
from pathlib import Path
from urllib.parse import urlencode
from urllib.request import HTTPCookieProcessor, ProxyHandler, build_opener

from rigs.page import PASSWORD, configure, fill, serving
from rigs.store import JOHN, commit

from edgesv import Policy, PolicySettings, Verifier
from edgesv.people.ledger import audit_line
from edgesv.storage.store import AUDIT_LINES

MOST_MS, ROUNDS, REFUSALS = 300, 5, 30
PAGES = (
    "/",
    "/now/state",
    "/people",
    "/people?q=dent+77",
    "/people?show=expired&page=9",
    "/people/unseen?since=2090-01-01",
    "/person?name=john",
    "/person/report.json?name=john",
    "/enrol",
    "/history",
    "/history?q=dent&show=failed&since=2020-01-01",
    "/history.csv",
    "/backup",
)


class Manager:
    def __init__(self, url):
        self._url, self._opener = url, build_opener(ProxyHandler({}), HTTPCookieProcessor())
        self.get("/login", {"password": PASSWORD})
        self._token = re.search(rb'name="csrf" value="(.*?)"', self.get("/backup"))[1]

    def get(self, path, form=None):
        with self._opener.open(self._url + path, form and urlencode(form).encode()) as answer:
            start = answer.read(1 << 20)
            while answer.read(1 << 20):
                pass
        return start

    def post(self, path, **form):
        return self.get(path, form | {"csrf": self._token})


def ms(call, *arguments, **options):
    start = time.perf_counter()
    call(*arguments, **options)
    return 1000 * (time.perf_counter() - start)


def show(label, times):
    print(f"{label:50}{statistics.median(times):8.0f}{max(times):8.0f}", flush=True)


def time_pages(manager, door):
    """The door writes before each round, so nothing comes from an unchanged store."""
    times = {path: [] for path in PAGES}
    for _ in range(ROUNDS):
        commit(door, lines=[(None, audit_line("claim_refused", name=None, reason="stale"))])
        for path in PAGES:
            times[path].append(ms(manager.get, path))
    for path in PAGES:
        show(path, times[path])
    return [path for path in PAGES if statistics.median(times[path]) > MOST_MS]


def time_changes(manager):
    names = [f"resident+{number}" for number in range(3)]
    for job, field in ("details", "badges"), ("rename", "new_name"):
        show(job, [ms(manager.post, f"/person/{job}?name={name}", **{field: name}) for name in names])
    show("remove", [ms(manager.post, f"/person/remove?name={name.replace('+', '%2B')}") for name in names])
    show("backup", [ms(manager.post, "/backup")])


def keep_busy(url, job, begun):
    manager = Manager(url)
    begun.set()
    for path in itertools.cycle(PAGES):
        if job == "pages":
            manager.get(path)
        elif job == "backups":
            manager.post("/backup")
        else:
            time.sleep(1)


def time_decisions(url, store, job, names):
    """Each refusal starts a delay, so it is written before it is answered: the store's worst case."""
    settings = PolicySettings(failures_before_delay=1, learn=False)
    context, accepts, refusals = multiprocessing.get_context("spawn"), [], []
    (other := context.Process(target=keep_busy, args=(url, job, begun := context.Event()))).start()
    try:
        assert begun.wait(60)
        with Verifier(store) as door, Policy(door, settings) as policy:
            for name in itertools.islice(names, REFUSALS):
                for times, claim in (accepts, "john"), (refusals, name):
                    time.sleep(0.1)
                    start, verdict = time.perf_counter(), policy.verify(claim, JOHN[3])
                    times.append(1000 * (time.perf_counter() - start))
                    assert verdict.unlock == (claim == "john")
    finally:
        other.terminate()
    show(f"an accept, during {job}", accepts)
    show(f"a refusal, during {job}", refusals)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("people", nargs="?", type=int, default=10_000, help="at least 100")
    people = parser.parse_args().people
    with tempfile.TemporaryDirectory() as folder:
        store = Path(folder, "door.db")
        fill(store, ["john", *(f"resident {number}" for number in range(people - 1))], AUDIT_LINES)
        with serving(configure(Path(folder))) as url, Verifier(store) as door:
            print(f"{f'{people:,} people, {len(door.audit_log()):,} lines; ms':50}  median   worst")
            slow = time_pages(manager := Manager(url), door)
            time_changes(manager)
            names = reversed(door.people())
            for job in "nothing", "pages", "backups":
                time_decisions(url, store, job, names)
    return f"FAILED: over {MOST_MS} ms: {slow}" if slow else 0


if __name__ == "__main__":
    sys.exit(main())
