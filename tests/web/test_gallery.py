"""The dataset gallery in a real browser, against the real routes."""

import io
import re
from pathlib import PurePath
from random import Random
from urllib.parse import urlencode, urljoin

import editor
import files
import graphs
import numpy as np
import pytest
import skimage.data
import sounds
import videos
from harness import Server, node
from PIL import ExifTags, Image
from playwright.sync_api import expect

from graft.practice.pictures import BACKGROUNDS, toadstool

MARKUP = "<img src=x onerror=window.hacked=1>"
expect.set_options(timeout=60_000)

_OPEN = """async (dataset) => {
    const scripts = await app.api.getExtensions();
    const { openGallery } = await import(scripts.find((path) => path.endsWith("/gallery/gallery.js")));
    openGallery(dataset);
}"""


class Gallery:
    """An open gallery, and its folder on the server's disk."""

    def __init__(self, page, folder, options):
        self.page, self.folder, self.options = page, folder, options
        self.root = page.get_by_role("dialog", name=folder.name)
        self.tiles = self.root.get_by_role("option")
        self.editor = self.root.get_by_role("textbox", name="Caption")
        self.item = self.root.get_by_role("region", name="Item", exact=True)

    def open(self):
        self.page.evaluate(_OPEN, {"folder": self.folder.name, "options": self.options})
        expect(self.root.get_by_text("Reading the dataset")).to_have_count(0)

    def tile(self, name):
        return self.root.get_by_role("option", name=f"{self.folder.name}/{name}", exact=True)

    def filter(self, name):
        return self.root.get_by_label("Filters").get_by_title(name, exact=True)

    def click(self, name):
        self.root.get_by_role("button", name=name, exact=True).click()

    def keys(self, *keys):
        for key in keys:
            self.page.keyboard.press(key)

    def type(self, text):
        self.page.keyboard.insert_text(text)

    def drag(self, handle, right, down):
        handle.hover()
        box = handle.bounding_box()
        self.page.mouse.down()
        self.page.mouse.move(box["x"] + box["width"] / 2 + right, box["y"] + box["height"] / 2 + down, steps=3)
        self.page.mouse.up()

    def wait_until_saved(self):
        expect(self.root.get_by_text("Saving…")).to_have_count(0)

    def captions(self):
        """What the files say."""
        self.wait_until_saved()
        return {path.stem: path.read_text("utf-8-sig").strip() for path in self.folder.glob("*.txt")}

    def entry(self, name):
        """What the server says of an item."""
        self.wait_until_saved()
        query = {"folder": self.folder.name, "options": "{}"}
        reply = self.page.request.get(urljoin(self.page.url, "/graft/dataset"), params=query)
        return next(entry for entry in reply.json()["items"] if entry["name"].endswith(f"/{name}"))


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("gallery")) as running:
        yield running


@pytest.fixture(scope="module")
def page(server, chromium):
    page = editor.open_editor(chromium, server, size=(1440, 900))
    errors = []
    page.on("pageerror", lambda error: errors.append(error.stack))
    yield page
    assert page.evaluate("window.hacked") is None and not [stack for stack in errors if "extensions" in stack]
    page.close()


@pytest.fixture
def folder(server, request):
    return server.base / "datasets" / request.node.name[:40]


@pytest.fixture
def show(page, folder):
    """Opens the gallery on some files."""

    def show(content, **options):
        folder.mkdir(exist_ok=True)
        gallery = Gallery(page, files.write(folder, content), {"resolution": 64, **options})
        gallery.open()
        return gallery

    yield show
    page.evaluate("document.querySelector(`dialog.graft-gallery`)?.close()")


def captioned(**captions):
    """A picture for each, and a caption file unless that is None."""
    pictures = {f"{name}.png": files.unlike_others(seed) for seed, name in enumerate(captions)}
    return pictures | {f"{name}.txt": text for name, text in captions.items() if text is not None}


