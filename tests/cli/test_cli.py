import json
import shutil
import subprocess
import sys
from dataclasses import fields
from pathlib import Path

import numpy as np
import pytest
import soundfile
from helpers import CORI, JOHN, RATE, STRANGER, other_words, read

from edgesv import Decision
from edgesv.cli import demo, main
from edgesv.cli.arguments import parse
from edgesv.evaluation.metrics import Trials, bounds
from edgesv.model.model import load_model


@pytest.fixture
def site(tmp_path):
    parts = {"enroll/cori": CORI[:3], "enroll/john": JOHN[:3], "test/cori": CORI[3:], "test/john": JOHN[3:]}
    for folder, paths in (parts | {"test/visitor": STRANGER}).items():
        (tmp_path / "site" / folder).mkdir(parents=True)
        for path in paths:
            shutil.copy(path, tmp_path / "site" / folder)
    (tmp_path / "site/enroll/README.txt").write_text("stray")
    return tmp_path / "site"


def test_the_demo_passes_and_can_fail(cli, monkeypatch):
    status, report = cli("demo")
    assert (status, report["passed"]) == (0, True)
    assert {attempt["outcome"] for attempt in report["attempts"]} == {"accept", "reject"}
    assert [one["reason"] for one in report["prompted"]][::2] == [None, "wrong_phrase"]
    monkeypatch.setattr(demo, "people_in", lambda _: dict.fromkeys([*demo.RESIDENTS, demo.STRANGER], JOHN))
    monkeypatch.setattr(demo, "run_prompted_demo", list)
    assert cli("demo")[0] == 1


def test_a_person_s_life_in_a_store(cli, store, tmp_path):
    soundfile.write(silence := tmp_path / "silence.wav", np.zeros(RATE), RATE)
    at = "--store", store
    assert cli("enroll", "john", *JOHN[:3], *at)[0] == 0
    status, decision = cli("verify", "john", JOHN[3], *at)
    assert (status, set(decision)) == (0, {field.name for field in fields(Decision)})
    assert [cli("verify", "john", path, *at)[0] for path in (CORI[3], store, silence)] == [1, 2, 3]
    assert [cli("identify", path, *at)[1]["name"] for path in (JOHN[3], CORI[3])] == ["john", None]
    assert [person["name"] for person in cli("list", *at)[1]] == ["john"]
    assert [cli("remove", "john", *at)[0] for _ in range(2)] == [0, 2]
    assert cli("list", *at) == (0, [])


@pytest.mark.parametrize(
    "command", [["list"], ["remove", "x"], ["verify", "x", JOHN[3]], ["identify", JOHN[3]]]
)
def test_only_enroll_creates_a_store(cli, store, command):
    status, message = cli(*command, "--store", store)
    assert (status, "no store" in message, store.exists()) == (2, True, False)


@pytest.mark.parametrize(
    "words", [("enroll", *JOHN), ("enroll", JOHN[0].parent), ("verify", JOHN[3]), ("verify", JOHN[3], "john")]
)
def test_a_forgotten_name_is_explained(cli, store, words):
    status, message = cli(*words, "--store", store)
    assert (status, "name first" in message, store.exists()) == (2, True, False)


def test_a_name_may_be_that_of_a_folder_or_once_enrolled_of_a_file(cli, door, store, monkeypatch):
    monkeypatch.chdir(store.parent)
    shutil.copytree(STRANGER[0].parent, "ana")
    assert cli("enroll", "ana", "ana", "--store", store)[0] == 0
    door.rename("john", shutil.copy(JOHN[3], "john.flac"))
    assert cli("verify", "john.flac", "john.flac", "--store", store)[0] == 0


def test_a_name_in_place_of_the_file_does_not_export_everyone(cli, door, store, monkeypatch):
    monkeypatch.chdir(store.parent)
    status, message = cli("export", "john", "--store", store)
    assert (status, "file first" in message, Path("john").exists()) == (2, True, False)
    assert cli("export", "john", "john", "--store", store) == (0, {"exported": ["john"]})


def test_a_name_that_is_taken_gets_the_options_that_settle_it(cli, door, store, tmp_path):
    door.export(export := tmp_path / "export")
    assert "--add or --replace" in cli("enroll", "john", *JOHN, "--store", store)[1]
    assert "--update or --replace" in cli("import", export, "--store", store)[1]
    assert "--add" not in cli("enroll", "ana", JOHN[0], "--store", store)[1]


