#!/bin/sh
# environment.sh DIR: make an environment there with Home Assistant, which needs Python 3.14.
set -eu
target=$(realpath -m "${1:?usage: environment.sh DIR}")

if [ -x "$target/bin/pip" ]; then
    :
elif command -v micromamba >/dev/null; then
    micromamba create --quiet --yes --prefix "$target" --channel conda-forge 'python>=3.14.2,<3.15' pip
elif command -v python3.14 >/dev/null; then
    python3.14 -m venv "$target"
else
    echo "Home Assistant needs Python 3.14.2 or later. Install micromamba or python3.14, and try again." >&2
    exit 1
fi
"$target/bin/pip" install --quiet --disable-pip-version-check homeassistant==2026.12.2
