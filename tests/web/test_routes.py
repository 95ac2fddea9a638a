"""The routes behind the sidebar and the panel, served in this process."""

import json
import re
import shutil

import files
import kit
import pytest
import safetensors.torch
import stored_runs
from PIL import Image
from served import serving

from graft.adapters.settings import AdapterSettings
from graft.runs import live, metrics
from graft.runs.browsing import listing
from graft.runs.folder import RunFolder
from graft.runs.report import Report
from graft.training.optimizers.settings import OptimizerSettings

DIGEST = re.compile(r"[0-9a-f]{32}")


@pytest.fixture(scope="module")
def call():
    with serving() as call:
        yield call


def words(call, run):
    return {row["label"]: row["value"] for row in call("details", run=run).json()["settings"]}


def differences(call, *runs):
    return {row["label"]: row["values"] for row in call("differences", run=list(runs)).json()}


def report_data(page):
    return json.loads(re.search(r'id="run">(.*?)</script>', page.decode())[1])


def files_under(path):
    return {file: file.read_bytes() for file in path.rglob("*") if file.is_file()}


@pytest.mark.parametrize("state", ["finished", "stopped"])
def test_every_released_run_appears_whole(state, base, call):
    stored_runs.restore(base, state)
    before = files_under(base / "output")
    listed = {run["run"]: run for run in call("runs").json()}

    assert listed.keys() == {path.name for path in (base / "output/graft").iterdir()}
    for name, summary in listed.items():
        folder = RunFolder(base / "output/graft" / name)
        status = call("run", run=name).json()
        details = call("details", run=name).json()
        settings = words(call, name)

        assert summary["state"] == status["state"] == state
        assert summary["size"] == sum(map(len, files_under(folder.path).values()))
        assert summary["model"] == settings["Model"] != ""
        assert status["records"] == metrics.read_records(folder)
        assert summary["step"] == status["step"] == status["continues_from"] == max(folder.checkpoints())
        assert status["newest_file"] == (f"loras/{name}.safetensors" if state == "finished" else None)
        assert [checkpoint["step"] for checkpoint in details["checkpoints"]] == list(folder.checkpoints())
        assert not details["has_workflow"]
        assert re.match(
            "set by the first gradient" if name == "sgd" else r"0\.0*[1-9]|[1-9]", settings["Learning rate"]
        )
        assert not DIGEST.search(json.dumps(settings))
    assert words(call, "token")["Trigger"] == "ohwx"
    assert "Rank" not in words(call, "lokr_full")
    assert listed["video"]["model"] == "WAN21_T2V"
    thumbnail = call("thumbnail", run="validation_previews", file=listed["validation_previews"]["thumbnail"])
    assert thumbnail.body[8:12] == b"WEBP"
    assert files_under(base / "output") == before


def test_the_report_says_what_was_really_used(base, loras, call):
    flux = kit.model("flux"), kit.data("flux", 2)
    first = kit.train(*flux, name="first", algorithm="LoHa", rank=2, steps=1)
    shutil.copy(first.file, loras / "private_start.safetensors")
    continuing = AdapterSettings(continue_from="private_start.safetensors")
    kit.train(*flux, name="second", rank=16, steps=1, adapter=continuing, optimizer=OptimizerSettings(cycles=7))

    page = (base / "output/graft/second/report.html").read_bytes()
    data = report_data(page)
    settings = {row["label"]: row["value"] for row in data["details"]["settings"]}
    with safetensors.safe_open(base / "output/loras/second.safetensors", "pt") as file:
        rate = float(file.metadata()["ss_learning_rate"])
    assert data["state"] == "finished"
    assert (settings["Model"], settings["Algorithm"], settings["Rank"]) == ("Flux", "LoHa", "2")
    assert settings["Learning rate"] == f"{rate:.3g} (automatic)"
    assert "Cycles" not in settings  # which a constant schedule does not use
    assert not DIGEST.search(json.dumps(data)) and b"private_start" not in page
    assert call("run", run="second").json()["newest_file"] == "loras/second.safetensors"
    assert differences(call, "first", "second") == {"Continues from": ["none", "a file"]}


