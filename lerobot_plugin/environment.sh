#!/bin/sh
# environment.sh DIR: make an environment there with LeRobot, robotd and the plugin.
set -eu
target=$(realpath -m "${1:?usage: environment.sh DIR}")
plugin=$(dirname "$(realpath "$0")")

if [ -x "$target/bin/pip" ]; then
    :
elif command -v micromamba >/dev/null; then
    # conda-forge has a PyTorch for the CPU alone, which saves several gigabytes.
    micromamba create --quiet --yes --prefix "$target" --channel conda-forge \
        python=3.12 'pytorch>=2.7,<2.12=cpu*' 'torchvision=*=cpu*' 'numpy<2.3' pip
else
    PYENV_VERSION=${PYENV_VERSION:-3.12} "${PYTHON:-python3.12}" -m venv "$target"
fi
"$target/bin/pip" install --quiet --disable-pip-version-check \
    'lerobot[async,dataset,diffusion,feetech,smolvla,training]==0.6.1' --editable "$plugin/.." --editable "$plugin"
