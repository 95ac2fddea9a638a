"""A search's trials on the panel, in the tab and in the report, in a real browser."""

import editor
import graphs
import pytest
from harness import Server, node
from playwright.sync_api import expect

pytestmark = pytest.mark.slow
expect.set_options(timeout=240_000)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("search")) as running:
        yield running


def opened(chromium, server, **lists):
    graph = graphs.training("searched", steps=150, save_every=50, batch_size=1, search=["search", 0])
    graph["train"]["inputs"]["adapter"] = ["adapter", 0]
    graph |= {"search": node("GraftSearchSettings", **lists), "adapter": node("GraftAdapterSettings")}
    page = editor.open_editor(chromium, server, False, (1600, 1200))
    editor.show_side_by_side(page, graph, "GraftSearchSettings", "GraftTrainLora", margin=480)
    return page


def test_the_trials_are_shown_as_they_run_and_afterwards(chromium, server):
    page = opened(chromium, server, ranks="2, 16", budget=0.6)
    page.get_by_test_id("queue-button").click()
    trials = page.locator(".graft-live .graft-trials")
    expect(trials.locator("tr.running")).to_have_count(1)
    expect(trials.locator("tr.dropped").first).to_contain_text("%")
    editor.screenshot(page, "search-running")
    expect(page.locator(".graft-live")).to_contain_text("Newest file")
    expect(trials.locator("table")).to_be_hidden()
    trials.locator("summary").click()
    expect(trials.locator("tr.winner")).to_be_visible()
    expect(trials.locator("tr.running, tr.waiting")).to_have_count(0)
    editor.screenshot(page, "search-finished")
    rows = trials.locator("tbody tr").all_text_contents()
    assert any("rank 2" in row for row in rows)
    assert any("rank 16" in row for row in rows)

    page.get_by_text("Show in the tab").click()
    in_tab = page.locator(".graft-whole-run .graft-trials")
    expect(in_tab.locator("tbody tr")).to_have_text(rows)
    in_tab.scroll_into_view_if_needed()
    editor.screenshot(page, "search-tab")

    report = chromium.new_page()
    report.goto((server.base / "output/graft/searched/report.html").as_uri())
    expect(report.locator(".graft-trials tbody tr")).to_have_text(rows)
    editor.screenshot(report, "search-report")


@pytest.mark.parametrize(("algorithms", "is_hidden"), [("", True), ("LoRA, LoKr", False)])
def test_a_setting_of_a_listed_algorithm_stays_in_view(algorithms, is_hidden, chromium, server):
    page = opened(chromium, server, algorithms=algorithms)
    hidden = """(name) => app.graph.nodes.find((node) => node.type === "GraftAdapterSettings")
        .widgets.find((widget) => widget.name === name).hidden ?? false"""
    page.wait_for_timeout(2000)
    assert page.evaluate(hidden, "factor") == is_hidden
