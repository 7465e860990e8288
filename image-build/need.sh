#!/bin/sh
# Installs those of the named Debian packages that are missing.
set -eu
missing=
for package; do
    dpkg-query -Wf '${Status}' "$package" 2>/dev/null | grep -q 'ok installed' || missing="$missing $package"
done
[ -n "$missing" ] || exit 0
if [ "$(id -u)" != 0 ] || ! command -v apt-get >/dev/null; then
    echo "These Debian packages are missing. Install them as root:$missing" >&2
    exit 1
fi
echo "Installing$missing"
# One unreachable source need not matter; the install says so if it does.
apt-get update -qq || true
# shellcheck disable=SC2086
DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends $missing >/dev/null
