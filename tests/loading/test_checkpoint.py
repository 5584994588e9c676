"""A checkpoint's bytes, and merging them."""

import json

import pytest

from making import python, take
from tokenlane import CheckpointError, Loader, merge
from tokenlane._state.sealed import seal


def state_at(small, steps, **settings):
    loader = Loader(small.folder, 8, 2, **settings)
    loader.seek(steps)
    return loader.checkpoint()


def test_every_flipped_bit_and_every_cut_is_refused(small):
    loader, state = Loader(small.folder, 8, 2), state_at(small, 5)
    flipped = [
        state[:at] + bytes([state[at] ^ 1 << bit]) + state[at + 1 :]
        for at in range(len(state))
        for bit in range(8)
    ]
    for damaged in flipped + [state[:size] for size in range(len(state))]:
        with pytest.raises(CheckpointError):
            loader.resume(damaged)
    assert loader.step == 0


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_checkpoint_saved_again_by_an_editor_resumes(small, encoding):
    state = state_at(small, 5)
    text = json.dumps(json.loads(state), indent=2, sort_keys=True).replace("\n", "\r\n") + "\r\n"
    assert merge([text.encode(encoding), text]) == state


def test_a_state_dict_saved_as_json_resumes_and_a_path_is_not_called_damaged(small):
    loader = Loader(small.folder, 8, 2)
    loader.resume(json.dumps({"checkpoint": state_at(small, 5).decode()}))
    assert loader.step == 5
    for mistake in ("run.checkpoint", str(state_at(small, 5))):
        with pytest.raises(CheckpointError, match="read the file"):
            loader.resume(mistake)


def test_another_format_version_is_named(small):
    with pytest.raises(CheckpointError, match="format version 3"):
        merge([state_at(small, 5).replace(b'"version":2', b'"version":3')])


@pytest.mark.parametrize("junk", [None, 7, {}, b"[]", b"[" * 100_000, b"\xff\xfe\x00"])
def test_what_is_no_checkpoint_is_refused(small, junk):
    loader = Loader(small.folder, 8, 2)
    with pytest.raises(CheckpointError):
        loader.resume(junk)
    with pytest.raises(CheckpointError):
        loader.load_state_dict(junk)


@pytest.mark.parametrize(
    "change",
    [
        lambda it: it["phases"][0].update(sequences=3),
        lambda it: it["phases"][0].update(step_size=0),
        lambda it: it["phases"][0].update(weights={"other": "1"}),
        lambda it: it["phases"][0].update(weights={"default": "1e999999999"}),
        lambda it: it["phases"][0].update(weights={}),
        lambda it: it["settings"].update(lanes=-1),
        lambda it: it.update(weights=[]),
        lambda it: it.pop("sources"),
    ],
)
def test_nonsense_with_a_right_checksum_is_refused(small, change):
    body = json.loads(state_at(small, 5))
    del body["checksum"]
    change(body)
    with pytest.raises(CheckpointError, match="damaged"):
        Loader(small.folder, 8, 2).resume(seal(body))


@pytest.mark.parametrize("value", [1.0, "yes", None, [1.5], {"a": 1.5}])
def test_a_setting_of_another_type_is_merged_or_refused(small, value):
    body = json.loads(state_at(small, 5))
    del body["checksum"]
    body["settings"]["shuffle"] = value
    try:
        merged = merge([seal(body)])
    except CheckpointError as error:
        assert "damaged" in str(error)
    else:
        assert json.loads(merged)["settings"] == body["settings"]


def test_an_excluded_row_group_that_does_not_exist_is_refused(small):
    loader = Loader(small.folder, 8, 2)
    loader.exclude(row_groups=[(loader.documents(0)[0].file, 0)])
    body = json.loads(loader.checkpoint())
    del body["checksum"]
    body["exclusions"][0]["row_groups"][0][1] = 999
    with pytest.raises(CheckpointError, match=r"damaged.*excludes"):
        Loader(small.folder, 8, 2).resume(seal(body))
    body["exclusions"][0]["row_groups"][0] = [999, 0]
    with pytest.raises(CheckpointError, match=r"damaged.*an excluded file"):
        merge([seal(body)])


def test_a_checkpoint_past_the_end_of_a_single_pass_is_refused(small):
    body = json.loads(state_at(small, 5, repeat=False))
    del body["checksum"]
    body["phases"][0]["sequences"] = 10**6
    with pytest.raises(CheckpointError, match="past the end"):
        Loader(small.folder, 8, 2, repeat=False).resume(seal(body))


def test_merge_names_the_parts_that_differ_and_how(small):
    usual = state_at(small, 5)
    with pytest.raises(CheckpointError, match=r"part 2 against parts 0, 1, 3: step 6 against 5"):
        merge([usual, usual, state_at(small, 6), usual])
    with pytest.raises(CheckpointError, match=r"seed 1 against 0"):
        merge([usual, state_at(small, 5, seed=1)])
    with pytest.raises(CheckpointError, match=r"part 1: .*damaged"):
        merge([usual, usual[:-9]])
    for wrong in ([], usual):
        with pytest.raises(CheckpointError, match="each rank"):
            merge(wrong)


def test_merging_needs_neither_the_extension_nor_numpy(small, tmp_path):
    loader = Loader(small.folder, 8, 2)
    take(loader, 3)
    (tmp_path / "state").write_bytes(loader.checkpoint())
    code = """
        import sys
        sys.modules["tokenlane._core"] = sys.modules["numpy"] = None
        import tokenlane
        from tokenlane.cli import main
        print(tokenlane.merge([open(sys.argv[1], "rb").read()] * 2).decode())
        sys.exit(main(["checkpoint", "merge", sys.argv[1]]))
    """
    assert python(code, tmp_path / "state").encode().splitlines() == [loader.checkpoint()] * 2


@pytest.mark.parametrize(
    "part",
    [
        lambda it: it,
        lambda it: it["phases"][0],
        lambda it: it["sources"]["default"],
        lambda it: it["sources"]["default"]["fingerprint"],
    ],
)
def test_an_unknown_key_is_refused_and_never_dropped(small, part):
    body = json.loads(state_at(small, 5))
    del body["checksum"]
    part(body)["later"] = [3]
    for use in (Loader(small.folder, 8, 2).resume, lambda state: merge([state])):
        with pytest.raises(CheckpointError, match="the key 'later'"):
            use(seal(body))


def test_an_unknown_setting_is_kept_by_merge_and_refused_by_resume(small):
    body = json.loads(state_at(small, 5))
    del body["checksum"]
    body["settings"]["skipped"] = 3
    assert json.loads(merge([seal(body)]))["settings"]["skipped"] == 3
    with pytest.raises(CheckpointError, match="skipped=3"):
        Loader(small.folder, 8, 2).resume(seal(body))


@pytest.mark.parametrize("count", ["tokens", "units"])
def test_a_source_with_other_counts_is_refused(small, count):
    body = json.loads(state_at(small, 5))
    del body["checksum"]
    body["sources"]["default"][count] += 1
    with pytest.raises(CheckpointError, match=f"{small.tokens + 1:,} {count}"):
        Loader(small.folder, 8, 2).resume(seal(body), allow_changes=True)


def test_one_that_miscounts_its_files_is_refused(small):
    content = json.loads(state_at(small, 5))
    del content["checksum"]
    content["sources"]["default"]["fingerprint"]["files"] += 1
    with pytest.raises(CheckpointError):
        Loader(small.folder, 8, 2).resume(seal(content))
