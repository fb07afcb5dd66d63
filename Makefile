# Short commands over CMake. Each one installs what it needs first.
BUILD ?= build
PREFIX ?= /usr/local
JOBS ?= $(shell nproc)
WERROR ?= OFF
FUZZ_FLAGS ?= -seed=1 -runs=300000
SAMPLE = $(BUILD)/models/sample.safetensors
C_FILES = $(shell find include src cli python examples bench tests -name '*.[ch]')
MAKEFLAGS += --no-print-directory
comma = ,

# $(call compile,FOLDER,CMAKE OPTIONS)
compile = cmake -S . -B $(BUILD)/$(1) --log-level=WARNING -DTENSORLIFT_WERROR=$(WERROR) \
	-DCMAKE_RULE_MESSAGES=OFF -DCMAKE_TARGET_MESSAGES=OFF $(2) >/dev/null && \
	cmake --build $(BUILD)/$(1) -j $(JOBS)

# $(call c_tests,FOLDER,CTEST OPTIONS): CTest alone would not show what cmocka skipped. The sanitizers' runtimes
# can fail under the wide address randomisation of newer kernels, so that is off where it can be.
c_tests = cd $(BUILD)/$(1) && $$(setarch -R true 2>/dev/null && echo setarch -R) \
	ctest -j $(JOBS) --output-on-failure $(2) && \
	{ grep -E '^skipped|^\[  SKIPPED \] [0-9]' Testing/Temporary/LastTest.log | sort | uniq -c; }

.PHONY: all run install test-build check test oldest-torch-check sanitize-build sanitize rdma-check \
	integration-check aarch64-check fuzz lint interface format bench gpu-kit gpu-check clean \
	wheel wheel-check
.NOTPARALLEL:

all:
	@scripts/install-packages build
	@$(call compile,release)

