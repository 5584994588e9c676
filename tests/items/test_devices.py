"""Sending items to a device. The tests that need a GPU are the only ones that CI may skip."""

import io
import itertools

import pytest

import making
import needs
import tokenlane

torch = needs.module("torch")
needs.module("tokenlane.torch")

from torch.utils._python_dispatch import TorchDispatchMode  # noqa: E402

from tokenlane.torch._items import Placement  # noqa: E402

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
FORMATS = ["plain", "transformers", "shifted", "megatron"]


def dataset(small, format="shifted", **more):
    include = ["lengths", "sequence_ids", *["attention_mask"] * (format != "transformers")]
    return tokenlane.torch.Dataset(small.folder, 7, 3, format=format, include=include, **more)


def first(items, count=20):
    return list(itertools.islice(items.stream(), count))


class Transfers(TorchDispatchMode):
    count = 0

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        self.count += operation is torch.ops.aten._to_copy.default
        return operation(*args, **kwargs or {})


@pytest.mark.parametrize("format", FORMATS)
def test_an_item_goes_as_one_copy_and_its_numbers_stay(small, format):
    (expected,) = first(dataset(small, format), 1)
    with Transfers() as transfers, torch.device("meta"):
        (item,) = first(dataset(small, format, device="meta"), 1)
    assert (transfers.count, list(item), vars(item)) == (1, list(expected), vars(expected))
    for ours, it in zip(item.values(), expected.values(), strict=True):
        if torch.is_tensor(it):
            assert (ours.device.type, ours.dtype, ours.shape) == ("meta", it.dtype, it.shape)
        else:
            assert ours == it


@pytest.mark.parametrize("format", FORMATS)
def test_what_arrives_is_what_was_sent_in_tensors_of_their_own(small, format):
    for item in first(dataset(small, format), 5):
        sent = Placement(torch.device("cpu"), pin_memory=False)(item)
        torch.testing.assert_close(sent, item, rtol=0, atol=0)
        torch.save(sent, io.BytesIO())


@pytest.mark.skipif(torch.cuda.is_available(), reason="this machine has a GPU")
def test_a_batch_that_fails_to_reach_its_device_is_not_counted(small):
    data = dataset(small, device="cuda")
    with pytest.raises((AssertionError, RuntimeError)):
        next(iter(data))
    assert data.step == 0
    torch.testing.assert_close(first(dataset(small, pin_memory=True)), first(dataset(small)))


@pytest.fixture
def no_waiting():
    torch.zeros(1, device="cuda")
    torch.cuda.set_sync_debug_mode("error")
    yield lambda: torch.cuda.set_sync_debug_mode("default")
    torch.cuda.set_sync_debug_mode("default")


@needs_gpu
@pytest.mark.parametrize("format", FORMATS)
def test_the_host_never_waits_and_no_buffer_is_used_again_too_soon(small, format, no_waiting):
    torch.cuda._sleep(10**9)  # The copies queue up behind it.
    items = first(dataset(small, format, device="cuda"), 200)
    no_waiting()
    assert all(it["lengths"].is_cuda for it in items)
    expected = first(dataset(small, format), 200)
    torch.testing.assert_close(items, expected, rtol=0, atol=0, check_device=False)


@needs_gpu
def test_pinned_items_stay_on_the_host(small):
    assert all(it["labels"].is_pinned() for it in first(dataset(small, pin_memory=True)))


@needs_gpu
def test_targets_per_rank_does_not_wait_under_nccl(tmp_path):
    printed = making.python(f"""
        import torch, tokenlane.torch
        torch.distributed.init_process_group("nccl", "file://{tmp_path}/meet", rank=0, world_size=1)
        labels = torch.tensor([1, -100], device="cuda")
        tokenlane.torch.targets_per_rank(1)
        torch.cuda.set_sync_debug_mode("error")
        counts = [tokenlane.torch.targets_per_rank(it) for it in (7, labels)]
        torch.cuda.set_sync_debug_mode("default")
        print([it.item() for it in counts])
    """)
    assert "[7.0, 1.0]" in printed