def test_a_report_holds_the_trigger_and_names_only_on_request(base, call):
    ending = [
        {"summary": "Flux on cpu. secret_summary"},
        {"note": "Skipped secret_picture.png"},
        {"stopped": "error", "error": "No secret_folder"},
    ]
    identity = {"adapter.helper": "ab" * 16, "text.token": True, "text.token_start": "secret_word"}
    parent = {"run": "older", "step": 10, "changes": ["text.token_start was 'secret_change'"]}
    named = {"triggers": ["ohwx"], "model_file": "secret_model.safetensors", "parent": parent}
    folder = RunFolder(stored_runs.write(base, "face", ending=ending, identity=identity, **named))
    prompt = {"1": {"inputs": {"adapter": ["2", 0]}}, "2": {"inputs": {"helper": "secret_helper.safetensors"}}}
    folder.workflow.write_text(json.dumps({"version": 1, "workflow": None, "prompt": prompt, "node": "1"}), "utf-8")
    Report(folder).write(metrics.read_records(folder))

    on_disk = (folder.path / "report.html").read_bytes()
    for page in (on_disk, call("report", run="face").body, call("report", run="face", download="").body):
        assert b"ohwx" in page and b"secret_" not in page
    asked = call("report", run="face", download="", names="")
    secrets = set(re.findall(r"secret_([a-z]+)", asked.body.decode()))
    assert secrets == {"summary", "picture", "folder", "word", "change", "model", "helper"}
    assert all(url.startswith("data:image/webp") for url in report_data(asked.body)["pictures"].values())
    assert "face_report.html" in asked.headers["Content-Disposition"]


@pytest.mark.parametrize("which", [{}, {"step": 8}], ids=["finished", "checkpoint"])
def test_a_downloaded_adapter_has_its_weights_and_no_caption_unless_asked(which, base, call):
    stored_runs.restore(base, "finished", "token")
    stored = base / ("output/graft/token/checkpoints/token_000008" if which else "output/loras/token")
    original = stored.with_suffix(".safetensors").read_bytes()
    private = call("adapter", run="token", **which).body

    assert b"a toadstool" in original and b"a toadstool" not in private and b"ohwx" in private
    assert kit.same_tensors(safetensors.torch.load(private), safetensors.torch.load(original))
    assert call("adapter", run="token", names="", **which).body == original
    token = base / "output/graft/token/embeddings/token_000008.safetensors"
    assert call("embedding", run="token", step=8).body == token.read_bytes()


@pytest.mark.parametrize(
    ("ending", "state"),
    [
        ([], "crashed"),
        ([{"stopped": "cancelled"}, {"validation": 0.5}], "stopped"),
        ([{"stopped": "error", "error": "Out of memory"}], "failed"),
        ([{"stopped": "error", "error": "Out of memory"}, {"opened": 2e9}, {"note": "Continuing."}], "crashed"),
        ([{"finished": 20}, {"note": "Stopped. The latest checkpoint is there."}], "finished"),
        ([{"finished": 20}, {"opened": 2e9}, {"stopped": "cancelled"}], "stopped"),
        ([{"finished": 20}, {"note": "x" * 50_000}], "finished"),
    ],
)
def test_the_list_and_the_panel_agree_on_how_a_run_ended(ending, state, base, call):
    stored_runs.write(base, "face", ending=ending)
    status = call("run", name="face").json()

    assert status["state"] == call("runs").json()[0]["state"] == state
    assert status["error"] == ("Out of memory" if state == "failed" else None)
    assert (status["continues_from"], status["has_resume_state"]) == (20, True)


