"""Lists on a real server, and sound, comparisons and two experts in a real browser."""

import re

import editor
import graphs
import pytest
import small_models
from harness import Server, node
from playwright.sync_api import expect

pytestmark = pytest.mark.slow
renderers = pytest.mark.parametrize("vue", [False, True], ids=["canvas", "vue"])
expect.set_options(timeout=120_000)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    base = tmp_path_factory.mktemp("players")
    small_models.install(base, "preview_kit")
    with Server(base) as running:
        yield running


def training(family, name, **previews):
    previews = {"prompts": "a cat", "width": 64, "height": 64, "steps": 2, "cfg": 1} | previews
    settings = {"algorithm": "LoRA", "rank": 4, "steps": 2, "batch_size": 1, "learning_rate": 0.02, "seed": 0}
    links = {"model": ["parts", 0], "data": ["data", 0], "previews": ["previews", 0], "performance": ["eager", 0]}
    return {
        "parts": node("PreviewParts", family=family, weights=0),
        "data": node("GraftDatasetFromLatents", latents=["parts", 4], conditioning=["parts", 5], role="train"),
        "previews": node("GraftPreviewSettings", clip=["parts", 1], vae=["parts", 2], **previews),
        "eager": node("GraftPerformanceSettings", compile="never"),
        "train": node("GraftTrainLora", name=name, save_every=0, **settings, **links),
    }


def comparing(**links):
    links |= {"model": ["parts", 0], "previews": ["previews", 0], "run": ["train", 4]}
    return {"compare": node("GraftCompareCheckpoints", checkpoints="all", strengths="1", **links)}


def list_of(*links):
    return node("CreateList", **{f"inputs.input{index}": link for index, link in enumerate(links)})


def last_previews(server, name):
    records = server.get(f"/graft/run?name={name}")["records"]
    return [record["previews"] for record in records if "previews" in record][-1]


def opened(chromium, server, vue, graph):
    page = editor.open_editor(chromium, server, vue)
    editor.show_side_by_side(page, graph, "GraftTrainLora", "GraftCompareCheckpoints", margin=180)
    page.get_by_test_id("queue-button").click()
    return page


def assert_a_click_plays(player):
    """The click is on the play button of the browser's own controls."""
    player.scroll_into_view_if_needed()
    graphs.until(lambda: player.evaluate("(player) => player.readyState"))
    above_bottom = 48 if player.evaluate("(player) => player.videoWidth") else 18
    player.click(position={"x": 24, "y": player.bounding_box()["height"] - above_bottom})
    graphs.until(lambda: player.evaluate("(player) => player.currentTime > 0.2"), seconds=20)
    assert player.evaluate("(player) => !player.muted && player.webkitAudioDecodedByteCount > 0")


def test_lists_from_other_nodes_give_one_run_with_a_preview_for_each(server):
    lists = {"positive_conditioning": ["positives", 0], "latent": ["latents", 0]}
    graph = training("wan21", "lists", prompts="", **lists) | {
        "dog": node("CLIPTextEncode", clip=["parts", 1], text="a dog"),
        "positives": list_of(["parts", 5], ["dog", 0]),
        "still": node("EmptyLatentImage", width=48, height=32, batch_size=1),
        "latents": list_of(["parts", 4], ["still", 0]),
    }
    shown = server.run(graph | comparing())
    assert shown["train"]["text"] == ["loras/lists.safetensors"]
    assert [one["file"].rpartition(".")[2] for one in last_previews(server, "lists")] == ["webp", "png"]
    assert [row["heading"] for row in shown["compare"]["comparison"][0]["rows"]] == ["Preview 1"]


def test_each_control_socket_takes_a_list(server):
    controls = {"controls.control_1": ["both", 0], "controls.control_2": ["red", 0]}
    graph = training("flux2", "controls", **controls) | {
        "red": node("EmptyImage", width=32, height=32, batch_size=1, color=0xFF0000),
        "blue": node("EmptyImage", width=48, height=32, batch_size=1, color=0x0000FF),
        "both": list_of(["red", 0], ["blue", 0]),
    }
    server.run(graph)
    folder = server.base / "output/graft/controls/previews"
    assert len({(folder / one["file"]).read_bytes() for one in last_previews(server, "controls")}) == 2


@renderers
@pytest.mark.parametrize(
    ("family", "tag", "previews"),
    [("ltxav", "video", {"audio_vae": ["parts", 3], "frames": 25}), ("stable_audio", "audio", {"seconds": 2})],
    ids=["clip", "sound"],
)
def test_sound_plays_in_the_panel_the_comparison_the_tab_and_the_report(family, tag, previews, vue, server, chromium):
    name = f"{family}_{vue}"
    page = opened(chromium, server, vue, training(family, name, **previews) | comparing())
    in_panel = page.locator(f".graft-panel:has(.graft-progress) {tag}")
    compared = page.locator(f".graft-panel:not(:has(.graft-progress)) {tag}")
    expect(page.locator(".graft-progress")).to_contain_text("Finished")
    expect(in_panel).to_have_attribute("src", re.compile("file=000002"))
    expect(compared).to_have_count(2)
    assert_a_click_plays(in_panel.first)
    assert_a_click_plays(compared.last)
    editor.screenshot(page, f"players-{name}")
    page.get_by_text("Show in the tab").click()
    tab = page.locator(".graft-tab")
    tab.get_by_role("slider").press("Home")
    expect(tab.locator(tag)).to_have_attribute("src", re.compile("file=000000"))
    assert_a_click_plays(tab.locator(tag))
    if tag == "video":
        tab.get_by_label("Show at full size").click()
        assert_a_click_plays(page.locator("dialog video"))
        editor.screenshot(page, f"lightbox-{name}")
        page.keyboard.press("Escape")
        tab.get_by_label("All runs").click()
        expect(tab.get_by_title(name).locator("img")).to_have_js_property("naturalWidth", 128)
    page.close()

    report = chromium.new_page()
    report.goto((server.base / "output/graft" / name / "report.html").as_uri())
    expect(report.locator(tag)).to_have_count(1)
    assert_a_click_plays(report.locator(tag).last)
    editor.screenshot(report, f"report-{name}")
    report.close()


@renderers
def test_the_panel_follows_two_experts_and_finishes_each(vue, server, chromium):
    name = f"pair_{vue}"
    low = {"low_noise_model": ["low", 0]}
    graph = training("wan21", name, frames=5, steps=4) | comparing(**low)
    graph["low"] = node("PreviewParts", family="wan21", weights=1)
    graph["train"]["inputs"] |= low | {"steps": 10**6}
    page = opened(chromium, server, vue, graph)
    progress = page.locator(".graft-progress")
    shown = page.locator(".graft-name")

    for expert in ("high", "low"):
        expect(shown).to_have_text(f"{name}_{expert}_noise")
        expect(progress).to_contain_text("left")
        editor.screenshot(page, f"experts-{expert}-{vue}")
        page.get_by_text("Finish now").click()
    expect(page.locator(".graft-panel:not(:has(.graft-progress)) img").first).to_be_visible()
    page.get_by_label("Expert").select_option("high noise")
    expect(shown).to_have_text(f"{name}_high_noise")
    editor.screenshot(page, f"experts-done-{vue}")
    assert len(list(server.base.glob(f"output/loras/{name}_*_noise.safetensors"))) == 2
    page.close()
