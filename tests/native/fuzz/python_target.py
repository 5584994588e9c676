"""What the fuzz targets in Python share."""

import copy
import gc
import inspect
import json
import logging
import random
import sys
import warnings
from pathlib import Path

import atheris

import tokenlane

ODD_VALUES = [
    *(None, True, False, 1.0, float("nan"), float("inf"), -1, 0, 1, 2, 3, [], {}),
    *(2**bits + offset for bits in (16, 31, 40, 59, 62, 63, 64) for offset in (-1, 0)),
    *("", "0", "1", "1/2", "1/0", "1/" + "9" * 400, "9" * 5000, "\ud800", "a", "default"),
]


def places_in(node):
    if isinstance(node, dict | list):
        for key in list(node) if isinstance(node, dict) else range(len(node)):
            yield node, key
            yield from places_in(node[key])


def mutate_json(data, max_size, seed):
    """Changing bytes seldom leaves JSON, so most mutations change one of its values instead."""
    chance = random.Random(seed)
    try:
        content = json.loads(data)
        places = list(places_in(content))
    except (ValueError, RecursionError):
        places = []
    if not places or chance.random() < 0.2:
        return atheris.Mutate(data, max_size)
    (node, key), (other, other_key) = chance.choices(places, k=2)
    action = chance.randrange(6)
    if action == 0:
        del node[key]
    elif action == 1:
        node[key] = copy.deepcopy(other[other_key])
    elif action == 2 and isinstance(node, list):
        node.append(copy.deepcopy(node[key]))
    elif action == 3 and type(node[key]) is int:
        node[key] = chance.choice(
            [node[key] + 1, node[key] // 2, node[key] << chance.randrange(64)]
        )
    else:
        node[key] = chance.choice(ODD_VALUES)
    return json.dumps(content).encode()[:max_size]


def fuzz(check, mutate=None):
    """Calls `check` with each input. Whatever it raises is a finding."""
    logging.disable(logging.WARNING)
    warnings.simplefilter("ignore", tokenlane.TokenlaneWarning)
    package = str(Path(tokenlane.__file__).parent)
    # An editable install has a loader of its own, which atheris's import hook passes over.
    for function in gc.get_objects():
        if inspect.isfunction(function) and function.__code__.co_filename.startswith(package):
            atheris.instrument_func(function)
    atheris.Setup(sys.argv, check, **({"custom_mutator": mutate} if mutate else {}))
    atheris.Fuzz()
