# Shared by the build scripts.
# shellcheck shell=bash disable=SC2034

set -euo pipefail
umask 022

HERE=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
REPO=$(dirname "$HERE")
OUT=$(realpath -m "${OUT_DIR:-$REPO/dist}")
CACHE=$(realpath -m "${CACHE_DIR:-${XDG_CACHE_HOME:-$HOME/.cache}/robotd-image}")
SUITE=trixie
# A Pi 4's processor. QEMU's default has pointer authentication, which is six times slower to emulate.
export QEMU_CPU=cortex-a72
VERSION=$(sed -n 's/^version = "\(.*\)"/\1/p' "$REPO/pyproject.toml")
DEB=$OUT/robotd_${VERSION}_arm64.deb

say() { printf '[%dm%02ds] %s\n' $((SECONDS / 60)) $((SECONDS % 60)) "$*"; }

die() {
    echo "$*" >&2
    exit 1
}

# A short name for the contents and modes of these files and folders, given relative to image-build/.
digest() {
    (cd "$HERE" && find "$@" -type f -printf '%m ' -exec sha256sum {} \;) | sort | sha256sum | cut -c1-12
}

# The name and version of each Python library in a folder.
libraries() {
    find "$1" -maxdepth 1 -name '*.dist-info' -printf '%f\n' | sed 's/\.dist-info$//; s/-/ /' | sort
}

# Runs a command in an arm64 root, with none of the builder's environment. Its mounts end with it.
inside() {
    # shellcheck disable=SC2016
    unshare --mount --pid --fork --kill-child --net sh -ec '
        mount -t proc proc "$1/proc"
        mount --rbind /dev "$1/dev"
        exec env -i PATH=/usr/sbin:/usr/bin LC_ALL=C.UTF-8 DEBIAN_FRONTEND=noninteractive QEMU_CPU=$QEMU_CPU \
            chroot "$@"' - "$@"
}

# Lets this machine run arm64 programs until the script ends. Call it in a private mount namespace.
emulate_arm64() {
    arch-test arm64 >/dev/null 2>&1 && return
    local binfmt=/proc/sys/fs/binfmt_misc
    mountpoint -q $binfmt || mount -t binfmt_misc binfmt_misc $binfmt
    grep -v '^#' /usr/lib/binfmt.d/qemu-aarch64.conf >$binfmt/register
    trap 'echo -1 >/proc/sys/fs/binfmt_misc/qemu-aarch64' EXIT
}
