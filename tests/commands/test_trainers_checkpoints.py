"""The commands find a loader's state in what trainers save, and run none of it."""

import json
import os
import pickle

import pytest
from command_kit import as_json, refusal

import needs
from tokenlane import Loader

torch = needs.module("torch")
dcp = needs.module("torch.distributed.checkpoint")

pytestmark = pytest.mark.filterwarnings("ignore:torch.distributed is")


@pytest.fixture(scope="module")
def at(small):
    def loader_at(step):
        loader = Loader(small.folder, 8, 2, lanes=2)
        loader.seek(step)
        return loader

    return loader_at


def with_torch_save(state, path):
    torch.save(state, path)


def with_dcp(state, path):
    dcp.save(state, checkpoint_id=path)


class MakesFolder:
    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)


def step_in(run, *arguments):
    return as_json(run("checkpoint", "show", *arguments, "--json"))["step"]


@pytest.mark.parametrize("save", [with_torch_save, with_dcp])
def test_every_command_reads_what_torch_saved(run, small, at, tmp_path, save):
    path, loader = tmp_path / "saved", at(7)
    data = [{"state": loader.state_dict()}, loader.checkpoint()]
    save({"model": torch.nn.Linear(2, 2).state_dict(), "data": data, "rate": 0.1}, path)
    assert step_in(run, path) == 7
    assert run("checkpoint", "merge", path, path)[1].encode() == loader.checkpoint() + b"\n"
    pieces = as_json(run("explain", small.folder, "--checkpoint", path, "--step", 3, "--json"))
    assert pieces == [piece._asdict() for piece in loader.documents(3)]


@pytest.mark.parametrize("save", [with_torch_save, with_dcp])
def test_states_that_differ_are_chosen_by_key(run, at, tmp_path, save):
    save({"train": at(7).state_dict(), "train2": at(2).state_dict()}, tmp_path / "two")
    error = refusal(run("checkpoint", "show", tmp_path / "two"))
    assert "'train.checkpoint'" in error
    assert "'train2.checkpoint'" in error
    assert step_in(run, tmp_path / "two", "--key", "train") == 7
    assert step_in(run, tmp_path / "two", "--key", "train2.checkpoint") == 2
    assert "under 'val'" in refusal(run("checkpoint", "show", tmp_path / "two", "--key", "val"))
    save({"weight": torch.ones(2)}, tmp_path / "none")
    assert "holds no checkpoint" in refusal(run("checkpoint", "show", tmp_path / "none"))


@pytest.mark.filterwarnings("ignore:packed documents see")
def test_the_trainers_folder_is_read(run, small, tmp_path):
    transformers = needs.module("transformers")
    Trainer = needs.module("tokenlane.torch.transformers").Trainer

    class Model(torch.nn.Linear):
        def forward(self, input_ids):
            return {"loss": super().forward(input_ids.float()).mean()}

    arguments = transformers.TrainingArguments(
        tmp_path, max_steps=3, use_cpu=True, report_to=[], disable_tqdm=True
    )
    dataset = needs.module("tokenlane.torch").Dataset(small.folder, 8, 2, lanes=2)
    Trainer(Model(8, 1), arguments, train_dataset=dataset).train()
    run("--version")  # Takes what the Trainer printed.
    assert step_in(run, tmp_path / "checkpoint-3") == 3
    assert step_in(run, tmp_path / "checkpoint-3/trainer_state.json") == 3
    assert "one step's folder" in refusal(run("checkpoint", "show", tmp_path))


def test_no_pickled_code_is_run(run, at, tmp_path):
    made = tmp_path / "made"
    state = {"data": [at(7).checkpoint(), MakesFolder(made)]}
    with_torch_save(state, tmp_path / "file")
    with_dcp(state, tmp_path / "entry")
    (tmp_path / "pickle").write_bytes(pickle.dumps(state))
    for name in ("file", "entry", "pickle"):
        assert "could run code" in refusal(run("checkpoint", "show", tmp_path / name))

    with_dcp({"data": at(7).state_dict(), "other": MakesFolder(made)}, tmp_path / "listing")
    metadata = dcp.FileSystemReader(tmp_path / "listing").read_metadata()
    metadata.planner_data = MakesFolder(made)
    (tmp_path / "listing/.metadata").write_bytes(pickle.dumps(metadata))
    assert step_in(run, tmp_path / "listing") == 7
    assert not made.exists()


@pytest.mark.parametrize(
    ("save", "part"), [(with_torch_save, ""), (with_dcp, ".metadata"), (with_dcp, "__0_0.distcp")]
)
def test_a_save_that_was_cut_short_gets_one_line(run, at, tmp_path, save, part):
    save({"data": at(7).state_dict()}, tmp_path / "saved")
    os.truncate(tmp_path / "saved" / part, 300)
    error = refusal(run("checkpoint", "show", tmp_path / "saved"))
    assert "is damaged" in error or "cut short" in error


def test_a_state_dict_in_json_is_read_at_any_depth(run, at, tmp_path):
    for state in (at(7).state_dict(), {"format": "mine", "data": [at(7).state_dict()]}):
        (tmp_path / "state.json").write_text(json.dumps(state, indent=1), "utf-8-sig")
        assert step_in(run, tmp_path / "state.json") == 7
