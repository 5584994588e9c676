{% set project = load_file_data("../pyproject.toml", from_recipe_dir=True)["project"] %}

package:
  name: tokenlane
  version: {{ project["version"] }}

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
  skip: true  # [not linux]
  # conda-build's own generator is make, which would run on one core.
  script: CMAKE_GENERATOR=Ninja {{ PYTHON }} -m pip install . -v --no-deps --no-build-isolation
    -C cmake.define.TOKENLANE_REQUIRE_ACCELERATORS=ON -C cmake.define.TOKENLANE_WITH_S3=ON
  # Its own pin is to the newest release alone, which shuts out libtiff and so pillow. One old
  # function is all that is called.
  ignore_run_exports_from:
    - libdeflate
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
    - libarrow 25.0.*
    - libparquet 25.0.*
    - aws-crt-cpp
    - aws-sdk-cpp
    - libcurl
    - libdeflate
    - libhwy
  # The other C++ libraries add themselves, at versions that are compatible with those of `host`.
  run:
    - python
    - numpy >=1.26
    - pyarrow 25.0.*
    - pyyaml
    - tqdm
    - backports.zstd  # [py<314]
    - libdeflate >=1.18,<2
  run_constrained:
    - pytorch >=2.4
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
