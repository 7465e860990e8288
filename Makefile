# Every target does its own set-up, into .venv. Choose the interpreter with PYTHON=python3.12.
PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.ready
PIP := $(BIN)/pip install --quiet --disable-pip-version-check
INSTALL := $(BIN)/uv pip install --quiet --python $(BIN)/python --editable
PYTEST := $(BIN)/pytest --quiet
MAKEFLAGS += --no-print-directory
# The tests start hundreds of processes, and each would compile the project anew.
unexport PYTHONDONTWRITEBYTECODE

CAMPAIGNS := arm-ranges arm-zeros authority-bench bench bench-follow endurance env-bench faults first-day fleet-bench footprint \
	force fuzz keep-out kills lines llm-smoke mcp-bench mutate package removal replay-logs run-on scenes schema-fuzz soak \
	dataset-bench stream-bench trail-bench trail-rates vision-bench voice-bench

.PHONY: help demo sim test test-all test-slow lint coverage quick $(CAMPAIGNS) train docs three
.PHONY: test-lerobot test-home test-image deb image gl browser speech systemd peers clean

help:
	@echo 'make demo      Run a demo on the simulator. NAME=fetch chooses another.'
	@echo 'make sim       Run the daemon on a simulated robot.'
	@echo 'make test      Run lint, types, the coverage gate and the quick tests.'
	@echo 'make test-all  Run those, then the tests that need real time, models or Chromium.'
	@echo 'make docs      Generate the reference pages from the code.'
	@echo 'make image     Build the package and the image for a Raspberry Pi.'
	@echo 'make clean     Remove the environment and all that was built.'
	@echo
	@echo 'Each campaign is a target too, and takes ARGS:'
	@echo '$(CAMPAIGNS)' | fmt -w 76 | sed 's/^/  /'

demo: $(READY) gl
	$(BIN)/robotd demo $(NAME) $(ARGS)

sim: $(READY) gl
	$(BIN)/robotd sim $(ARGS)

# tests/tiers.py defines the tiers. Those that keep real time never run beside those that compute.
test: $(READY).test
	@$(MAKE) --jobs=3 --output-sync=target lint coverage quick
	$(PYTEST) --tier=smoke $(ARGS)

test-all: test
	@$(MAKE) test-slow

# A robot in real time mostly waits, so several share the cores. The tests of a file share one robot.
BY_FILE := --dist=loadfile --no-loadscope-reorder
test-slow: $(READY).dev gl browser speech systemd
	$(PYTEST) --tier=heavy --numprocesses=auto --dist=worksteal $(ARGS)
	$(PYTEST) --tier=realtime --numprocesses=4 $(BY_FILE) $(ARGS)
	$(PYTEST) --tier=realtime-heavy --numprocesses=2 $(BY_FILE) $(ARGS)

lint: $(READY).test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports
	$(BIN)/mypy

# The code that says no, and the stop path, must have every branch run by their own quick tests.
COVERED := firmware_limits \
	$(addprefix robotd.envelope.,grant intersection bounds route) \
	$(addprefix robotd.control.,tick hold health) \
	$(addprefix robotd.guardian.,halt supervisor restarts handover)
COVERING := tests/firmware_limits tests/control/stop_path \
	$(patsubst %,tests/envelope/test_%.py,grant bounds route) \
	$(patsubst %,tests/guardian/stopping/test_%.py,halt supervisor)
coverage: $(READY).test
	$(PYTEST) $(COVERING) $(addprefix --cov=,$(COVERED)) \
		--cov-branch --cov-report=term-missing:skip-covered --cov-fail-under=100

quick: $(READY).test
	$(PYTEST) --tier=quick $(addprefix --ignore=,$(COVERING)) --numprocesses=auto --dist=worksteal $(ARGS)

$(CAMPAIGNS): %: $(READY).test
	$(BIN)/python -m campaigns.$(subst -,_,$*) $(ARGS)

arm-zeros bench env-bench llm-smoke scenes vision-bench: $(READY).dev gl
fuzz mutate schema-fuzz llm-smoke: %: $(READY).%
voice-bench: speech
bench: browser peers
dataset-bench: .venv-lerobot/.ready

# Trains both policies from nothing, and has each evaluated through the daemon.
train: $(READY).dev gl
	rm -rf build/lift build/reach
	$(BIN)/robotd train clone lift --out build/lift
	$(BIN)/robotd eval build/lift --seeds 50
	$(BIN)/robotd train clone reach --rounds 0 --steps 6000 --out build/reach
	$(BIN)/robotd eval build/reach --seeds 20 --at-least 0.95

