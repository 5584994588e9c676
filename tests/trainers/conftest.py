import pytest


@pytest.fixture(scope="session")
def corpus(tmp_path_factory):
    import trainer_kit  # Not at the top: it skips where there is no torch.

    return trainer_kit.write_corpus(tmp_path_factory.mktemp("corpus"))


@pytest.fixture(scope="session")
def stream(corpus):
    """The rows of each step of one unbroken run."""
    import trainer_kit

    return trainer_kit.reference(corpus)
