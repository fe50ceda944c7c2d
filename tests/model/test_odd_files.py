"""Models and exports whose checksums are right, and whose contents are not."""

import json
import random
from collections import Counter

import pytest
from fuzzing import make_seeds, run_case

import edgesv
from edgesv.model.outside import Outside
from edgesv.native.binding import ffi
from edgesv.storage.container import pack


@pytest.fixture(scope="module")
def seeds(tmp_path_factory):
    return make_seeds(tmp_path_factory.mktemp("seeds"))


def test_edited_files_work_or_are_refused(seeds):
    ends = Counter(run_case(seeds, random.Random(case).randbytes(64)) for case in range(60))
    assert min(ends["used"], ends["refused"]) >= 10


@pytest.mark.parametrize("seed", ["model", "default"])
def test_a_model_that_could_never_decide_makes_no_store(seeds, seed, tmp_path, store):
    kind, version, parts = seeds[seed]
    ffi.from_buffer("esv_fusion *", phrase := bytearray(parts["phrase"])).person_prior = 0
    (path := tmp_path / "odd").write_bytes(pack(kind, parts | {"phrase": phrase}, version))
    with edgesv.Verifier(store, model=path if seed == "model" else None) as door:
        make_store = door.init if seed == "model" else lambda: door.import_people(path)
        with pytest.raises(kind.error, match="phrase mode cannot be used"):
            make_store()
    assert not store.exists()


def test_nobody_is_imported_who_could_not_be_exported_again(seeds, tmp_path, store):
    kind, version, parts = seeds["format1"]
    roster = json.loads(parts["roster"])
    roster["people"][0][1] = 2**63  # takes
    (path := tmp_path / "odd").write_bytes(
        pack(kind, parts | {"roster": json.dumps(roster).encode()}, version)
    )
    with edgesv.Verifier(store) as door, pytest.raises(edgesv.ExportError, match="are not valid"):
        door.import_people(path)


def test_a_centre_beyond_float32_is_refused_without_a_warning():
    blend = {"digest": "", "centre": [1e300], "blends": dict.fromkeys(["phrase", "free"], (1, 1, 0, 0))}
    with pytest.raises(edgesv.Error, match="out of range"):
        Outside.parse(json.dumps(blend).encode(), bytes)


def test_a_threshold_that_would_become_minus_infinity_is_refused(seeds, tmp_path, store):
    kind, version, parts = seeds["model"]
    papers = json.loads(parts["papers"])
    papers["thresholds"]["static"]["phrase"][0] = -1e300
    (path := tmp_path / "odd").write_bytes(
        pack(kind, parts | {"papers": json.dumps(papers).encode()}, version)
    )
    with pytest.raises(edgesv.ModelError, match="threshold is too large"):
        edgesv.Verifier(store, model=path, system="static")
