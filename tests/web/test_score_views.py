"""Scores on the node, the panel, the tab and the report, in a real browser."""

import editor
import graphs
import pytest
import small_models
from harness import Server, node
from playwright.sync_api import expect

pytestmark = pytest.mark.slow
expect.set_options(timeout=120_000)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    base = tmp_path_factory.mktemp("scores")
    small_models.install(base, "vision_kit")
    with Server(base) as running:
        yield running


def scoring_graph(**training):
    judges = {"clip_vision": ["vision", 0], "dataset": ["practice", 3]}
    graph = graphs.training("scored", **{"steps": 4, "save_every": 2} | training)
    graph = graphs.with_previews(graph, "a toadstool on sky\na toadstool on navy", **judges)
    graph |= graphs.generation(model="load")
    del graph["before"]
    return graph | {
        "vision": node("SmallDinov2"),
        "load": node(
            "GraftLoadCheckpoint", model=["practice", 0], run=["train", 4], checkpoint="model alone, all", strength=1
        ),
        "score": node("GraftScoreCheckpoints", images=["decode_before", 0], labels=["load", 2], **judges),
    }


def queued(chromium, server, vue, graph):
    page = editor.open_editor(chromium, server, vue, (1600, 1200))
    editor.show_side_by_side(page, graph, "GraftTrainLora", "GraftScoreCheckpoints", margin=480)
    page.get_by_test_id("queue-button").click()
    return page


def expect_pictures(parent, count):
    images = parent.locator(".graft-pair img")
    expect(images).to_have_count(count)
    graphs.until(lambda: images.evaluate_all("(all) => all.every((image) => image.naturalWidth === 64)"), seconds=20)


@pytest.mark.parametrize("vue", [False, True], ids=["canvas", "vue"])
def test_each_sample_stands_beside_a_training_picture_in_every_view(vue, chromium, server):
    page = queued(chromium, server, vue, scoring_graph())
    on_node = page.locator(".graft-panel", has_text="Winner: scored_step")
    expect_pictures(on_node, 8)
    on_node.get_by_text("Model alone").click()
    expect_pictures(on_node, 16)
    on_node.locator(".graft-pair img").first.click()
    expect(page.locator("dialog .graft-stage img")).to_have_count(2)
    page.keyboard.press("Escape")

    expect(page.locator(".graft-live")).to_contain_text("Previews: Step")
    page.get_by_role("button", name="Scores", exact=True).click()
    expect_pictures(page.locator("dialog"), 8 + 4)
    page.keyboard.press("Escape")

    page.get_by_role("button", name="Show in the tab").click()
    expect_pictures(page.locator(".graft-page"), 8 + 4)

    for on_request in (False, True):
        page.locator(".graft-page").get_by_role("button", name="Report").click()
        page.get_by_label("training pictures").set_checked(on_request)
        with page.expect_popup() as opened:
            page.get_by_role("dialog").get_by_role("button", name="Open").click()
        expect(opened.value.get_by_text("winner", exact=True)).to_have_count(2)
        expect_pictures(opened.value, (8 + 4) * on_request)
        opened.value.close()
    page.close()