def test_an_onnx_file_as_the_model_points_to_training(cli, store, tmp_path):
    (network := tmp_path / "campplus.onnx").write_bytes(b"protobuf")
    assert "--recipe fusion" in cli("init", "--model", network, "--store", store)[1]


def test_a_workbook_as_the_staff_list_is_named_as_one(cli, door, store, tmp_path):
    (workbook := tmp_path / "Staff.XLSX").write_bytes(b"PK\3\4\xff")
    assert "save its sheet as CSV" in cli("update", "--from", workbook, "--store", store)[1]


def test_a_prompt_may_be_typed_as_it_was_shown():
    assert parse(["verify", "ana", "take.wav", "--prompt", "0 7 2"]).prompt == "072"


def test_show_is_in_words_and_a_note_cannot_forge_a_line(door, store, capsys):
    door.update("john", badges=["007", "A1"], notes={"room": "Zoë's\nbarred"})
    assert main(["show", "john", "--store", str(store)]) == 0
    lines = {line[:16].strip(): line[16:] for line in capsys.readouterr().out.splitlines()}
    shown = [lines[key] for key in ("name", "badges", "last seen", "has learnt", "notes")]
    assert shown == ["john", "007, A1", "-", "no", 'room: "Zoë\'s\\nbarred"']


def test_no_command_lists_them_all(capsys):
    with pytest.raises(SystemExit, match="2"):
        main([])
    assert "who is this?" in capsys.readouterr().err


def test_an_option_before_the_command_is_explained(capsys):
    with pytest.raises(SystemExit):
        main(["--store", "door.db", "list"])
    assert "--store goes after" in capsys.readouterr().err


def test_the_decoder_s_chatter_stays_out_of_the_error_line(door, store, tmp_path):
    soundfile.write(path := tmp_path / "cut.mp3", read(JOHN[3]), RATE)
    path.write_bytes(path.read_bytes()[:6000])
    command = [sys.executable, "-m", "edgesv", "verify", "john", path, "--store", store]
    done = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path)
    assert (done.returncode, done.stdout) == (2, "")
    assert done.stderr == f"edgesv: {str(path)!r}: the file is cut off or damaged\n"


def test_evaluate_counts_trials_and_draws(cli, site, tmp_path):
    soundfile.write(site / "test/john/mumble.wav", np.zeros(RATE), RATE)
    status, report = cli("evaluate", site, "--system", "subm", "--plot", tmp_path / "det.png")
    assert (status, report["system"]) == (0, "subm")
    assert (report["genuine_trials"], report["impostor_trials"], report["genuine_retries"]) == (3, 11, 1)
    assert [report[key] for key in ("eer", "far", "frr")] == pytest.approx([100 / 3, 0, 100 / 3])
    assert (tmp_path / "det.png").read_bytes().startswith(b"\x89PNG")


def test_evaluate_s_rates_are_verify_s_and_have_bounds(cli, site, door, store):
    soundfile.write(wrong := site / "test/john/other words.wav", other_words(read(JOHN[3])), RATE)
    lenient = "--false-accept-rate", 0.5
    decision = cli("verify", "john", wrong, "--store", store, *lenient)[1]
    assert decision["reason"] == "wrong_phrase" and decision["score"] > decision["threshold"]
    report = cli("evaluate", site, *lenient)[1]
    assert (report["frr"], report["genuine_retries"]) == (pytest.approx(100 / 3), 0)
    assert report["frr_bounds"] == pytest.approx([6.15, 79.23], abs=0.01)
    assert report["far_bounds"][0] <= report["far"] < report["far_bounds"][1]


def test_the_bounds_are_wilson_s():
    assert bounds(100 * 81 / 263, 263) == pytest.approx((25.53, 36.62), abs=0.005)
    assert bounds(0, 20) == pytest.approx((0, 16.11), abs=0.005)


@pytest.mark.parametrize("crash", ["1 / 0", "sys.exit('a library gives up')", "ctypes.CDLL(None).exit(1)"])
def test_no_crash_passes_for_a_rejection(crash):
    script = f"import ctypes, sys, edgesv.cli as cli; cli.import_module = lambda *_: {crash}; cli.run()"
    assert subprocess.run([sys.executable, "-c", script], capture_output=True).returncode == 2


def test_a_bug_is_an_error_for_a_caller_of_main_too(cli, monkeypatch):
    monkeypatch.setattr("edgesv.cli.people.list_people", lambda _: 1 / 0)
    assert cli("list")[0] == 2