# MODEL reaches the shell as a variable, so that any file name is safe. A leading ~/ still works.
run: export MODEL_PATH = $(or $(value MODEL),$(SAMPLE))
run: all $(if $(value MODEL),,$(SAMPLE))
	@case $$MODEL_PATH in '~/'*) MODEL_PATH=$$HOME/$${MODEL_PATH#??};; esac; \
	echo "A first load:" && $(BUILD)/release/tensorlift load -- "$$MODEL_PATH" && \
	echo && echo "The same load again:" && $(BUILD)/release/tensorlift load -- "$$MODEL_PATH"
	@echo && echo "On a virtual machine, a first load can be several times slower, with any loader. The"
	@echo "host backs memory that the guest has not touched lately at about 0.5 GB/s a core."

$(SAMPLE):
	@echo "Writing a sample model to $@; give MODEL=path to load your own"
	@python3 bench/fixtures/models.py $@

install: all
	@cmake --install $(BUILD)/release \
		--prefix "$(if $(filter ~ ~/%,$(firstword $(PREFIX))),$(HOME)$(PREFIX:~%=%),$(PREFIX))"
	@if [ "$$(id -u)" = 0 ] && [ -z "$(DESTDIR)" ]; then /sbin/ldconfig || true; fi

$(BUILD)/venv-%/ready: %/requirements.txt
	@echo "Installing $< into $(@D)"
	@python3 -m venv $(@D) && $(@D)/bin/pip install -q -r $< && touch $@

# $(call install_package,ENVIRONMENT[,BUILD FOLDER]): as a user gets it, with the build kept for the next time.
install_package = $(BUILD)/$(1)/bin/pip install -q --no-build-isolation --no-deps \
	--config-settings build-dir=$(BUILD)/$(or $(2),wheel) .

test-build:
	@scripts/install-packages build test
	@$(call compile,release,-DTENSORLIFT_TESTS=ON -DTENSORLIFT_PYTHON=ON)

# One process more than there are CPUs, since many tests wait for a server or a timeout. A file's
# tests stay together, for the sake of their fixtures.
PYTEST = TENSORLIFT_BUILD=$(BUILD)/release $(BUILD)/venv-tests/bin/pytest \
	-n $(shell echo $$(($(JOBS) < 8 ? $(JOBS) + 1 : 8))) --dist loadfile

# The C tests that `check` leaves out. The Python tests of this kind are marked as slow.
SLOW_C_TESTS = crash|interleaving|faults|gpu|database|tuner
check: test-build $(BUILD)/venv-tests/ready
	@$(call c_tests,release,-E '$(SLOW_C_TESTS)')
	@$(call install_package,venv-tests)
	@$(PYTEST) -m 'not slow'

test: test-build $(BUILD)/venv-tests/ready
	@scripts/install-servers $(BUILD)/servers
	@$(call c_tests,release)
	@$(call install_package,venv-tests)
	@$(PYTEST)

$(BUILD)/oldest-torch/ready: scripts/install-oldest-torch pyproject.toml
	@scripts/install-oldest-torch $(@D) && touch $@

# The tests that reach PyTorch, less those that need transformers, JAX, the command or the Hub.
TORCH_TESTS = deltas/test_apply deltas/test_publishing deltas/test_updates \
	distributed/test_group dropin/test_drop_in dropin/test_patch dropin/test_save_model \
	loading/test_load_hooks loading/test_load_into loading/test_load_into_atomic \
	loading/test_load_through package/test_errors pytorch/test_torch_values \
	training/test_restore training/test_runs training/test_state
oldest-torch-check: $(BUILD)/oldest-torch/ready
	@scripts/install-packages build
	@$(call install_package,oldest-torch,oldest-torch/wheel)
	@$(BUILD)/oldest-torch/bin/python -m pytest $(TORCH_TESTS:%=tests/python/%.py) \
		-p no:cacheprovider -k 'not (transformers or flax or test_on_gloo[1- or test_on_gloo[3- or kills or one_snapshot)'

$(BUILD)/venv-vllm/ready: tests/integration/requirements.txt
	@echo "Installing $< into $(@D)"
	@python3 -m venv $(@D) && $(@D)/bin/pip install -q --no-cache-dir --no-compile -r $< && touch $@

$(BUILD)/venv-sglang/ready: tests/integration/sglang-requirements.txt $(BUILD)/venv-vllm/ready
	@echo "Installing $< into $(@D)"
	@python3 -m venv --clear $(@D) && $(@D)/bin/pip install -q --no-compile --no-deps -r $<
	@echo $(abspath $(BUILD))/venv-vllm/lib/*/site-packages >"$$(echo $(@D)/lib/*/site-packages)/vllm.pth"
	@touch $@

# Each rank would spend most of its time compiling the engine, if no bytecode were kept.
test_engine = PYTHONDONTWRITEBYTECODE= $(BUILD)/venv-$(1)/bin/python -m pytest -p no:cacheprovider \
	tests/integration/test_$(1).py
integration-check:
	@scripts/install-packages build
	@mkdir -p $(BUILD)
	@if [ ! -e $(BUILD)/venv-vllm/ready ] && \
		[ "$$(df --output=avail -BG $(BUILD) | tr -dc 0-9)" -lt 15 ]; then \
		echo "skipped: vLLM and SGLang need 15 GB of free disk"; \
	else \
		$(MAKE) $(BUILD)/venv-sglang/ready && $(call install_package,venv-vllm,wheel-vllm) && \
		$(call test_engine,vllm) && $(call test_engine,sglang); \
	fi

sanitize-build:
	@scripts/install-packages build test
	@$(call compile,asan,-DTENSORLIFT_TESTS=ON -DTENSORLIFT_SANITIZE=address$(comma)undefined)
	@$(call compile,tsan,-DTENSORLIFT_TESTS=ON -DTENSORLIFT_SANITIZE=thread)

sanitize: sanitize-build
	@$(call c_tests,asan)
	@$(call c_tests,tsan)

