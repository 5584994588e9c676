"""A checkpoint holds the settings of its order, and a resume goes by those."""

import json

import pytest

from making import run_job, take, write_folder
from tokenlane import CheckpointError, Loader, Source
from tokenlane._state.sealed import seal

JOB = {"seq_len": 16, "batch_size": 4}
# Each setting with two values.
SETTINGS = {
    "order": (1, 2),
    "visits": (2, 4),
    "lanes": (2, 3),
    "block_tokens": (90, 200),
    "whole_epochs": (True, False),
    "epoch_of": (["a"], ["b"]),
}


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sources")
    for number, name in enumerate("ab"):
        write_folder(folder / name, sizes=(30, 11), seed=number, first=100 * number + 1)
    return {name: folder / name for name in "ab"}


@pytest.mark.parametrize("name", SETTINGS)
def test_one_that_is_not_given_is_the_checkpoints(sources, name):
    job = {"block_tokens": 200, **JOB, name: SETTINGS[name][0]}
    rows, end = run_job(sources, 1, 60, **job)
    assert (rows, end) != run_job(sources, 1, 60, block_tokens=200, **JOB)
    _, state = run_job(sources, 1, 5, **job)
    assert run_job(sources, 1, 55, state, **JOB) == (rows[20:], end)


@pytest.mark.parametrize("name", SETTINGS)
@pytest.mark.parametrize("saved", [0, 1])
def test_one_that_differs_is_refused_by_name(sources, name, saved):
    state = Loader(sources, **JOB, **{name: SETTINGS[name][saved]}).checkpoint()
    loader = Loader(sources, **JOB, **{name: SETTINGS[name][1 - saved]})
    with pytest.raises(
        CheckpointError, match=f"checkpoint has {name}=.* loader {name}=|{name} was"
    ):
        loader.resume(state, allow_changes=name in ("order", "whole_epochs"))


def edited(sources, change):
    body = json.loads(run_job(sources, 1, 5, **JOB)[1])
    del body["checksum"]
    change(body)
    return seal(body)


@pytest.mark.parametrize("order", [3, 0, "two"])
def test_an_unknown_order_asks_for_a_later_release(sources, order):
    state = edited(sources, lambda it: it["settings"].update(order=order))
    with pytest.raises(CheckpointError, match=f"in order {order!r}.*Install the release"):
        Loader(sources, **JOB).resume(state)


@pytest.mark.parametrize("value", [0, -1, 2**70, 1.5, "many", [2]], ids=str)
@pytest.mark.parametrize(
    "place",
    [
        "settings.visits",
        "settings.lanes",
        "settings.block_tokens",
        "sources.a.lanes",
        "sources.a.block_tokens",
        "sources.a.group_units",
    ],
)
def test_a_senseless_value_is_called_damage(sources, place, value):
    def change(body):
        *path, name = place.split(".")
        for key in path:
            body = body[key]
        body[name] = value

    loader = Loader(sources, **JOB)
    with pytest.raises(CheckpointError, match="damaged"):
        loader.resume(edited(sources, change))
    assert loader.step == 0


@pytest.mark.parametrize("name", ["lanes", "block_tokens", "group_units"])
def test_a_source_that_lacks_its_layout_is_called_damage(sources, name):
    with pytest.raises(CheckpointError, match="damaged"):
        Loader(sources, **JOB).resume(edited(sources, lambda it: it["sources"]["a"].pop(name)))


@pytest.mark.parametrize("order", [None, 1])
@pytest.mark.parametrize("lanes", [None, "auto"])
@pytest.mark.parametrize("saved", [{"order": 1, "lanes": 4}, {"lanes": 4}], ids=str)
def test_nothing_warns_from_what_a_resume_replaces(sources, order, lanes, saved):
    """Any warning is an error here. With order 1's usual lanes, the source would stop early."""
    source = Source(sources["a"], max_epochs=9)
    state = Loader(source, **JOB, **saved).checkpoint()
    given = {"order": order and saved.get("order"), "lanes": lanes, "rank": 1, "world_size": 4}
    loader = Loader(source, **JOB, **given)
    loader.resume(state)
    assert len(take(loader, 3)) == 12
