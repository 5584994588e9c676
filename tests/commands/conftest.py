import pytest

from tokenlane.cli import main


@pytest.fixture
def run(capsys):
    """Runs a command in this process. Gives its status, its output and its errors."""

    def call(*arguments):
        try:
            status = main(list(map(str, arguments)))
        except SystemExit as stop:
            status = stop.code
        return status, *capsys.readouterr()

    return call