def test_an_offer_stands_until_the_run_finishes_or_its_checkpoint_is_gone(base, call):
    earlier = RunFolder(stored_runs.write(base, "face"))
    offer = {"run": "face", "step": 20, "changes": ["the VAE changed"]}
    stored_runs.write(base, "stopped", steps=0, ending=[{"restarted": offer}, {"stopped": "cancelled"}])
    stored_runs.write(base, "finished", steps=0, ending=[{"restarted": offer}, {"finished": 0}])

    assert call("run", run="stopped").json()["offer"] == offer | {"starts_at": 0}
    assert call("run", run="finished").json()["offer"] is None
    earlier.checkpoint(20).unlink()
    assert call("run", run="stopped").json()["offer"] is None


def test_the_newest_file_is_the_last_that_is_still_this_runs(base, call):
    stored_runs.restore(base, "finished", "lora", "dora")
    loras = base / "output/loras"
    shutil.copy(loras / "lora.safetensors", loras / "lora_step000016.safetensors")
    shutil.copy(loras / "lora.safetensors", base / "output/outside.safetensors")
    named = ["lora_step000016", "dora", "../outside", "missing"]
    stored_runs.append(base / "output/graft/lora", [{"step": 8, "published": f"loras/{n}.safetensors"} for n in named])

    assert call("run", run="lora").json()["newest_file"] == "loras/lora_step000016.safetensors"
    assert "lora_step000016" in call("adapter", run="lora").headers["Content-Disposition"]
    call("runs")  # the server runs only during calls, and Windows needs it to close the file
    (loras / "lora_step000016.safetensors").unlink()
    assert call("run", run="lora").json()["newest_file"] == "loras/lora.safetensors"


def test_a_long_run_sends_and_reads_only_what_is_new(base, call, monkeypatch):
    path = stored_runs.write(base, "long", 100_000, 1000)
    first = call("run", run="long")
    curve = [record for record in first.json()["records"] if "loss" in record]
    steps = [record["loss"] for record in metrics.read_records(RunFolder(path)) if "loss" in record]
    assert len(first.body) < 100_000 < (path / "metrics.jsonl").stat().st_size / 50
    assert curve[0] == {"step": 200, "loss": pytest.approx(sum(steps[:200]) / 200, rel=1e-4)}
    assert sum("previews" in record for record in first.json()["records"]) == 101

    parsed = []
    read = metrics.read
    monkeypatch.setattr(metrics, "read", lambda *where: (parsed.append(one) or one for one in read(*where)))
    idle = call("run", run="long", cursor=first.json()["cursor"])
    assert (idle.json()["fresh"], idle.json()["records"], parsed) == (False, [], [])
    assert len(idle.body) < 1000

    stored_runs.append(path, [*stored_runs.losses(100_001, 100_100), {"step": 100_100, "note": "New."}])
    training = call("run", run="long", cursor=idle.json()["cursor"])
    assert [record["step"] for record in training.json()["records"]] == [100_100] * 2
    assert len(training.body) < 1000 and len(parsed) <= 2 * 101


def test_metrics_that_were_cut_back_are_sent_again(base, call):
    folder = RunFolder(stored_runs.write(base, "face"))
    cursor = call("run", run="face").json()["cursor"]
    metrics.Metrics(folder.metrics, 10).close()
    stored_runs.append(
        folder.path, [{"step": 10, "opened": 2e9}, *stored_runs.losses(11, 40), {"step": 40, "stopped": "cancelled"}]
    )

    for sent in (cursor, "nonsense", "9" * 30 + ":1"):
        update = call("run", run="face", cursor=sent).json()
        assert update["fresh"] and update["records"] == metrics.read_records(folder)
        assert (update["state"], update["best"]) == ("stopped", 10)


def test_the_list_reads_a_run_again_only_when_it_has_changed(base, call, monkeypatch):
    paths = [stored_runs.write(base, name) for name in ("a", "b")]
    call("runs")
    read = []
    last_records = listing.last_records
    monkeypatch.setattr(listing, "last_records", lambda path: read.append(path.parent) or last_records(path))
    stored_runs.append(paths[0], stored_runs.losses(21, 22))

    assert {run["run"]: run["step"] for run in call("runs").json()} == {"a": 22, "b": 20}
    assert read == paths[:1]
    with live.announced("b", None, live.LiveRun(())):
        assert [(run["run"], run["state"]) for run in call("runs", active="").json()] == [("b", "training")]


