"""A real server that is killed, cancelled and used again."""

from random import Random

import graphs
import kit
import psutil
import pytest
from harness import Server, node
from PIL import Image
from safetensors.torch import load_file


@pytest.mark.parametrize("kills", [1, pytest.param(20, marks=pytest.mark.slow)])
def test_a_server_killed_again_and_again_ends_with_the_uninterrupted_file(kills, tmp_path):
    rng, torn = Random(0), 0

    def graph(name):
        return graphs.with_mixed_folder(graphs.training(name, steps=25 * kills + 30, save_every=3), tmp_path)

    for kill in range(kills):
        with Server(tmp_path, "--cpu") as server:
            server.queue(graph("killed"))
            if kill % 5 == 4:  # as it starts
                graphs.until(lambda: rng.random() < 0.03)
            else:
                target = graphs.until(lambda: graphs.steps_done(server, "killed")) + rng.randrange(8)
                graphs.until(lambda: graphs.steps_done(server, "killed") >= target, pause=rng.uniform(0.01, 0.05))  # noqa: B023
            if kill % 5 in (0, 2):
                graphs.until(lambda: list(tmp_path.glob("output/graft/killed/*/.*.partial")), pause=0)
        torn += any(tmp_path.glob("output/graft/killed/*/.*.partial"))
    with Server(tmp_path, "--cpu") as server:
        results = [server.run(graph(name))["train"]["text"][0] for name in ("killed", "calm")]
        assert "Continuing killed from step" in server.log.read_text("utf-8")
    assert results == ["loras/killed.safetensors", "loras/calm.safetensors"]
    assert kit.same_tensors(*(load_file(tmp_path / "output" / result) for result in results))
    assert torn >= kills // 10
    assert not list(tmp_path.glob("output/graft/**/*.partial"))


@pytest.mark.slow
def test_generation_and_memory_are_the_same_after_success_error_and_cancel(tmp_path):
    with Server(tmp_path) as server:

        def picture(number):  # a new graph each time, on the same loaded model
            graph = graphs.generation()
            graph["prompt"]["inputs"]["text"] += " " * number

            return Image.open(server.images(server.run(graph)["before"])[0]).tobytes()

        before = picture(0)
        server.run(graphs.with_previews(graphs.training("success", steps=3), "a star", steps=2))
        assert picture(1) == before

        failing = graphs.training("error", steps=3, data=["latents", 0]) | graphs.generation()
        failing["other"] = node("EmptySD3LatentImage", width=64, height=64, batch_size=1)
        failing["latents"] = node(
            "GraftDatasetFromLatents", latents=["other", 0], conditioning=["prompt", 0], role="train"
        )
        with pytest.raises(RuntimeError, match="16 channels"):
            server.run(failing)
        assert picture(2) == before

        job = server.queue(graphs.training("cancel", steps=10**6))
        graphs.until(lambda: graphs.steps_done(server, "cancel") > 2)
        server.post("/interrupt")
        with pytest.raises(RuntimeError, match="interrupted"):
            server.wait(job)
        assert picture(3) == before

        sizes = []
        for number in range(13):
            server.run(graphs.training(f"run {number}", steps=2))
            sizes.append(psutil.Process(server.process.pid).memory_info().rss)
        assert sizes[-1] - sizes[2] < 25e6  # the practice model's weights are 25 MB
