#!/bin/bash
# Bootstraps Debian with packages.txt into the folder $1. This is the slow step, so image.sh caches it.
# shellcheck source-path=SCRIPTDIR disable=SC2016
. "$(dirname "$0")/common.sh"

# INITRD=No: the initramfs is made later, once its scripts are in place.
# #clear: debconf would unpack every package an extra time, for questions that nobody is asked.
INITRD=No mmdebstrap --mode=root --arch=arm64 --variant=apt --components='main non-free-firmware' \
    --include="$(grep '^[a-z]' "$HERE/packages.txt" | paste -sd,)" \
    --aptopt='APT::Solver::Strict-Pinning "false"' \
    --aptopt='#clear DPkg::Pre-Install-Pkgs' \
    --dpkgopt='path-exclude=/usr/share/man/*' \
    --dpkgopt='path-exclude=/usr/share/locale/*' \
    --dpkgopt='path-exclude=/usr/share/doc/*' \
    --dpkgopt='path-include=/usr/share/doc/*/copyright' \
    --dpkgopt='path-include=/usr/share/doc/apt/examples/*' \
    --dpkgopt=force-unsafe-io \
    --setup-hook='sed -i "1{p;s/ '$SUITE' / '$SUITE'-backports /}" "$1/etc/apt/sources.list"' \
    "$SUITE" "$1" ${DEBIAN_MIRROR:+"$DEBIAN_MIRROR"}