def test_a_folder_is_captioned_pruned_and_put_back(show):
    written = {"a": "a cat, indoors", "b": MARKUP}
    gallery = show(captioned(**written, c=None, d=None), trigger="ohwx")
    expect(gallery.tile("b.png")).to_contain_text(MARKUP)
    expect(gallery.tile("a.png").locator("mark")).to_have_text("ohwx")
    expect(gallery.tile("a.png").locator("img")).not_to_have_js_property("naturalWidth", 0)

    gallery.filter("No caption").click()
    expect(gallery.tiles).to_have_count(2)
    gallery.keys("ArrowRight", "Enter")
    gallery.type("a Cat")
    gallery.keys("Shift+Enter")
    gallery.type("a catalogue")
    gallery.keys("Enter")
    gallery.type("a dog, indoors")
    gallery.keys("Tab")
    expect(gallery.filter("No caption")).to_have_text("No caption0")
    typed = written | {"c": "a Cat\na catalogue", "d": "a dog, indoors"}
    assert gallery.captions() == typed

    gallery.filter("All").click()
    gallery.keys("Control+h")
    gallery.type("cat")
    gallery.root.get_by_label("Replace with", exact=True).fill("$& fox")
    gallery.root.get_by_label("Whole word").check()
    expect(gallery.root).to_contain_text("2 captions will change")
    gallery.click("Replace all")
    assert gallery.captions() == typed | {"a": "a $& fox, indoors", "c": "a $& fox\na catalogue"}
    gallery.click("Undo")
    assert gallery.captions() == typed

    gallery.root.get_by_label("Tags").get_by_title("indoors").click()
    gallery.keys("Control+a")
    gallery.root.get_by_label("Tag", exact=True).fill("dim")
    gallery.click("Add tag")
    assert gallery.captions() == typed | {"a": "a cat, indoors, dim", "d": "a dog, indoors, dim"}

    gallery.tile("d.png").click()
    gallery.keys("Delete")
    expect(gallery.tiles).to_have_count(1)
    assert gallery.entry("d.png")["removed"] and (gallery.folder / "d.png").exists()

    gallery.keys(*["Control+z"] * 4)
    assert gallery.captions() == written and not gallery.entry("d.png").get("removed")


def test_no_key_reaches_the_graph(show, page):
    def nodes():
        page.evaluate("async () => { await new Promise(requestAnimationFrame); await new Promise(setTimeout); }")
        return page.evaluate("app.graph.nodes.map(({ id, mode }) => [id, mode])")

    before = nodes()
    page.evaluate("""() => {
        const node = app.graph.add(LiteGraph.createNode("EmptyLatentImage"));
        app.canvas.select(node);
        app.canvas.canvas.focus();
    }""")
    page.keyboard.press("Control+c")
    added = nodes()
    assert len(added) == len(before) + 1

    gallery = show(captioned(a="a cat"))
    keys = "Control+v", "Control+b", "Control+m", "Control+z", "Delete"
    gallery.keys(*keys)
    page.evaluate("document.activeElement.blur()")  # as when the focused button is hidden
    gallery.keys(*keys, "Escape")
    expect(gallery.root).to_have_count(0)
    assert nodes() == added

    page.keyboard.press("Control+z")
    page.wait_for_function("(count) => app.graph.nodes.length === count", arg=len(before))


@pytest.mark.slow
def test_a_caption_changed_outside_is_kept_and_so_is_what_was_typed(show, page):
    gallery = show(captioned(a="a cat", b="a dog"))
    gallery.tile("a.png").get_by_text("a cat").click()
    gallery.type(", mine")
    files.write(gallery.folder, {"a.txt": "theirs"})
    gallery.keys("Enter", "Escape")
    expect(gallery.root.get_by_role("alert")).to_contain_text("Not everything was changed.")
    expect(gallery.tile("a.png")).to_contain_text(re.compile(r"Not saved.*a cat, mineOn disk: theirs"))
    assert gallery.captions()["a"] == "theirs"

    page.reload()
    editor.wait_until_ready(page)
    gallery.open()
    gallery.click("Save mine")
    assert gallery.captions()["a"] == "a cat, mine"
    expect(gallery.filter("Not saved")).to_have_count(0)


@pytest.mark.slow
def test_typed_text_outlives_a_network_error_and_closing(show, page):
    gallery = show(captioned(a="a cat", b="a dog"))
    page.context.set_offline(True)
    gallery.keys("Enter")
    gallery.type(", offline")
    gallery.keys("Enter")
    expect(gallery.root.get_by_role("alert")).to_contain_text("The change was not saved.")
    page.context.set_offline(False)

    gallery.type(", unfinished")
    with page.expect_response(re.compile("/captions")):
        gallery.click("Close")
    gallery.open()
    assert gallery.captions() == {"a": "a cat", "b": "a dog, unfinished"}
    gallery.click("Save mine")
    assert gallery.captions()["a"] == "a cat, offline"


