"""A process's place in a process group or a device mesh, which must be data-parallel."""

import re
from typing import Any

import torch.distributed as dist

from tokenlane._support.quoting import quoted
from tokenlane.errors import ConfigError

_NOT_DATA_PARALLEL = re.compile(
    r"(?<![a-z])(tp|pp|cp|sp|(tensor|pipeline|context|sequence|model)_\w*parallel)(?![a-z])",
    re.IGNORECASE,
)


def ranks_in(group: Any) -> tuple[int, int]:
    """A mesh of several dimensions, such as HSDP's, counts through all of them."""
    if hasattr(group, "get_coordinate"):
        if (coordinates := group.get_coordinate()) is not None:
            _refuse_peers(group)
            rank = 0
            for index, size in zip(coordinates, group.shape, strict=True):
                rank = rank * size + index
            return rank, group.size()
    elif dist.is_available() and isinstance(group, dist.ProcessGroup):
        # A group knows only the name of its dimension, and "dp_cp" may have one rank along "cp".
        if group.size() > 1 and _NOT_DATA_PARALLEL.search(name := getattr(group, "group_desc", "")):
            raise ConfigError(
                f"group is {name!r}, which by its name holds ranks that need equal batches. Give "
                'the data-parallel mesh, such as mesh["dp"], or rank= and world_size=.'
            )
        return group.rank(), group.size()
    raise ConfigError(
        f"group is {quoted(group)}; give the ProcessGroup or DeviceMesh of the data-parallel "
        "ranks that this process is one of."
    )


def _refuse_peers(mesh: Any) -> None:
    """Peers are ranks that hold parts of one model or sequence.

    A flattened dimension's name does not tell whether it has any, so ask the mesh that it came
    from: Accelerate makes "dp_cp" without context parallelism too.
    """
    members, whole = set(mesh.mesh.flatten().tolist()), _root_of(mesh)
    sources = [whole] if whole.ndim > 1 and whole.mesh_dim_names else [whole, mesh]
    for source in sources:
        for dimension, name in enumerate(source.mesh_dim_names or ()):
            lines = source.mesh.movedim(dimension, -1).reshape(-1, source.shape[dimension])
            has_peers = any(len(members.intersection(line)) > 1 for line in lines.tolist())
            if has_peers and _NOT_DATA_PARALLEL.search(name):
                raise ConfigError(
                    f"group is a mesh that spans the dimension {name!r}, whose ranks need equal "
                    'batches. Give only its data-parallel part, such as mesh["dp"], or rank= and '
                    "world_size=."
                )


def _root_of(mesh: Any) -> Any:
    if hasattr(mesh, "_get_root_mesh"):
        return mesh._get_root_mesh()
    older = getattr(dist.device_mesh._mesh_resources, "get_root_mesh", None)
    return older(mesh) if older else mesh