def test_overlaid_runs_show_the_settings_that_differ_and_act(base, call):
    stored_runs.write(base, "a")
    stored_runs.write(base, "b", identity={"rank": 8, "optimizer.cycles": 9, "data": "cd" * 16})
    stored_runs.write(base, "c", steps=30, identity={"optimizer.schedule": "cosine"}, triggers=["ohwx"])
    stored_runs.write(base, "newer", identity={"data": "ef" * 16}, reading=2)

    assert differences(call, "a", "b", "c") == {
        "Steps": ["20", "20", "30"],
        "Rank": ["1", "8", "1"],
        "Trigger": ["none", "none", "ohwx"],
        "Schedule": ["constant", "constant", "cosine"],
        "Pictures and captions": ["version A", "version B", "version A"],
    }
    assert differences(call, "a", "newer") == {"Model weights and data": ["not comparable between releases"] * 2}
    assert call("differences", run="a").status == 400


def test_resume_state_is_shown_and_freed_and_a_run_is_deleted_but_not_its_adapter(base, call):
    stored_runs.restore(base, "finished", "lora", "dora")
    before = files_under(base / "output")
    folder = RunFolder(base / "output/graft/lora")
    state = folder.state(8)
    revision = call("run", run="lora").json()["revision"]
    assert call("details", run="lora").json()["resume_size"] == len(before[state])
    assert {call(path, run="lora").status for path in ("free", "delete", "press")} == {405}

    assert call("free", "POST", run="lora").json() == {"freed": len(before[state])}
    status = call("run", run="lora").json()
    assert (status["continues_from"], status["has_resume_state"]) == (8, False) and status["revision"] != revision
    assert before.keys() - files_under(base / "output").keys() == {state}

    assert call("delete", "POST", run="lora").status == 204
    assert not folder.path.exists()
    assert files_under(base / "output") == {f: b for f, b in before.items() if not f.is_relative_to(folder.path)}


@pytest.mark.parametrize("where", ["here", "elsewhere"])
def test_a_run_that_is_training_is_neither_freed_nor_deleted(where, base, call):
    folder = RunFolder(stored_runs.write(base, "face", ending=[]))
    before = files_under(folder.path)
    running = live.LiveRun(("save",), activity="Drawing previews")

    with live.announced("face", None, running) if where == "here" else folder.lock():
        status = call("run", run="face").json()
        assert status["state"] == call("runs").json()[0]["state"] == "training"
        assert status["activity"] == ("Drawing previews" if where == "here" else "Training in another process")
        for path in ("free", "delete"):
            refusal = call(path, "POST", run="face")
            assert (refusal.status, refusal.body) == (409, b"face is training. Stop it first.")
    assert before.items() <= files_under(folder.path).items()
    assert call("run", run="face").json()["state"] == "crashed"


@pytest.mark.parametrize(
    ("file", "content"),
    [
        ("settings.json", b"{"),
        ("settings.json", b"[]"),
        ("settings.json", b'{"version": 1}'),
        ("settings.json", b'{"version": 99}'),
        ("metrics.jsonl", b"[1]\n"),
        ("metrics.jsonl", b'{"step": "x"}\n'),
    ],
)
def test_a_damaged_run_is_listed_as_such_and_can_be_deleted(file, content, base, call):
    stored_runs.write(base, "sound")
    (stored_runs.write(base, "broken") / file).write_bytes(content)

    assert {run["run"]: run["state"] for run in call("runs").json()} == {"sound": "finished", "broken": "damaged"}
    assert call("run", run="broken").json()["state"] == "damaged"
    assert call("details", run="broken").status == 422
    assert call("delete", "POST", run="broken").status == 204
    assert [run["run"] for run in call("runs").json()] == ["sound"]


