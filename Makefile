# Every target does its own set-up, into .venv. Choose the interpreter with PYTHON=python3.12.
PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.ready
# The tests start hundreds of processes, and each would compile the project anew.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo sim test lint coverage bench faults soak force keep-out mutate fuzz package clean
.PHONY: gl scenes kills bench-authority bench-mcp bench-vision schema

demo: $(READY) gl
	$(BIN)/robotd demo $(NAME) $(ARGS)

sim: $(READY) gl
	$(BIN)/robotd sim $(ARGS)

# Most tests wait on a robot that moves in real time, so three files run at once.
test: gl browser lint coverage speech
	$(BIN)/pytest --numprocesses=3 --dist=loadfile --no-loadscope-reorder $(ARGS)

# The simulator's cameras need it. Without root this only says so, and all else still runs.
gl:
	@PATH="$$PATH:/sbin" ldconfig -p | grep -q libOSMesa || image-build/need.sh libosmesa6 || true

# The web pages' tests need it.
.PHONY: browser
browser:
	@command -v chromium >/dev/null || image-build/need.sh chromium || true

# A loopback sound card, and 200 MB of models that are kept in ~/.cache/robotd. Tests say what they lack.
.PHONY: speech bench-voice
speech: $(READY).dev
	@image-build/need.sh libasound2-plugins libportaudio2 pulseaudio pulseaudio-utils || true
	@command -v npm >/dev/null || image-build/need.sh npm || true
	-$(BIN)/python -m campaigns.harness.speech_models

bench-voice: speech
	$(BIN)/python -m campaigns.voice_bench $(ARGS)

# Rebuilds the console's copy of three.js. Needs npm.
.PHONY: three bench-console
three:
	robotd/features/console/web/three/build.sh

.PHONY: bench-stream
bench-stream: $(READY).dev
	$(BIN)/python -m campaigns.stream_bench $(ARGS)

bench-console: $(READY).dev browser
	$(BIN)/python -m campaigns.bench console $(ARGS)

# The code that says no, and the stop path, must have every branch run by their own quick tests.
COVERED := firmware_limits robotd.envelope.grant \
	$(addprefix robotd.control.,envelope route tick hold health) \
	$(addprefix robotd.guardian.,halt supervisor restarts handover)
coverage: $(READY).dev
	$(BIN)/pytest -q tests/firmware_limits tests/envelope/test_grant.py tests/envelope/test_bounds.py \
		tests/envelope/test_route.py tests/control/stop_path tests/guardian/stopping/test_halt.py \
		tests/guardian/stopping/test_supervisor.py $(addprefix --cov=,$(COVERED)) \
		--cov-branch --cov-report=term-missing --cov-fail-under=100

lint: $(READY).dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

faults soak force scenes: $(READY).dev
	$(BIN)/python -m campaigns.$@ $(ARGS)

mutate fuzz: %: $(READY).%
	$(BIN)/python -m campaigns.$@ $(ARGS)

keep-out: $(READY).dev
	$(BIN)/python -m campaigns.keep_out $(ARGS)

bench: $(READY).dev browser
	-@$(MAKE) --silent .venv-peers/.ready
	$(BIN)/python -m campaigns.bench $(ARGS)

# Only what each peer's bus imports. LeRobot needs Python 3.12 or later.
PEER_PYTHON ?= python3.12
.venv-peers/.ready:
	PYENV_VERSION=$${PYENV_VERSION:-3.12} $(PEER_PYTHON) -m venv .venv-peers
	.venv-peers/bin/pip install --quiet feetech-servo-sdk==1.0.0 rustypot==1.16.0 deepdiff draccus numpy tqdm
	.venv-peers/bin/pip install --quiet --no-deps lerobot==0.6.1
	.venv-peers/bin/pip install --quiet --no-deps --upgrade --target .venv-peers/lerobot-0.7 lerobot==0.7.1
	@touch $@