@pytest.mark.slow
def test_escape_and_an_input_methods_enter_save_nothing(show, page):
    gallery = show(captioned(a="a cat", b="a dog"))
    gallery.keys("Enter")
    gallery.type(", never mind")
    gallery.keys("Escape", "Enter")
    expect(gallery.editor).to_have_value("a cat")

    browser = page.context.new_cdp_session(page)
    browser.send("Input.imeSetComposition", {"text": "ねこ", "selectionStart": 2, "selectionEnd": 2})
    browser.send("Input.dispatchKeyEvent", {"type": "rawKeyDown", "key": "Enter", "windowsVirtualKeyCode": 13})
    gallery.type("猫")
    expect(gallery.editor).to_have_value("a cat猫")
    assert gallery.captions()["a"] == "a cat"
    gallery.keys("Enter")
    assert gallery.captions() == {"a": "a cat猫", "b": "a dog"}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("lines", "tagged"),
    [
        ("join", "old,  a cat ,hold\nsitting, old, new"),
        ("first", "old,  a cat ,hold, new\nsitting, old"),
        ("each", "old,  a cat ,hold, new\nsitting, old, new"),
    ],
    ids=["join", "first", "each"],
)
def test_tags_change_in_the_selection(show, lines, tagged):
    gallery = show(captioned(a="old,  a cat ,hold\nsitting, old", b="new, old", c=None, d="old"), caption_lines=lines)
    expect(gallery.root.get_by_label("Tags").get_by_title("old", exact=True)).to_have_text("old3")
    gallery.tile("a.png").click()
    gallery.tile("d.png").click(modifiers=["Shift"])
    gallery.tile("d.png").click(modifiers=["Control"])
    expect(gallery.root).to_contain_text("3 selected")

    gallery.root.get_by_label("Tag", exact=True).fill("new")
    gallery.click("Add tag")
    assert gallery.captions() == {"a": tagged, "b": "new, old", "c": "new", "d": "old"}
    gallery.click("Undo")
    gallery.root.get_by_label("Tag", exact=True).fill("old")
    gallery.click("Remove tag")
    assert gallery.captions() == {"a": "a cat ,hold\nsitting", "b": "new", "d": "old"}


@pytest.mark.slow
def test_findings_filter_and_any_step_is_undone(show):
    copies = {"copy.png": files.unlike_others(0), "small.png": files.unlike_others(9).resize((20, 20))}
    gallery = show(captioned(a="a cat", b="a dog") | copies | {"orphan.txt": "of no picture"})
    gallery.filter("Tiny").click()
    expect(gallery.tiles).to_have_text([re.compile("Tiny.*small.png")])
    gallery.filter("Duplicates").click()
    expect(gallery.root.get_by_role("heading", name="Group 1 · 2 items")).to_be_visible()
    gallery.tile("copy.png").click()
    gallery.click("Remove")
    expect(gallery.filter("Duplicates")).to_have_text("Duplicates0")

    gallery.click("Show all")
    gallery.root.get_by_label("Search", exact=True).fill("DOG")
    expect(gallery.tiles).to_have_count(1)
    gallery.keys("Escape", "Home", "h")
    expect(gallery.tile("b.png")).to_contain_text("Held out")

    gallery.click("History")
    steps = gallery.root.get_by_label("History").get_by_role("listitem")
    steps.filter(has_text="copy.png").get_by_role("button", name="Undo").click()
    expect(gallery.filter("Duplicates")).to_have_text("Duplicates2")
    assert gallery.entry("b.png")["role"] == "validation"
    steps.filter(has_text="copy.png").get_by_role("button", name="Redo").click()
    gallery.root.get_by_label("Search", exact=True).clear()
    gallery.filter("Removed").click()
    gallery.tile("copy.png").click()
    gallery.click("Restore")
    assert not gallery.entry("copy.png").get("removed")

    gallery.root.get_by_title("Unused files").click()
    expect(gallery.root.get_by_label("Report")).to_contain_text("orphan.txt")


