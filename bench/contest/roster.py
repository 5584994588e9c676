"""Who takes part."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Contender:
    name: str
    title: str
    adapter: str  # A module of contest.adapters.
    package: str  # Whose version is reported.
    converts: bool = False
    shares_copy_of: str = ""
    resumes_by_hand: bool = False  # It keeps no state, so the adapter does.
    # For pip. `installs_bare` are taken without their dependencies, which hold a CUDA torch.
    installs: tuple[str, ...] = ()
    installs_bare: tuple[str, ...] = ()

    @property
    def is_ours(self) -> bool:
        return self.package == "tokenlane"


ROSTER = [
    Contender("tokenlane", "tokenlane", "tokenlane_in_place", "tokenlane"),
    Contender(
        "tokenlane-shards",
        "tokenlane, on its tokenizer's shards",
        "tokenlane_shards",
        "tokenlane",
        converts=True,
    ),
    Contender(
        "tokenlane-flat", "tokenlane, on flat files", "tokenlane_flat", "tokenlane", converts=True
    ),
    Contender("memmap", "NumPy memmap", "memmap", "numpy", converts=True, resumes_by_hand=True),
    Contender(
        "memmap-random",
        "NumPy memmap, with MADV_RANDOM",
        "memmap_random",
        "numpy",
        converts=True,
        shares_copy_of="memmap",
        resumes_by_hand=True,
    ),
    Contender(
        "hf-map",
        "HF datasets, map-style",
        "hf_map",
        "datasets",
        converts=True,
        resumes_by_hand=True,
    ),
    Contender(
        "litdata",
        "litdata",
        "litdata_tokens",
        "litdata",
        converts=True,
        installs=("lightning-utilities", "boto3", "filelock", "requests", "tifffile", "obstore"),
        installs_bare=("litdata==0.2.76",),
    ),
    Contender("pyarrow", "pyarrow loop", "pyarrow_loop", "pyarrow", resumes_by_hand=True),
    Contender("hf-streaming", "HF datasets, streaming", "hf_streaming", "datasets"),
    Contender(
        "megatron",
        "Megatron-Core GPTDataset",
        "megatron_gpt",
        "megatron-core",
        converts=True,
        resumes_by_hand=True,
        installs_bare=("megatron-core==0.21.0", "triton>=3.7,<4"),  # It imports Triton at once.
    ),
    Contender("grain", "Grain", "grain_parquet", "grain", installs=("grain==0.2.19",)),
    Contender(
        "mosaic",
        "MosaicML Streaming",
        "mosaic_streaming",
        "mosaicml-streaming",
        converts=True,
        installs=("numpy<2.2", "Brotli", "catalogue<3", "python-snappy", "xxhash<4", "zstd<2"),
        installs_bare=("mosaicml-streaming==0.13.0",),
    ),
]