# LeRobot's own commands against the simulator. Its environment is made by micromamba if there is one.
.PHONY: test-lerobot bench-recording
test-lerobot: $(READY).dev gl .venv-lerobot/.ready
	$(BIN)/pytest tests/lerobot/test_*.py --timeout=900 $(ARGS)

.venv-lerobot/.ready: lerobot_plugin/pyproject.toml lerobot_plugin/environment.sh
	PYTHON=$(PEER_PYTHON) lerobot_plugin/environment.sh .venv-lerobot
	@touch $@

.PHONY: bench-drivers
bench-drivers: $(READY).dev
	$(BIN)/python -m campaigns.bench drivers $(ARGS)

# The driver's own tests, against a real Home Assistant on loopback.
.PHONY: test-home
test-home: $(READY).dev .venv-home/.ready
	HOME_ASSISTANT_PYTHON=$(abspath .venv-home/bin/python) $(BIN)/pytest tests/features/drivers/home_assistant $(ARGS)

.venv-home/.ready: tests/features/drivers/home_assistant/real/environment.sh
	tests/features/drivers/home_assistant/real/environment.sh .venv-home
	@touch $@

bench-recording: $(READY).dev
	$(BIN)/python -m campaigns.bench recording $(ARGS)

# Needs llama.cpp's llama-server on the PATH.
.PHONY: llm-smoke
llm-smoke: $(READY).smoke
	$(BIN)/python -m campaigns.llm_smoke $(ARGS)

kills: $(READY).dev
	$(BIN)/python -m campaigns.kills $(ARGS)

bench-authority: $(READY).dev
	$(BIN)/python -m campaigns.authority_bench
	$(BIN)/python -m campaigns.trail_bench
	$(BIN)/python -m campaigns.trail_rates

bench-vision: $(READY).dev gl
	$(BIN)/python -m campaigns.vision_bench $(ARGS)

# Trains both policies from nothing, and has each evaluated through the daemon.
.PHONY: train bench-env
train: $(READY).dev gl
	rm -rf build/lift build/reach
	$(BIN)/robotd train clone lift --out build/lift
	$(BIN)/robotd eval build/lift --seeds 50
	$(BIN)/robotd train clone reach --rounds 0 --steps 6000 --out build/reach
	$(BIN)/robotd eval build/reach --seeds 20 --at-least 0.95

bench-env: $(READY).dev
	$(BIN)/python -m campaigns.env_bench $(ARGS)

.PHONY: bench-fleet
bench-fleet: $(READY).dev
	$(BIN)/python -m campaigns.fleet_bench $(ARGS)

bench-mcp: $(READY).dev
	$(BIN)/python -m campaigns.mcp_bench $(ARGS)

schema: $(READY).schema
	$(BIN)/python -m campaigns.schema_fuzz $(ARGS)

.PHONY: footprint
footprint: $(READY).dev
	$(BIN)/python -m campaigns.footprint $(ARGS)

package: $(READY).dev
	$(BIN)/python -m campaigns.package

.PHONY: deb image test-image

deb: $(READY).image
	PATH="$(abspath $(BIN)):$$PATH" image-build/deb.sh

image: deb
	image-build/need.sh arch-test debian-archive-keyring dosfstools e2fsprogs genimage mmdebstrap mtools qemu-user-static zstd
	image-build/image.sh

test-image: $(READY).dev
	image-build/need.sh e2fsprogs mtools openssh-client qemu-system-arm zstd
	$(BIN)/pytest tests/image/test_*.py --timeout=3600 --exitfirst --verbose $(ARGS)

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("robotd needs Python 3.11 or later. Try: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv || { rm -rf .venv; exit 1; }

$(READY): pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --disable-pip-version-check --editable '.[sim]'
	@touch $@

$(READY).%: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --disable-pip-version-check --no-compile --editable '.[$*]'
	@touch $@ $(READY)

clean:
	rm -rf .venv build dist .mypy_cache .ruff_cache .pytest_cache .hypothesis .coverage
