# The development environment: `make env` builds it in .venv/.
name: tokenlane
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.12
  - pip
  - numpy
  - pyarrow=25
  - ruamel.yaml
  - tqdm
  # Building the extension
  - cxx-compiler
  - cmake
  - ninja
  - ccache
  - scikit-build-core
  - nanobind
  - libarrow=25
  - libparquet=25
  - aws-sdk-cpp
  - libcurl
  # Tests
  - pytest
  - pytest-xdist
  - pytest-timeout
  - hypothesis
  - doctest
  - minio-server
  - boto3
  - beautifulsoup4
  - python-duckdb
  - polars
  - pandas
  - pytorch-cpu=2.13
  - torchdata
  - lightning
  - accelerate
  - transformers
  - datasets>=4
  - s3fs>=2025.2
  - tokenizers
  - huggingface_hub>=1.24
  - backports.zstd
  - matplotlib-base
  - psutil
  # Linters and sanitizers
  - ruff
  - mypy
  - types-tqdm
  - clang=22
  - clangxx=22
  - clang-tools=22
  - compiler-rt=22
  # For the tests: what conda-forge lacks, or has too old
  - pip:
      - datatrove
      - gcp-storage-emulator
      - gcsfs
      - gigatoken
      - peft
      - datasets>=4  # So that pip keeps an fsspec that it takes.
      - trl>=1.20