@pytest.mark.slow
def test_a_crop_is_dragged_nudged_and_reset(show):
    companions = {"a-masklabel.png": Image.linear_gradient("L").resize((64, 64)), "a-condlabel.png": 3}
    gallery = show(captioned(a="a cat") | companions, trigger="ohwx")
    gallery.tile("a.png").dblclick()
    expect(gallery.item.get_by_label("Trains on")).to_contain_text(re.compile("ohwx.*a cat"))
    expect(gallery.item.get_by_alt_text("Control 1")).not_to_have_js_property("naturalWidth", 0)
    gallery.item.get_by_label("Show mask").uncheck()
    expect(gallery.item.locator("img").first).to_have_attribute("src", re.compile("part=whole"))

    crop = gallery.item.get_by_label("Crop", exact=True)
    side = crop.bounding_box()["width"]
    gallery.drag(crop.locator("[data-edges=se]"), -side / 2, -side / 4)
    gallery.drag(crop, side, side / 10)
    assert gallery.entry("a.png")["crop"] == pytest.approx([0.5, 0.1, 1, 0.85], abs=0.005)
    gallery.keys("ArrowLeft", "Shift+ArrowUp")
    assert gallery.entry("a.png")["crop"] == pytest.approx([0.49, 0.1, 0.99, 0.84], abs=0.005)
    gallery.click("Reset crop")
    assert not gallery.entry("a.png").get("crop")


@pytest.mark.slow
def test_an_open_item_stays_when_it_leaves_the_filter(show):
    gallery = show(captioned(a=None, b=None, c=None))
    gallery.filter("No caption").click()
    gallery.keys("Home", "Space", "Enter")
    gallery.type("a cat")
    gallery.item.get_by_label("Crop", exact=True).click()
    expect(gallery.item.get_by_label("Trains on")).to_contain_text("a cat")

    gallery.keys("PageDown", "Delete", "Enter")
    gallery.type("a dog")
    gallery.keys("Enter", "Escape")
    expect(gallery.root).to_contain_text("No items here.")
    assert gallery.captions() == {"a": "a cat", "c": "a dog"} and gallery.entry("b.png")["removed"]


@pytest.mark.slow
def test_an_extra_crop_from_elsewhere_shows_on_focus_and_is_removed(show, server, page):
    gallery = show(captioned(a="a cat"))
    crops = [{"box": [0, 0, 0.5, 0.5], "caption": MARKUP}, {"box": [0.5, 0.5, 1, 1], "caption": ""}]
    edits = {"label": MARKUP, "ids": [gallery.entry("a.png")["id"]], "marks": {"extra_crops": crops}}
    server.post(f"/graft/dataset/marks?folder={gallery.folder.name}&options={{}}", edits).raise_for_status()
    page.evaluate("dispatchEvent(new Event(`focus`))")
    expect(gallery.tile("a.png")).to_contain_text("+2 crops")
    gallery.click("History")
    expect(gallery.root.get_by_label("History")).to_contain_text(MARKUP)

    gallery.tile("a.png").dblclick()
    expect(gallery.item.get_by_label("Extra crops")).to_contain_text(MARKUP)
    gallery.click("Remove extra crop 1")
    assert gallery.entry("a.png")["extra_crops"] == crops[1:]


@pytest.mark.slow
def test_a_clip_and_a_sound_are_trimmed_and_played(show, folder):
    videos.write_video(folder / "clip.webm", 64, codec="libvpx-vp9")
    sounds.write_audio(folder / "tone.wav", sounds.tone(4))
    gallery = show({})
    start, end = (gallery.item.get_by_role("slider", name=name) for name in ("Start", "End"))

    gallery.tile("clip.webm").dblclick()
    gallery.drag(start, (end.bounding_box()["x"] - start.bounding_box()["x"]) / 4, 0)
    expect(gallery.item.locator("img").first).to_have_attribute("src", re.compile(r"time=1\.000"))
    end.press("Shift+ArrowLeft")
    assert gallery.entry("clip.webm")["trim"] == [1, 3]
    expect(gallery.item.get_by_title(re.compile(r"Trained on: 1\.00"))).to_be_visible()
    gallery.click("Play")
    gallery.page.wait_for_function("document.querySelector(`dialog video`).currentTime > 1.1")

    gallery.click("Next item")
    expect(gallery.item.get_by_label("Details")).to_contain_text("tone.wav")
    start.press("Shift+ArrowRight")
    assert gallery.entry("tone.wav")["trim"] == [1, 4]
    gallery.click("Reset trim")
    assert not gallery.entry("tone.wav").get("trim")


