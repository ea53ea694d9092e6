# Every target sets up what it needs. Example: make test TORCH=2.14.1 ARGS="-k purge"
PYTHON ?= python3
TORCH ?= 2.13.0
ARGS ?=
# Each release of torch, and the Python that it is tested on.
MATRIX ?= 2.11/3.12 2.12/3.10 2.13/3.11 2.14/3.13 2.15/3.14 2.16/3.11
NEWEST := 2.16
# The releases of vLLM that test-vllm tries.
VLLM_CPU ?= 0.32.0 0.26.0
VLLM_CUDA ?= 0.36.0

BIN := .venv/bin
# .tools comes last, so that a server already on PATH wins.
WITH_TOOLS := PATH="$(CURDIR)/$(BIN):$$PATH:$(CURDIR)/.tools/bin"

.PHONY: help setup compiler storage demo check test test-matrix test-valkey test-contracts test-gpu test-vllm lint format \
	bench bench-vllm bench-gpu gpu-wheels bench-libraries bench-census bench-faults bench-scale bench-entries bench-views bench-herd bench-differential

help:
	@echo "make demo    train a model as two fresh machines that share a cache"
	@echo "make check   lint, types and the quick tests, in about three minutes"
	@echo "make test    run all the tests (ARGS go to pytest)"
	@echo "make test-matrix  run the tests of the hooks and of frames on each torch and Python"
	@echo "make test-valkey  run the tests of Redis on Valkey"
	@echo "make test-gpu  run the GPU tests, on a stand-in driver if there is no GPU"
	@echo "make test-vllm  run real vLLM replicas, on the CPU and on the stand-in driver"
	@echo "make lint    check style, types and imports; make format mends the style"
	@echo "make bench   compare with PyTorch's own caches (ARGS=--help lists the options)"
	@echo "make bench-vllm  how soon a fresh vLLM replica answers"
	@echo "make bench-gpu  on an NVIDIA GPU: run the GPU tests, then compare on Llama"
	@echo "make gpu-wheels  gather what scripts/on-gpu needs on a machine with no network"
	@echo "make bench-libraries  import each of 30 libraries, and compile on two machines"
	@echo "make bench-census  count the frames that 60 Transformers models trace on a fresh machine"
	@echo "make bench-faults  what a silent or distant server costs a job"
	@echo "make bench-scale  the service's request rate, downloads, latency and memory"
	@echo "make bench-entries  searching among 100,000 entries"
	@echo "make bench-views  the dashboard's views on a million events"
	@echo "make bench-herd   machines that start cold together"
	@echo "make bench-differential  change Python state between machines, and compare with eager"
	@echo "make setup   only install into .venv (PYTHON=$(PYTHON), TORCH=$(TORCH))"

setup:
	@scripts/set-up-venv "$(PYTHON)" "$(TORCH)"

compiler:
	@command -v $${CXX:-g++} >/dev/null || { \
		echo "torch.compile needs a C++ compiler: install g++, or name another in CXX." >&2; exit 1; }
	@case "$(CURDIR)" in *" "*) \
		echo "torch.compile cannot link from a path with a space: move this folder." >&2; exit 1;; esac

demo: compiler setup
	@$(BIN)/python -m examples.demo

test: compiler setup
	@scripts/get-server redis-server || echo "The tests that need Redis will be skipped (in CI they fail)."
	@scripts/get-server weed || echo "The tests that need S3 will be skipped (in CI they fail)."
	@scripts/get-azurite || echo "The tests that need Azurite will be skipped (in CI they fail)."
	@scripts/get-triton $(BIN)/python || echo "The tests that need Triton will be skipped (in CI they fail)."
	@scripts/get-server docker-compose || echo "The Compose tests will be skipped (in CI they fail)."
	@scripts/get-server helm || echo "The Helm tests will be skipped (in CI they fail)."
	@scripts/get-promtool || echo "The tests of alerts will be skipped (in CI they fail)."
	@for program in chromium fish systemd-analyze zsh; do command -v $$program >/dev/null || \
		echo "The tests that need $$program will be skipped (in CI they fail)."; done
	$(WITH_TOOLS) $(BIN)/python -m pytest -n 2 --dist loadgroup $(ARGS)

# These need no server but our own, and their jobs are mostly matrix products, which build no C++.
QUICK_TESTS := tests/unit tests/fleet tests/hooks/test_boundary.py tests/lazy tests/service \
	tests/cli/test_commands.py tests/cli/test_main.py tests/cli/test_reports.py \
	tests/compatibility/test_pinned_keys.py tests/compatibility/test_surface.py \
	tests/contract/test_compat.py tests/contract/test_frame_hooks.py \
	tests/contract/test_frame_policy.py tests/contract/test_graph_hooks.py \
	tests/client/test_fresh_machine.py

