# Each target first installs what it needs, so each works on a fresh machine. docs/developing.md has more.

ENV := $(CURDIR)/.venv
CONDA := $(firstword $(foreach client,micromamba mamba conda,$(shell command -v $(client))))
RUN := $(CURDIR)/tools/in-env
FROM_CONDA_FORGE := --override-channels -c conda-forge
DEMO := $(CURDIR)/build/demo
LARGE := build/large-trainers
JOBS ?= $(shell nproc)

NATIVE_SOURCES := $(shell find ext cmake -type f) CMakeLists.txt pyproject.toml
CPP_FILES = $(shell find ext tests/native python -name '*.cpp' -o -name '*.h')

.PHONY: demo env test large-trainers test-full lint format bench clean

ifneq ($(wildcard $(ENV)/.made),)
demo: env
	$(RUN) tokenlane demo $(DATA)
else
demo: $(DEMO)/.installed
	"$(DEMO)/bin/tokenlane" demo $(DATA)
endif

env: $(ENV)/.installed

test: env
	$(RUN) pytest -q -n $(JOBS) --dist loadfile

# Apart from the environment, so that the other tests do not see them.
large-trainers: $(LARGE)/.installed

test-full: env native-test tsan fuzz large-trainers
	$(RUN) python -m pip install -q 'mojo>=1.2,<2'
	$(RUN) pytest -q -m full -n 2 --dist loadfile --durations=10

lint: env
	$(RUN) ruff check
	$(RUN) ruff format --check
	$(RUN) mypy
	$(RUN) clang-format --dry-run --Werror $(CPP_FILES)
	$(RUN) tools/tidy $(JOBS)

format: env
	$(RUN) ruff check --fix
	$(RUN) ruff format
	$(RUN) clang-format -i $(CPP_FILES)
	$(RUN) python tools/reference.py > docs/reference.md

bench: env
	$(RUN) python bench/peers.py $(DATA)

clean:
	rm -rf build dist $(ENV)

$(ENV)/.made: environment.yml
ifneq ($(CONDA),)
	rm -rf $(ENV)
	CONDA_ALWAYS_YES=true MAMBA_ALWAYS_YES=true $(CONDA) env create -q -p $(ENV) -f environment.yml
else
	python3 -m venv $(ENV)
	$(RUN) python -m pip install -q 'pip>=25.1'
	$(RUN) python -m pip install -q --group dev
endif
	touch $@

# Editable: a change to Python needs no new install, and one to C++ rebuilds only what it touches.
$(ENV)/.installed: $(ENV)/.made $(NATIVE_SOURCES)
	$(RUN) python -m pip install -q --no-build-isolation --no-deps --editable . \
	  -C build-dir=build/env -C cmake.define.TOKENLANE_WERROR=$(if $(CI),ON,OFF) \
	  -C cmake.define.TOKENLANE_UNITY=OFF -C cmake.define.CMAKE_EXPORT_COMPILE_COMMANDS=ON
	touch $@

# The package alone, without what the tests and the linters need.
$(DEMO)/.installed: $(NATIVE_SOURCES) $(shell find python -name '*.py')
ifneq ($(CONDA),)
	test -d "$(DEMO)" || $(CONDA) create -q -y -p "$(DEMO)" $(FROM_CONDA_FORGE) python=3.12 pip \
	  numpy pyarrow ruamel.yaml tqdm cxx-compiler cmake ninja scikit-build-core nanobind
	$(CONDA) run -p "$(DEMO)" python -m pip install -q --no-build-isolation --no-deps .
else
	python3 -m venv "$(DEMO)"
	"$(DEMO)/bin/python" -m pip install -q .
endif
	touch $@

$(LARGE)/.installed: tests/large/requirements.txt | env
	rm -rf $(LARGE)
	$(RUN) python -m pip install -q --no-deps --no-compile --target $(LARGE)/all -r $<
	$(RUN) python -m pip install -q --no-deps --no-compile --target $(LARGE)/titan-0.3 \
	  torchtitan==0.3.0 spmd_types==0.2.3 tyro docstring_parser typeguard
	touch $@

-include tests/native/native.mk conda-recipe/conda.mk tools/wheel.mk
