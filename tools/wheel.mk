# `make wheel` builds a manylinux wheel into dist/. docs/installing.md has more.

WHEEL_PYTHON ?= 3.12
WHEEL_TOOLS := $(CURDIR)/build/wheel-tools-$(WHEEL_PYTHON)
machine := $(shell uname -m)
wheel_platform := linux-$(if $(filter x86_64,$(machine)),64,$(machine))

# C++20 needs a newer libstdc++ than manylinux may ask of a system. So, as Red Hat's toolsets do, the
# linker takes from an old one all that it has, and only the rest from the new one's archive.
old_and_new_library := $(WHEEL_TOOLS)/old/lib/libstdc++.so.6 -l:libstdc++.a

.PHONY: wheel

wheel: $(WHEEL_TOOLS)/.made
	rm -rf build/wheel
	export PATH="$(WHEEL_TOOLS)/bin:$$PATH" && \
	CXX=$(machine)-conda-linux-gnu-g++ CXXFLAGS= LDFLAGS='-nostdlib++ -Wl,--exclude-libs,ALL' \
	  python -m pip wheel -q --no-deps --wheel-dir build/wheel . \
	  -C 'cmake.define.CMAKE_CXX_STANDARD_LIBRARIES=$(old_and_new_library)' && \
	auditwheel repair --plat manylinux_2_28_$(machine) --only-plat --wheel-dir dist build/wheel/*.whl

# Without its `specs`, conda's compiler no longer writes its own folder into what it links.
$(WHEEL_TOOLS)/.made:
	$(if $(CONDA),,$(error `make wheel` needs conda, mamba or micromamba on PATH))
	rm -rf "$(WHEEL_TOOLS)"
	$(CONDA) create -q -y -p "$(WHEEL_TOOLS)" $(FROM_CONDA_FORGE) python=$(WHEEL_PYTHON) pip \
	  gxx_impl_$(wheel_platform)=15 sysroot_$(wheel_platform)=2.28
	rm "$(WHEEL_TOOLS)"/lib/gcc/*/*/specs
	$(CONDA) create -q -y -p "$(WHEEL_TOOLS)/old" $(FROM_CONDA_FORGE) libstdcxx-ng=7.5
	"$(WHEEL_TOOLS)/bin/python" -m pip install -q auditwheel patchelf
	touch $@
