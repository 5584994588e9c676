"""Lightning stores no secret of a module's arguments, and spawned workers still get it."""

import pytest
from trainer_kit import DOCUMENTS_MEET, OF_LIGHTNING, SETTINGS, STEP, dataset, rows, torch

import needs
import tokenlane
from fault_proxy import refuse, when
from making import take

L = needs.module("lightning.pytorch")
DataModule = needs.module("tokenlane.torch.lightning").DataModule

pytestmark = pytest.mark.filterwarnings(*OF_LIGHTNING, DOCUMENTS_MEET)

SECRET = "hush-4f9a"
OPTIONS = {"headers": {"X-Key": SECRET}, "retry_seconds": 5}


class Saving(L.LightningModule):
    def __init__(self, data):
        super().__init__()
        self.save_hyperparameters()
        self.weight = torch.nn.Parameter(torch.zeros(1))

    def training_step(self, batch):
        return self.weight.sum()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=1.0)


@pytest.fixture(scope="module")
def url(corpus, tmp_path_factory):
    """Of the corpus, on a server that wants the secret."""
    from stores.sites import Web

    with Web(tmp_path_factory.mktemp("site")) as site:
        site.proxy.rule = when(lambda call: call.headers.get("x-key") != SECRET, refuse(401))
        yield site.upload(corpus)


def loader(source, **settings):
    return tokenlane.Loader(source, **SETTINGS, batch_size=STEP, **settings)


def source(url):
    return tokenlane.Source(url, storage_options=OPTIONS)


HOLDERS = {
    "source": source,
    "mixture": lambda url: {"web": source(url)},
    "dataset": lambda url: dataset(url, storage_options=OPTIONS),
    "dataset of a source": lambda url: dataset(source(url)),
    "loader": lambda url: loader(url, storage_options=OPTIONS),
    "loader of a source": lambda url: loader(source(url)),
}


@pytest.mark.parametrize("holder", HOLDERS)
def test_no_file_that_lightning_writes_has_the_secret(url, stream, tmp_path, holder):
    held = HOLDERS[holder](url)
    data = held if holder.startswith("dataset") else dataset(source(url))
    if holder.startswith("loader"):  # One that has read holds its open store too.
        assert take(held, 1) == stream[0]
    quiet = {"enable_progress_bar": False, "enable_model_summary": False}
    logger = L.loggers.CSVLogger(tmp_path)
    trainer = L.Trainer(accelerator="cpu", max_steps=2, logger=logger, **quiet)
    trainer.fit(Saving(held), datamodule=DataModule(data))

    written = {it.suffix: it for it in tmp_path.rglob("*") if it.is_file()}
    assert [it.name for it in written.values() if SECRET.encode() in it.read_bytes()] == []
    assert written[".yaml"].read_text().startswith("data:")
    stored = torch.load(written[".ckpt"], weights_only=False)["hyper_parameters"]["data"]
    assert type(stored) is type(held)
    assert rows(data, 1) == stream[2:3]


@pytest.mark.full
@pytest.mark.parametrize("holder", ["dataset", "dataset of a source"])
@pytest.mark.parametrize("by", [tokenlane.torch.DataLoader, torch.utils.data.DataLoader])
def test_a_spawned_worker_reads_with_the_secret(url, stream, holder, by):
    data = Saving(HOLDERS[holder](url)).hparams.data
    batches = by(data, batch_size=None, num_workers=1, multiprocessing_context="spawn")
    assert rows(batches, 3) == stream[:3]
