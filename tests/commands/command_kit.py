"""Reading what the fixture `run` gives."""

import json


def as_json(result):
    assert result[0] == 0, result[2]
    return json.loads(result[1])


def refusal(result):
    """The one line that a mistake gets."""
    assert (result[0], result[2].count("\n")) == (1, 1), result
    return result[2]
