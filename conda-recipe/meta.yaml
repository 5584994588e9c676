{% set project = load_file_data("../pyproject.toml", from_recipe_dir=True)["project"] %}
{% set version = load_file_regex(load_file="../python/tokenlane/__init__.py",
                                 regex_pattern='__version__ = "(.+)"', from_recipe_dir=True) %}
# An older Arrow comes with an older AWS SDK than cmake/S3.cmake takes, so its package uses s3fs.
{% set with_sdk = libarrow | int >= 25 %}

package:
  name: tokenlane
  version: {{ version.group(1) }}

# Piece by piece, since conda-build would copy all of a checkout, with .venv/ and build/.
source:
{% for folder in ["cmake", "ext", "python"] %}
  - path: ../{{ folder }}
    folder: {{ folder }}
{% endfor %}
{% for file in [".gitignore", "CMakeLists.txt", "LICENSE", "README.md", "pyproject.toml"] %}
  - path: ../{{ file }}
{% endfor %}

build:
  number: 0
  string: py{{ CONDA_PY }}arrow{{ libarrow }}_{{ PKG_BUILDNUM }}
  skip: true  # [not linux]
  # conda-build's own generator is make, which would run on one core.
  script: CMAKE_GENERATOR=Ninja {{ PYTHON }} -m pip install . -v --no-deps --no-build-isolation
    -C cmake.define.TOKENLANE_WITH_S3={{ "ON" if with_sdk else "OFF" }}
  ignore_run_exports_from:
    - numpy
  entry_points:
    - tokenlane = {{ project["scripts"]["tokenlane"] }}

requirements:
  build:
    - {{ compiler("cxx") }}
    - {{ stdlib("c") }}
    - cmake >=3.24
    - ninja
  host:
    - python
    - pip
    - scikit-build-core >=0.11
    - nanobind >=2.12
    - numpy >=1.26  # The extension is imported to generate its stub.
    - libarrow {{ libarrow }}.*
    - libparquet {{ libarrow }}.*
{% if with_sdk %}
    - aws-crt-cpp
    - aws-sdk-cpp
    - libcurl
{% endif %}
  # The other C++ libraries add themselves, at versions that are compatible with those of `host`.
  run:
    - python
    - numpy >=1.26
    - pyarrow >=21
    - ruamel.yaml >=0.18
    - tqdm
    - backports.zstd  # [py<314]
  run_constrained:
    - pytorch >=2.8
    - lightning >=2.5
    - tokenizers >=0.20

test:
  imports:
    - tokenlane._core
  commands:
    - tokenlane demo

about:
  summary: {{ project["description"] }}
  license: {{ project["license"] }}
  license_file: LICENSE