docs: $(READY).test
	$(BIN)/python -m docs.generate

# Rebuilds the console's copy of three.js. Needs npm.
three:
	robotd/features/console/web/three/build.sh

# LeRobot's own commands against the simulator. Its environment is made by micromamba if there is one.
test-lerobot: $(READY).dev gl .venv-lerobot/.ready
	$(BIN)/pytest tests/lerobot/test_*.py --timeout=900 $(ARGS)

.venv-lerobot/.ready: lerobot_plugin/pyproject.toml lerobot_plugin/environment.sh
	PYTHON=$(PEER_PYTHON) lerobot_plugin/environment.sh .venv-lerobot
	@touch $@

# The driver's own tests, against a real Home Assistant on loopback.
test-home: $(READY).dev .venv-home/.ready
	HOME_ASSISTANT_PYTHON=$(abspath .venv-home/bin/python) $(BIN)/pytest tests/features/drivers/home_assistant $(ARGS)

.venv-home/.ready: tests/features/drivers/home_assistant/real/environment.sh
	tests/features/drivers/home_assistant/real/environment.sh .venv-home
	@touch $@

deb: $(BIN)/uv
	PATH="$(abspath $(BIN)):$$PATH" image-build/deb.sh

image: deb
	image-build/need.sh arch-test debian-archive-keyring device-tree-compiler dosfstools e2fsprogs genimage mmdebstrap mtools qemu-user-static zstd
	image-build/image.sh

test-image: $(READY).dev
	image-build/need.sh device-tree-compiler e2fsprogs mtools openssh-client qemu-system-arm zstd
	$(BIN)/pytest tests/image/test_*.py --timeout=3600 --exitfirst --verbose $(ARGS)

# The simulator's cameras need it. Without root this only says so, and all else still runs.
gl:
	@PATH="$$PATH:/sbin" ldconfig -p | grep -q libOSMesa || image-build/need.sh libosmesa6 || true

# The web pages' tests need it. The headset's fetch their emulator with npm, and keep it in ~/.cache/robotd.
browser:
	@command -v chromium >/dev/null || image-build/need.sh chromium || true
	@command -v npm >/dev/null || image-build/need.sh npm || true

# A loopback sound card, and 200 MB of models that are kept in ~/.cache/robotd. Tests say what they lack.
speech: $(READY).dev
	@image-build/need.sh libasound2-plugins libportaudio2 pulseaudio pulseaudio-utils || true
	@command -v npm >/dev/null || image-build/need.sh npm || true
	-$(BIN)/python -m campaigns.harness.speech_models

# The units are checked by systemd's own tools, and run in a container.
systemd:
	@image-build/need.sh systemd systemd-container || true

peers:
	-@$(MAKE) --silent .venv-peers/.ready

# Only what each peer's bus imports. LeRobot needs Python 3.12 or later.
PEER_PYTHON ?= python3.12
.venv-peers/.ready:
	PYENV_VERSION=$${PYENV_VERSION:-3.12} $(PEER_PYTHON) -m venv .venv-peers
	.venv-peers/bin/pip install --quiet feetech-servo-sdk==1.0.0 rustypot==1.16.0 deepdiff draccus numpy tqdm
	.venv-peers/bin/pip install --quiet --no-deps lerobot==0.6.1
	.venv-peers/bin/pip install --quiet --no-deps --upgrade --target .venv-peers/lerobot-0.7 lerobot==0.7.1
	@touch $@

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("robotd needs Python 3.11 or later. Try: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv || { rm -rf .venv; exit 1; }

$(BIN)/uv: | $(BIN)/python
	$(PIP) 'uv>=0.8'

$(READY): pyproject.toml | $(BIN)/uv
	$(INSTALL) '.[sim]'
	@touch $@

# A dependency group.
$(READY).%: pyproject.toml | $(BIN)/uv
	$(INSTALL) . --group $*
	@touch $@ $(READY)

# pip fetches PyTorch, since only pip reads the settings in which a developer can name a CPU build.
$(READY).dev: | $(READY)-torch
$(READY)-torch: | $(BIN)/uv
	$(PIP) --no-compile --no-deps torch==2.13.0
	@touch $@

clean:
	rm -rf .venv build dist .mypy_cache .ruff_cache .pytest_cache .hypothesis .coverage