def test_evaluate_can_take_a_store_s_choices(cli, site, store):
    cli("enroll", "john", *JOHN[:3], "--store", store, "--system", "static", "--mode", "free")
    report = cli("evaluate", site, "--store", store)[1]
    assert (report["system"], report["mode"]) == ("static", "free")


@pytest.mark.parametrize("name", ["det", "det.pgf", "nowhere/det.png"])
def test_evaluate_refuses_a_plot_that_it_could_not_write(cli, site, name):
    assert cli("evaluate", site, "--plot", site / name)[0] == 2


def test_evaluate_suggests_another_mode_only_if_most_cannot_enrol(site, capsys):
    for name, is_most in ("a", False), ("b", False), ("c", True):
        (site / "enroll" / name).mkdir()
        shutil.copy(STRANGER[0], site / "enroll" / name)
        assert main(["evaluate", str(site)]) == 0
        assert ("--mode free" in capsys.readouterr().out) == is_most


def test_evaluate_names_what_a_site_lacks(cli, site):
    shutil.rmtree(site / "test")
    assert "test/<person>/" in cli("evaluate", site)[1]


def test_error_rates_of_a_worked_example():
    trials = Trials(np.array([1.0, 3, 5, 6]), np.array([-1.0, 0, 2, 4]))
    assert (trials.eer(), trials.min_dcf(), trials.errors_at(2)) == (25, 0.5, (50, 25))


def test_train_takes_a_recipe_and_priors(cli, tmp_path):
    arguments = "train", demo.VOICES, "--out", tmp_path / "m.esv", "--recipe", "sequential", "--components", 4
    assert cli(*arguments, "--ubm-prior", "nan")[0] == 2
    assert cli(*arguments, "--ubm-prior", 0.3, "--sparse-rule", "l0", "--tau", 0.01)[0] == 0
    model = load_model(tmp_path / "m.esv")
    assert (model.frontend_settings.sample_rate, model.gaussians.means.shape) == (8000, (4, 32))
    assert (model.priors.ubm_prior, model.priors.person_prior, model.priors.sparse_rule) == (0.3, 0.5, "l0")


def test_train_does_not_write_over_a_store(cli, door, store):
    assert cli("train", demo.VOICES, "--out", store, "--components", 4)[0] == 2
    assert door.check() == ["cori", "john"]


def test_bench_times_each_piece_of_work(monkeypatch, capsys):
    monkeypatch.setattr("edgesv.cli.bench._BUDGET_SECONDS", 0)
    monkeypatch.setattr("edgesv.cli.bench.CROWD", 3)
    assert main(["bench", "--json"]) == 0
    times = json.loads(capsys.readouterr().out)["milliseconds"]
    assert "verify 3 s" in times
    assert min(times.values()) > 0


def test_options_may_stand_between_a_name_and_its_files(store, capsys):
    assert main(["enroll", "john", "--store", str(store), *map(str, JOHN[:3])]) == 0
    assert main(["verify", "john", "--store", str(store), "--", str(JOHN[3])]) == 0
    assert main(["verify", "john", "--store", str(store), "--channel", "2", str(JOHN[3])]) == 2
    for extra in "--loud", "another.wav":
        with pytest.raises(SystemExit):
            main(["verify", "john", "--store", str(store), str(JOHN[3]), extra])
        assert extra in capsys.readouterr().err


def test_output_that_cannot_be_written_is_one_line_and_an_error(door, store, monkeypatch):
    monkeypatch.delenv("PYTHONUNBUFFERED", raising=False)
    with Path("/dev/full").open("w") as full:
        command = [sys.executable, "-m", "edgesv", "verify", "john", JOHN[3], "--store", store]
        done = subprocess.run(command, stdout=full, stderr=subprocess.PIPE, text=True, check=False)
    assert (done.returncode, done.stderr.count("\n")) == (2, 1)


@pytest.mark.parametrize("command", [["verify", "john", str(JOHN[3])], ["run", "--input", str(JOHN[3])]])
def test_a_door_without_mqtt_loads_no_network_library(door, store, command):
    script = "import sys; from edgesv.cli import main; main(); print(*sys.modules)"
    said = subprocess.check_output([sys.executable, "-c", script, *command, "--store", store], text=True)
    assert {"sqlite3", "ssl", "http", "hashlib", "paho"} & set(said.split()) == {"sqlite3"}