@pytest.mark.slow
def test_only_the_tiles_in_view_exist_and_are_fetched(show, page):
    gallery = show({f"{number:04}.png": files.png_bytes() for number in range(1000)})
    fetched = []
    page.on("request", lambda request: fetched.append(request.url))
    gallery.tiles.first.evaluate("""async (tile) => {
        const grid = tile.closest(".graft-grid");
        for (let top = 0; top < grid.scrollHeight; top += 1000) {
            grid.scrollTop = top;
            await new Promise(requestAnimationFrame);
        }
    }""")
    expect(gallery.tile("0999.png").locator("img")).not_to_have_js_property("naturalWidth", 0)
    assert gallery.tiles.count() < 40 and sum("part=tile" in url for url in fetched) < 500


@pytest.mark.slow
def test_files_are_added_to_an_empty_dataset(show, page):
    gallery = show({})
    expect(gallery.root).to_contain_text("Drop files here")
    with page.expect_file_chooser() as chooser:
        gallery.click("Add files")
    chooser.value.set_files({"name": "chosen.png", "mimeType": "image/png", "buffer": files.png_bytes()})
    expect(gallery.tile("chosen.png")).to_be_visible()

    nodes = page.evaluate("app.graph.nodes.length")
    dropped = page.evaluate_handle("""() => {
        const transfer = new DataTransfer();
        transfer.items.add(new File(["a cup"], "chosen.txt"));
        return transfer;
    }""")
    gallery.tile("chosen.png").dispatch_event("drop", {"dataTransfer": dropped})
    expect(gallery.tile("chosen.png")).to_contain_text("a cup")
    assert page.evaluate("app.graph.nodes.length") == nodes


@pytest.mark.slow
def test_a_change_shows_when_somebodys_prompt_ends(show, server):
    gallery = show(captioned(a="a cat"))
    files.write(gallery.folder, {"a.txt": "a lynx"})
    blank = node("EmptyImage", width=8, height=8, batch_size=1, color=0)
    server.run({"blank": blank, "preview": node("PreviewImage", images=["blank", 0])})
    expect(gallery.tile("a.png")).to_contain_text("a lynx")


@pytest.mark.slow
def test_a_folder_that_is_not_there_says_so(page, folder):
    gallery = Gallery(page, folder, {})
    gallery.open()
    expect(gallery.root.get_by_role("alert")).to_contain_text(re.compile(f"cannot be read.*{folder.name}"))
    files.write(folder, captioned(a="a cat"))
    gallery.click("Try again")
    expect(gallery.tiles).to_have_count(1)
    gallery.click("Close")


def camera_file(name, pixels, orientation):
    """A photograph for the file picker, stored as a camera that was held this way would."""
    turns = {1: 0, 3: 180, 6: 90, 8: 270}
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    kind = Image.registered_extensions()[name[name.rindex(".") :].lower()]
    content = io.BytesIO()
    Image.fromarray(pixels).rotate(turns[orientation], expand=True).save(content, kind, exif=exif)
    return {"name": name, "mimeType": Image.MIME[kind], "buffer": content.getvalue()}


def coarse(picture):
    return np.asarray(picture.convert("RGB").resize((6, 6)), float)


def training_and_sampling(folder, prompts):
    """Trains on the folder, and then draws each prompt with the adapter. The pictures are saved under its words."""
    graph = graphs.training("photographs", rank=16, steps=300, batch_size=4)
    graph["load"] = node("GraftLoadDataset", folder=folder, trigger="", repeats=1, resolution=64, role="train")
    graph["encode"]["inputs"]["dataset"] = ["load", 0]
    graph["empty"] = node("EmptyLatentImage", width=80, height=48, batch_size=4)
    sampling = {"seed": 1, "steps": 12, "cfg": 1, "sampler_name": "euler", "scheduler": "simple", "denoise": 1}
    for index, prompt in enumerate(prompts):
        text, sample, decode = (f"{stage}{index}" for stage in ("text", "sample", "decode"))
        links = {"model": ["train", 0], "positive": [text, 0], "negative": [text, 0], "latent_image": ["empty", 0]}
        graph[text] = node("CLIPTextEncode", clip=["practice", 1], text=prompt)
        graph[sample] = node("KSampler", **links, **sampling)
        graph[decode] = node("VAEDecode", samples=[sample, 0], vae=["practice", 2])
        graph[f"save{index}"] = node("SaveImage", images=[decode, 0], filename_prefix=prompt)
    return graph