rdma-check:
	@scripts/install-packages build test rdma
	@$(call compile,asan,-DTENSORLIFT_TESTS=ON -DTENSORLIFT_SANITIZE=address$(comma)undefined)
	@SOFT_ROCE_CACHE=$(BUILD)/soft-roce tests/tools/with-soft-roce $(BUILD)/asan/tests/c/test_rdma

# TESTS is a regular expression that picks some of them.
aarch64-check:
	@scripts/install-packages build aarch64
	@scripts/install-sysroot $(BUILD)/aarch64-root
	@$(call compile,aarch64,-DCMAKE_TOOLCHAIN_FILE=$(CURDIR)/cmake/aarch64.cmake \
		-DCMAKE_SYSROOT=$(abspath $(BUILD)/aarch64-root) -DTENSORLIFT_TESTS=ON)
	@$(call c_tests,aarch64,-R '$(or $(TESTS),.)')

fuzz:
	@scripts/install-packages build ci
	@CC=clang $(call compile,fuzz,-DTENSORLIFT_FUZZ=ON -DTENSORLIFT_SANITIZE=address$(comma)undefined)
	@tests/fuzz/run $(BUILD)/fuzz $(FUZZ_FLAGS)

lint: test-build $(BUILD)/venv-tests/ready
	@scripts/install-packages ci
	@echo clang-format && clang-format --dry-run -Werror $(C_FILES)
	@echo clang-tidy && printf '%s\n' $(filter %.c,$(C_FILES)) | \
		xargs -P $(JOBS) -n 1 clang-tidy -p $(BUILD)/release --quiet --extra-arg=-fno-caret-diagnostics
	shellcheck .ci/run $(filter-out %.py %__,$(wildcard scripts/*)) cli/completion.bash tests/fuzz/run \
		tests/tools/with-soft-roce tests/tools/check-wheel
	$(BUILD)/venv-tests/bin/ruff check
	$(BUILD)/venv-tests/bin/ruff format --check
	$(BUILD)/venv-tests/bin/mypy

interface: test-build $(BUILD)/venv-tests/ready
	@$(call install_package,venv-tests)
	@$(BUILD)/venv-tests/bin/python tests/tools/interface.py $(BUILD)/release

format: $(BUILD)/venv-tests/ready
	@clang-format -i $(C_FILES)
	$(BUILD)/venv-tests/bin/ruff format

bench:
	@scripts/install-packages build bench
	@scripts/install-servers $(BUILD)/servers
	@$(call compile,release,-DTENSORLIFT_TESTS=ON)
	@$(MAKE) $(BUILD)/venv-bench/ready $(if $(filter waits vllm%,$(CASES)),$(BUILD)/venv-vllm/ready)
	@$(call install_package,venv-bench)
	@if [ -e $(BUILD)/venv-vllm/ready ]; then $(call install_package,venv-vllm,wheel-vllm) && \
		$(BUILD)/venv-vllm/bin/pip install -q 'runai-model-streamer[s3]'; fi
	@$(BUILD)/venv-bench/bin/python bench/run.py --build $(BUILD)/release \
		--models "$(or $(BENCH_FOLDER),$(BUILD)/models)" $(ROUNDS:%=--rounds %) \
		$(PATIENCE:%=--seconds %) $(CASES)

wheel:
	@scripts/build-wheel $(BUILD)/manylinux

wheel-check: wheel
	@tests/tools/check-wheel $(BUILD)/manylinux "$$(ls -t dist/*manylinux*.whl | head -n 1)"

gpu-kit:
	@scripts/pack-gpu-kit $(BUILD)/gpu-kit.tar.xz

# It needs no network. `make gpu-kit` packs what it takes beyond a compiler, CMake and PyTorch.
gpu-check:
	@test -f $(BUILD)/gpu-kit.tar.xz || $(MAKE) gpu-kit
	@scripts/check-gpu $(BUILD) "$(or $(BENCH_FOLDER),$(BUILD)/models)" $(CASES)

clean:
	rm -rf $(BUILD)
