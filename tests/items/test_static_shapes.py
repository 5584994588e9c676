"""Items of one shape, for a compiled step."""

import itertools

import numpy as np
import pytest

import making
import needs
import tokenlane

torch = needs.module("torch")
needs.module("tokenlane.torch")

FORMATS = ["transformers", "shifted", "megatron"]


@pytest.fixture(scope="module")
def web(tmp_path_factory):
    lengths = np.random.default_rng(0).lognormal(np.log(25), 1, 4000).astype(int) + 1
    rows = [np.arange(it) % 90 + 1 for it in lengths]
    return making.write(tmp_path_factory.mktemp("web") / "a.parquet", rows)


def compilations(items):
    graphs = []

    @torch.compile(backend=lambda graph, _: graphs.append(graph) or graph, dynamic=False)
    def step(item):
        return sum(it.sum() if torch.is_tensor(it) else it for it in item.values())

    torch.compiler.reset()
    for item in items:
        step(item)
    return len(graphs)


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("more", [{}, {"max_documents": 8}, {"micro_batch_size": 2}])
def test_a_step_is_compiled_once(web, format, more):
    fixed = tokenlane.torch.Dataset(web, 256, 4, format=format, static_shapes=True, **more)
    assert compilations(itertools.islice(fixed.stream(), 200)) == 1


@pytest.mark.parametrize("format", FORMATS)
def test_without_it_a_step_is_compiled_again_and_again(web, format):
    assert (
        compilations(itertools.islice(tokenlane.torch.Dataset(web, 256, 4, format=format), 8)) > 3
    )


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("more", [{"eod": 3}, {"packing": "best_fit", "piece_multiple": 4}])
def test_only_empty_pieces_are_added(web, format, more):
    settings = {"format": format, "repeat": False, "include": ["cu_seqlens_unpadded"], **more}
    fixed, free = (
        tokenlane.torch.Dataset(web, 256, 16, static_shapes=it, **settings) for it in (True, False)
    )
    for ours, theirs in zip(fixed, free, strict=True):
        for key, it in theirs.items():
            if key.startswith("cu_"):
                count = it.shape[-1]
                assert torch.equal(ours[key][..., :count], it)
                assert (ours[key][..., count:] == it[..., -1:]).all()
            elif torch.is_tensor(it):
                assert torch.equal(ours[key], it)
            else:
                assert ours[key] == (256 if key.startswith("max_") else it)


def test_with_a_cap_the_length_follows_from_it(web):
    data = tokenlane.torch.Dataset(
        web, 256, 4, format="shifted", static_shapes=True, max_documents=5
    )
    assert {len(it["cu_seqlens"]) for it in data} == {4 * 6 + 1}


@pytest.mark.parametrize("packing", ["concat", "best_fit"])
@pytest.mark.parametrize("fim", [None, tokenlane.FillInTheMiddle(prefix=91, middle=92, suffix=93)])
def test_without_a_cap_it_follows_from_the_documents(web, packing, fim):
    source = tokenlane.Source(web, fim=fim)
    data = tokenlane.torch.Dataset(
        source, 256, 4, packing=packing, format="shifted", static_shapes=True
    )
    (length,) = {len(it["cu_seqlens"]) for it in data}
    assert 100 < length < 140  # A row has six documents or so.


def test_without_a_cap_a_crowded_item_gets_more_room_and_loses_no_piece(tmp_path):
    making.write(tmp_path / "a.parquet", [[1] * 4096] * 200 + [[2]] * 1024)
    data = tokenlane.torch.Dataset(
        tmp_path, 1024, 1, format="shifted", static_shapes=True, shuffle=False, repeat=False
    )
    *usual, crowded = (it["cu_seqlens"] for it in data)
    assert len({len(it) for it in usual}) == 1
    assert crowded.tolist() == list(range(1025))


def test_micro_batches_of_two_sizes_are_refused(web):
    with pytest.raises(tokenlane.ConfigError, match="does not divide a rank's 5 rows"):
        tokenlane.torch.Dataset(web, 256, 5, micro_batch_size=2, static_shapes=True)


def test_an_exclusion_adds_no_key(web):
    data = tokenlane.torch.Dataset(web, 256, 4, static_shapes=True)
    data.exclude(data.documents(1))
    assert compilations(itertools.islice(data, 3)) == 1