check: compiler lint
	$(WITH_TOOLS) $(BIN)/python -m pytest -q -n 2 --dist loadgroup $(QUICK_TESTS) \
		--ignore tests/fleet/test_real_jobs.py -k "not redis and not s3" $(ARGS)

MATRIX_TESTS := tests/contract tests/frames tests/unit tests/client/test_cases.py \
	tests/client/test_libraries.py tests/client/test_fresh_machine.py

# Each environment takes gigabytes, so it is removed before the next is made.
test-matrix: compiler setup
	@status=0; for pair in $(MATRIX); do \
		python=$$(scripts/get-python $${pair#*/}) && \
		scripts/test-on-torch "$$python" $${pair%/*} $(MATRIX_TESTS) $(ARGS) || status=1; \
		rm -rf .tools/torch-$${pair%/*}-*; \
	done; exit $$status

VALKEY_TESTS := tests/faults/test_redis.py tests/faults/test_tenants.py \
	tests/service/test_event_log_contract.py tests/service/test_hot_tier.py \
	tests/service/test_index_contract.py tests/service/test_tables_contract.py

test-valkey: compiler setup
	@scripts/get-server valkey-server
	@scripts/get-server weed
	TEST_REDIS_SERVER=valkey-server $(WITH_TOOLS) $(BIN)/python -m pytest -n 2 $(VALKEY_TESTS) $(ARGS)

test-contracts: compiler setup
	@scripts/test-on-torch "$(PYTHON)" $(NEWEST) tests/contract $(ARGS)

test-gpu: compiler setup
	@GPU_TESTS_MUST_RUN=1 scripts/test-on-torch "$(PYTHON)" $(NEWEST) tests/gpu $(ARGS)

test-vllm: compiler setup
	TEST_VLLM="$(VLLM_CPU)" TEST_VLLM_CUDA="$(VLLM_CUDA)" $(WITH_TOOLS) $(BIN)/python -m pytest \
		tests/serving $(ARGS)

gpu-wheels: setup
	@scripts/get-gpu-wheels $(BIN)/python

lint: setup
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/lint-imports --no-logo --no-cache
	$(BIN)/python -m mypy

format: setup
	$(BIN)/ruff check --fix-only
	$(BIN)/ruff format

bench: compiler setup
	@scripts/get-server redis-server || echo "The redis peer cannot run; choose others with --peers." >&2
	@scripts/get-server weed || echo "The bucket peer cannot run; choose others with --peers." >&2
	@$(WITH_TOOLS) $(BIN)/python -m benchmarks $(ARGS)

storage:
	@scripts/get-server redis-server
	@scripts/get-server weed

bench-scale: setup storage
	@scripts/get-server nginx
	@scripts/get-server wrk
	@$(WITH_TOOLS) $(BIN)/python -m benchmarks.scale $(ARGS)

bench-entries: setup storage
	@$(WITH_TOOLS) $(BIN)/python -m benchmarks.entries $(ARGS)

bench-views: setup storage
	@$(WITH_TOOLS) $(BIN)/python -m benchmarks.views $(ARGS)

bench-vllm: compiler setup
	@$(WITH_TOOLS) $(BIN)/python -m benchmarks.vllm $(ARGS)

bench-herd: compiler setup
	@$(WITH_TOOLS) $(BIN)/python -m benchmarks.herd $(ARGS)

bench-libraries: compiler setup
	@$(WITH_TOOLS) $(BIN)/python -m benchmarks.libraries $(ARGS)

bench-census: compiler setup
	@$(WITH_TOOLS) $(BIN)/python -m benchmarks.census $(ARGS)

bench-faults: compiler setup
	@$(WITH_TOOLS) $(BIN)/python -m benchmarks.faults $(ARGS)

bench-differential: compiler setup
	@$(WITH_TOOLS) $(BIN)/python -m benchmarks.differential $(ARGS)

# Redis sits out max-autotune, for which seeding it would take a third cold compile.
bench-gpu: compiler setup
	@$(BIN)/python -c 'import sys, torch; sys.exit(not torch.cuda.is_available())' || { \
		echo "This torch finds no GPU: make bench runs on the CPU." >&2; exit 1; }
	@scripts/get-server redis-server
	@$(BIN)/python -m pytest -n 4 tests/gpu >&2
	@$(WITH_TOOLS) $(BIN)/python -m benchmarks --repeats 1 --workloads llama-gpu \
		--peers no-cache,cold,eager,fresh,distant,warm-disk,redis,mega-cache
	@$(WITH_TOOLS) $(BIN)/python -m benchmarks --repeats 1 --workloads llama-gpu-max-autotune \
		--peers no-cache,cold,fresh,warm-disk,mega-cache
