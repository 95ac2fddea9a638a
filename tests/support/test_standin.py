"""The stand-in device is as strict as the memory tests need it to be."""

import pytest
import standin
import torch

pytestmark = pytest.mark.skipif(not standin.POSSIBLE, reason="needs PyTorch 2.10 or later, and no other accelerator")
DEVICE = "standin:0"


def test_it_computes_counts_and_runs_out_of_memory():
    with standin.plugged_in(capacity=8192) as gpu:
        x = torch.arange(1024.0).to(DEVICE)
        assert (gpu.held, gpu.copied_in) == (4096, 4096)
        assert torch.equal((x * 2).cpu(), torch.arange(1024.0) * 2)
        assert (gpu.held, gpu.peak, gpu.copied_out) == (4096, 8192, 4096)
        with pytest.raises(torch.OutOfMemoryError):
            torch.cat([x, x])


def test_it_refuses_to_mix_devices():
    with standin.plugged_in(), pytest.raises(RuntimeError, match="same device"):
        torch.ones(2, 2, device=DEVICE) @ torch.ones(2, 2)


def test_a_copy_is_unreadable_and_its_ends_untouchable_until_it_is_waited_for():
    with standin.plugged_in():
        main, side = torch.standin.current_stream(), torch.standin.Stream()
        target, source = torch.zeros(4, device=DEVICE), torch.ones(4).pin_memory()

        def send():
            with torch.standin.stream(side):
                target.copy_(source, non_blocking=True)

        with pytest.raises(RuntimeError, match="waited for"):
            send()
        side.wait_stream(main)
        send()
        with pytest.raises(RuntimeError, match="waited for"):
            target.sum()
        source += 1
        with pytest.raises(RuntimeError, match="Pinned memory was overwritten"):
            send()
        main.wait_stream(side)
        assert target.sum().item() > 0
