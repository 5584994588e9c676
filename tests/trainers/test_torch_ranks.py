"""Each data-parallel rank gets its share, however it is named."""

import os

import pytest
from trainer_kit import SETTINGS, VOCAB, dataset, joined, on_ranks, rows, torch

import making
import tokenlane

dist = torch.distributed


def by_each_kind_of_group(corpus):
    from torch.distributed.device_mesh import init_device_mesh

    dist.init_process_group("gloo")
    mesh = init_device_mesh("cpu", (2, 2), mesh_dim_names=("tp", "dp"))  # Peers are 2 apart.
    hsdp = init_device_mesh("cpu", (2, 2), mesh_dim_names=("dp_replicate", "dp_shard"))
    with pytest.raises(tokenlane.ConfigError, match="'tp', whose ranks need equal batches"):
        dataset(corpus, group=mesh)
    for name in ("dp_cp", "dp_shard_cp"):  # As Accelerate makes them, also with cp_size=1.
        whole = init_device_mesh("cpu", (2, 2), mesh_dim_names=("dp_shard", "cp"))
        named = init_device_mesh("cpu", (4,), mesh_dim_names=(name,))
        for with_peers in (whole._flatten(name), whole._flatten("loss"), named):
            with pytest.raises(tokenlane.ConfigError, match="cp', whose ranks need equal batches"):
                dataset(corpus, group=with_peers)
        assert dataset(corpus, group=whole["dp_shard"]).world_size == 2
        assert dataset(corpus, batch_size=1, group=hsdp._flatten(name)).world_size == 4
    with pytest.raises(tokenlane.ConfigError, match="'mesh_tp', which by its name"):
        dataset(corpus, group=mesh.get_group("tp"))
    for name in ("TENSOR_MODEL_PARALLEL", "MODEL_PARALLEL", "TENSOR_AND_DATA_PARALLEL"):
        with pytest.raises(tokenlane.ConfigError, match="need equal batches"):
            dataset(corpus, group=dist.new_group(group_desc=f"{name}_GROUP"))
    assert dataset(corpus, batch_size=1, group=dist.new_group(group_desc="DATA_PARALLEL_GROUP"))
    only_first = dist.new_group([0])
    if dist.get_rank():
        with pytest.raises(tokenlane.ConfigError, match="this process is one of"):
            dataset(corpus, group=only_first)
    whole = dataset(corpus, batch_size=1, group=hsdp)
    assert (whole.rank, whole.world_size) == (dist.get_rank(), 4)
    found = rows(dataset(corpus, group=mesh["dp"]))
    assert found == rows(dataset(corpus, group=mesh.get_group("dp")))
    return found


@pytest.mark.full
def test_tensor_parallel_peers_get_equal_batches(corpus, stream):
    found = on_ranks(4, by_each_kind_of_group, corpus)
    assert found[:2] == found[2:]
    assert joined(found[:2]) == [sorted(step) for step in stream[:8]]


def before_the_group(corpus, state):
    rank, size = int(os.environ.pop("RANK")), int(os.environ["WORLD_SIZE"])
    if rank == 0:  # As in the processes that Lightning starts.
        del os.environ["WORLD_SIZE"]
    data, loader = dataset(corpus), tokenlane.Loader(corpus, **SETTINGS, batch_size=3)
    loader.set_epoch(1)  # Whose first step depends on the ranks.
    batches = iter(loader)
    if rank == 0:
        data.load_state_dict(state)
    dist.init_process_group("gloo", rank=rank, world_size=size)
    if rank != 0:
        data.load_state_dict(state)
    first = making.rows_of(next(batches))
    return [*rows(torch.utils.data.DataLoader(data, batch_size=None, num_workers=rank)), first]


@pytest.mark.full
def test_a_dataset_or_a_loader_made_before_the_process_group_takes_its_ranks(corpus, stream):
    found = on_ranks(2, before_the_group, corpus, dataset(corpus).state_dict(step=2))
    assert joined(found) == [sorted(step) for step in stream[2:9]]


def test_ranks_that_never_become_clear_are_an_error(corpus, monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "2")
    data = dataset(corpus)
    with pytest.raises(tokenlane.ConfigError, match="only one of the variables"):
        rows(data)


@pytest.mark.parametrize(
    ("settings", "message"),
    [({"group": "dp"}, "give the ProcessGroup"), ({"group": "dp", "rank": 0}, "either group")],
)
def test_a_wrong_group_is_refused(corpus, settings, message):
    with pytest.raises(tokenlane.ConfigError, match=message):
        dataset(corpus, **settings)


class TinyModel(torch.nn.Module):
    """Each token sees the earlier ones of its piece, so the loss depends on the packing."""

    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.embed, self.head = torch.nn.Embedding(VOCAB, 8), torch.nn.Linear(8, VOCAB)

    def forward(self, input_ids, position_ids):
        piece = (position_ids == 0).cumsum(1)
        sees = (piece[:, :, None] == piece[:, None, :]).tril()
        return self.head(sees.double() @ self.embed(input_ids))


@pytest.mark.parametrize("packing", ["concat", "best_fit"])
@torch.no_grad()
def test_a_single_pass_sums_to_the_same_loss_on_any_number_of_ranks(corpus, packing):
    model, sums = TinyModel().double(), []
    for world_size in (1, 2, 3):
        loss, targets, steps = 0.0, 0, set()
        for rank in range(world_size):
            settings = {"batch_size": 5, "format": "shifted", "packing": packing, "repeat": False}
            items = list(dataset(corpus, rank=rank, world_size=world_size, **settings))
            steps.add(len(items))
            for item in items:
                logits = model(item["input_ids"], item["position_ids"]).flatten(0, 1)
                labels = item["labels"].flatten()
                loss += torch.nn.functional.cross_entropy(logits, labels, reduction="sum").item()
                targets += int((labels != -100).sum())
        assert len(steps) == 1
        sums.append((loss, targets))
    assert sums[0][1] > 300
    assert sums[1:] == [pytest.approx(sums[0], rel=1e-12)] * 2


@pytest.mark.parametrize(
    ("backends", "device"), [("cpu:gloo,meta:nccl", "cpu"), ("meta:nccl", "meta")]
)
def test_targets_are_counted_on_a_device_that_the_group_has(monkeypatch, backends, device):
    """The meta device stands for a GPU."""
    reduced = []
    monkeypatch.setattr(dist, "is_initialized", lambda: True)
    monkeypatch.setattr(dist, "get_world_size", lambda _: 2)
    monkeypatch.setattr(dist, "get_backend_config", lambda _: backends)
    monkeypatch.setattr(dist, "all_reduce", lambda it, group: reduced.append(it.device.type))
    tokenlane.torch.targets_per_rank(7)
    assert reduced == [device]
