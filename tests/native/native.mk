# The checks under sanitizers. The including Makefile sets ENV, the environment's prefix, and RUN, a
# command prefix that activates it.
#
#   make fuzz                                        the same short run each time
#   make fuzz FUZZ_SECONDS=600 FUZZ_TARGETS=parquet  a new search, for that long on each target

NATIVE_JOBS ?= $(or $(JOBS),2)
FUZZ_TARGETS ?= page_header snappy levels values parquet sidecar selection table flat ipc \
	checkpoint recipe run_index text
FUZZ_SECONDS ?=

native_env = $(abspath $(ENV))
# $(call native_build,SANITIZER,TARGETS). Only Clang has libFuzzer. An activated environment's flags
# are for GCC, and optimise too much.
native_build = \
	{ test -f build/$(1)/build.ninja || $(RUN) cmake -S . -B build/$(1) -G Ninja --log-level=WARNING \
	  -DTOKENLANE_NATIVE_TESTS=ON -DTOKENLANE_SANITIZER=$(1) -DTOKENLANE_WERROR=ON \
	  -DCMAKE_CXX_COMPILER=$(native_env)/bin/clang++ \
	  -DCMAKE_CXX_FLAGS= -DCMAKE_EXE_LINKER_FLAGS= -DCMAKE_EXPORT_COMPILE_COMMANDS=ON \
	  -DPython_EXECUTABLE=$(native_env)/bin/python; } && \
	$(RUN) ninja -C build/$(1) -j $(NATIVE_JOBS) $(2)
with_s3 = env PYTHONPATH=tests python tests/native/with_s3.py

.PHONY: native-test tsan fuzz

native-test: env
	$(call native_build,address,native_tests)
	$(RUN) $(with_s3) build/address/native_tests

tsan: env
	$(call native_build,thread,thread_tests)
	$(RUN) $(with_s3) env TSAN_OPTIONS=halt_on_error=1 timeout 300 build/thread/thread_tests

fuzz: env
	$(call native_build,address,all)
	$(RUN) python -m pip install -q 'atheris>=3,<4'
	$(RUN) env PYTHONPATH=tests:tests/formats python tests/native/fuzz/run.py \
	  --programs build/address --folder build/fuzz \
	  --jobs $(NATIVE_JOBS) $(if $(FUZZ_SECONDS),--seconds $(FUZZ_SECONDS)) $(FUZZ_TARGETS)