def test_torn_and_missing_files_leave_the_rest_of_a_run_in_view(base, call):
    folder = RunFolder(stored_runs.write(base, "face", ending=[]))
    folder.checkpoint(20).write_bytes(b"torn")
    folder.workflow.write_bytes(b"{")
    (folder.previews / "000020_0_ad53725e.png").write_bytes(b"")
    with folder.metrics.open("ab") as file:
        file.write(b'{"step": 21, "lo')

    assert call("runs").json()[0]["step"] == call("run", run="face").json()["step"] == 20
    assert words(call, "face")["Resolution"] == "64 by 64"  # from the checkpoint before
    assert call("workflow", run="face").json() is None
    assert call("adapter", run="face", step=20).status == 422
    assert call("thumbnail", run="face", file="000020_0_ad53725e.png").status == 422
    shutil.rmtree(folder.previews)
    assert call("report", run="face", download="").status == 200


def test_the_routes_take_names_and_never_paths(base, call):
    path = stored_runs.write(base, "face")
    shutil.copytree(path, base / "output/outside")
    preview = "000010_0_ad53725e.png"
    before = files_under(base / "output")
    assert call("preview", run="face", file=preview).status == 200

    for name in ("", ".", "..", "*", "../outside", "../graft/face", "face/", str(path), "face\0"):
        asked = {"run": name, "file": preview, "step": 10}
        reads = ("preview", "thumbnail", "details", "workflow", "adapter", "embedding", "report")
        assert {call(route, **asked).status for route in reads} == {404}
        assert {call(route, "POST", **asked).status for route in ("free", "delete", "press")} == {404}
        assert call("differences", run=["face", name]).status == 404
        assert call("run", run=name).json()["run"] is None
    assert call("run", name="../graft/face").json()["run"] is None
    for file in ("*", "../settings.json", f"../../../outside/previews/{preview}", str(path / "previews" / preview)):
        assert {call(route, run="face", file=file).status for route in ("preview", "thumbnail")} == {404}
    assert call("adapter", run="face", step="../resume/000010").status == 404
    assert files_under(base / "output") == before


def test_no_link_is_followed(base, call):
    outside = base / "output/outside"
    shutil.move(stored_runs.write(base, "outside"), outside)
    (outside / "workflow.json").write_text('{"secret": 1}', "utf-8")
    Image.new("RGB", (8, 8)).save(outside / "secret.png")
    before = files_under(outside)

    def link(run, *parts):
        path = stored_runs.write(base, run)
        for part in parts:
            shutil.rmtree(path / part) if (path / part).is_dir() else (path / part).unlink(missing_ok=True)
            (path / part).symlink_to(outside / part)
        return path

    files.link(base / "output/graft/whole", outside)
    link("settings", "settings.json")
    link("metrics", "metrics.jsonl")
    link("folders", "previews", "checkpoints", "resume", "workflow.json")
    linked = link("files", "previews/000010_0_ad53725e.png", "resume/000010.safetensors")
    (linked / ".lock").symlink_to(outside / "secret.png")
    (linked / "checkpoints/files_000030.safetensors").symlink_to(outside / "checkpoints/outside_000010.safetensors")

    assert {run["run"] for run in call("runs").json()} == {"folders", "files"}
    for run in ("whole", "settings", "metrics"):
        assert call("run", name=run).json()["run"] is None and call("delete", "POST", run=run).status == 404
    assert call("workflow", run="folders").json() is None
    for run, step in (("folders", 10), ("files", 30)):
        assert call("adapter", run=run, step=step).status == 404
        assert call("preview", run=run, file="000010_0_ad53725e.png").status == 404
        assert report_data(call("report", run=run, download="").body)["pictures"]["000010_0_ad53725e.png"] == ""
        assert call("free", "POST", run=run).status == 200
        assert call("delete", "POST", run=run).status == 204
    assert files_under(outside) == before