@pytest.mark.slow
def test_photographs_become_an_adapter_and_an_edit_is_what_the_next_run_learns(server, chromium):
    """Nothing here touches the server's disk."""
    photographs = {
        "1_coffee.JPG": (skimage.data.coffee(), 6),
        "2_rocket.webp": (skimage.data.rocket(), 8),
        "3_astronaut.png": (skimage.data.astronaut(), 3),
        "4_camera.tiff": (skimage.data.camera(), 1),
        "5_coffee_again.jpeg": (skimage.data.coffee(), 1),
    }
    prompts = "a zebra", "a piano"  # words that the practice model does not know
    page = editor.open_editor(chromium, server, size=(1440, 900))
    gallery = Gallery(page, PurePath("photographs"), {})

    def fetch_picture(url):
        return Image.open(io.BytesIO(page.request.get(urljoin(server.url, url)).body()))

    def caption(*texts):
        gallery.keys("Home", "Enter")
        for text in texts:
            gallery.editor.fill(text)
            gallery.keys("Enter")
        gallery.wait_until_saved()

    def run():
        """The photograph that the pictures of each prompt are most like."""
        gallery.click("Close")
        with page.expect_response(re.compile("/prompt$")) as queued:
            page.get_by_test_id("queue-button").click()
        outputs = server.wait(queued.value.json()["prompt_id"])
        nearest = {}
        for images in filter(None, (output.get("images") for output in outputs.values())):
            drawn = np.mean([coarse(fetch_picture(f"/view?{urlencode(image)}")) for image in images], axis=0)
            prompt = images[0]["filename"].partition("_")[0]
            nearest[prompt] = min(list(upright)[:4], key=lambda name: np.abs(upright[name] - drawn).mean())
        return nearest

    upright = {name: coarse(Image.fromarray(pixels)) for name, (pixels, _) in photographs.items()}
    page.get_by_label("Graft's training runs").click()
    page.get_by_role("tab", name="Datasets").click()
    with page.expect_file_chooser() as chooser:
        page.get_by_role("button", name="Add files").click()
    chooser.value.set_files([camera_file(name, *photograph) for name, photograph in photographs.items()])
    page.get_by_role("textbox", name="Name", exact=True).fill("photographs")
    page.get_by_role("button", name="Create", exact=True).click()
    row = page.locator(".graft-tab").get_by_title("photographs", exact=True)
    expect(row).to_contain_text("5 pictures")
    row.click()
    for name in photographs:
        tile = gallery.tile(name).locator("img")
        expect(tile).not_to_have_js_property("naturalWidth", 0)
        assert np.abs(coarse(fetch_picture(tile.get_attribute("src"))) - upright[name]).mean() < 8

    gallery.filter("Duplicates").click()
    gallery.tile("5_coffee_again.jpeg").click()
    gallery.keys("Delete")
    gallery.filter("All").click()
    caption(*prompts, "a woman", "a man")
    editor.screenshot(page, "gallery")
    page.evaluate("(graph) => app.loadApiJson(graph, `photographs`)", training_and_sampling("photographs", prompts))
    assert run() == {"a zebra": "1_coffee.JPG", "a piano": "2_rocket.webp"}

    row.click()
    expect(gallery.tiles).to_have_count(4)
    caption(*reversed(prompts))
    assert run() == {"a piano": "1_coffee.JPG", "a zebra": "2_rocket.webp"}
    page.close()


@pytest.mark.slow
def test_a_run_points_to_a_wrong_caption_until_that_is_mended(show, server, folder):
    rng = Random(0)
    content = {}
    for number, background in enumerate(list(BACKGROUNDS) * 3):
        content[f"{number:02}.png"] = toadstool(rng, background)
        content[f"{number:02}.txt"] = f"a toadstool on {background}"
    gallery = show(content | {"00.txt": "a toadstool on white"})

    graph = graphs.training("mistaken", steps=40, batch_size=6)
    graph["load"] = node("GraftLoadDataset", folder=folder.name, trigger="", repeats=1, resolution=64, role="train")
    graph["encode"]["inputs"]["dataset"] = ["load", 0]
    server.run(graph)

    gallery.filter("Least typical").click()
    expect(gallery.tiles).to_have_count(3)
    gallery.filter("Unusual loss").click()
    gallery.tile("00.png").click()
    gallery.keys("Space")
    expect(gallery.item.get_by_role("region", name="Findings")).to_contain_text("in the run mistaken")
    chart = gallery.item.get_by_role("region", name="Loss")
    expect(chart.locator("canvas")).to_be_visible()

    gallery.editor.fill("a toadstool on black")
    gallery.keys("Enter")
    gallery.click("Back")
    gallery.filter("All").click()
    expect(gallery.tile("00.png")).not_to_contain_text("Unusual loss")
