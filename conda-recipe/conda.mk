# `make conda` builds the package into a local channel. docs/installing.md has more.

CHANNEL ?= $(CURDIR)/dist/channel
CONDA_PYTHON ?= 3.12
CONDA_ARROW ?= 21 25
CONDA_TOOLS := $(CURDIR)/build/conda-tools

.PHONY: conda

conda: $(CONDA_TOOLS)/.made
	rm -rf build/conda
	PATH="$(CONDA_TOOLS)/bin:$$PATH" conda-build conda-recipe $(FROM_CONDA_FORGE) \
	  --python $(CONDA_PYTHON) --croot "$(CURDIR)/build/conda" --output-folder "$(CHANNEL)" \
	  --variants '{libarrow: [$(foreach release,$(CONDA_ARROW),"$(release)",)]}' \
	  --error-overlinking --no-anaconda-upload --no-test
	@echo "Install it with:"
	@echo "  $(notdir $(CONDA)) install -c file://$(abspath $(CHANNEL)) -c conda-forge tokenlane"

$(CONDA_TOOLS)/.made:
	$(if $(CONDA),,$(error `make conda` needs conda, mamba or micromamba on PATH))
	rm -rf "$(CONDA_TOOLS)"
	$(CONDA) create -q -y -p "$(CONDA_TOOLS)" $(FROM_CONDA_FORGE) python=3.12 conda-build
	touch $@
