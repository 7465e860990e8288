#!/bin/bash
# Builds the arm64 package, on any architecture and without root. `make deb` runs it.
# shellcheck source-path=SCRIPTDIR
. "$(dirname "$0")/common.sh"

for tool in uv dpkg-deb hardlink; do
    command -v $tool >/dev/null || die "$tool is missing. Run \`make deb\` on Debian or Ubuntu."
done
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
root=$work/root
venv=$root/opt/robotd

uv build --quiet --wheel --out-dir "$work" "$REPO"
# It has no wheel, so the package depends on Debian's build of it.
echo "systemd-python; sys_platform == 'never'" >"$work/overrides.txt"

# One environment serves whichever Python the system has: Raspberry Pi OS comes with 3.11 or 3.13.
# The servo SDK has no wheel either, but is pure Python.
# All get the versions that the oldest got, so that what they have in common is stored once.
: >"$work/versions.txt"
for python in 3.11 3.12 3.13; do
    say "Collecting libraries for Python $python"
    site=$venv/lib/python$python/site-packages
    uv pip install --quiet --target "$site" --link-mode copy \
        --only-binary :all: --no-binary feetech-servo-sdk \
        --python-version $python --python-platform aarch64-manylinux_2_36 \
        --overrides "$work/overrides.txt" --constraints "$work/versions.txt" \
        "$(echo "$work"/robotd-*.whl)[pi,agents,charger,discover]"
    libraries "$site" | sed 's/ /==/' >"$work/versions.txt"
    # These name the builder's paths.
    rm -rf "${site:?}"/{bin,.lock} "$site"/*.dist-info/{direct_url.json,uv_cache.json}
done

printf 'home = /usr/bin\ninclude-system-site-packages = true\n' >"$venv/pyvenv.cfg"
install -D -t "$venv/bin" "$HERE/deb/robotd"
ln -s /usr/bin/python3 "$venv/bin/python"
mkdir -p "$root/usr/bin"
ln -s /opt/robotd/bin/robotd "$root/usr/bin/robotd"
while read -r source target; do
    install -D -m 644 "$REPO/$source" "$root/$target"
done <<'LIST'
systemd/robotd.service usr/lib/systemd/system/robotd.service
systemd/robotd-halt.service usr/lib/systemd/system/robotd-halt.service
systemd/robotd-heartbeat.service usr/lib/systemd/system/robotd-heartbeat.service
systemd/robotd-kiosk.service usr/lib/systemd/system/robotd-kiosk.service
systemd/robotd-mcp.service usr/lib/systemd/system/robotd-mcp.service
systemd/robotd-a2a.service usr/lib/systemd/system/robotd-a2a.service
systemd/backoff.conf opt/robotd/share/backoff.conf
systemd/no-landlock.conf opt/robotd/share/no-landlock.conf
systemd/wifi.conf usr/lib/NetworkManager/conf.d/robotd.conf
systemd/robotd-chat.service usr/lib/systemd/system/robotd-chat.service
systemd/robotd-fleet.service usr/lib/systemd/system/robotd-fleet.service
systemd/robotd-workspace.service usr/lib/systemd/system/robotd-workspace.service
systemd/robotd-driver@.service usr/lib/systemd/system/robotd-driver@.service
systemd/robotd-driver@.socket usr/lib/systemd/system/robotd-driver@.socket
systemd/robotd-csi.socket usr/lib/systemd/system/robotd-csi.socket
systemd/robotd-csi@.service usr/lib/systemd/system/robotd-csi@.service
systemd/sysusers.conf usr/lib/sysusers.d/robotd.conf
systemd/tmpfiles.conf usr/lib/tmpfiles.d/robotd.conf
systemd/70-robotd.rules usr/lib/udev/rules.d/70-robotd.rules
systemd/avahi.xml etc/avahi/services/robotd.service
LICENSE usr/share/doc/robotd/copyright
LIST
(cd "$REPO/docs" && find . -name '*.md' -exec cp --parents -t "$root/usr/share/doc/robotd" {} +)
chmod -R u=rwX,go=rX "$root"
hardlink --quiet --ignore-time "$venv/lib"

size=$(du -sk "$root" | cut -f1)
install -D -t "$root/DEBIAN" "$HERE"/deb/{postinst,prerm,postrm}
install -m 644 -t "$root/DEBIAN" "$HERE"/deb/{conffiles,triggers}
sed "s/@VERSION@/$VERSION/; s/@SIZE@/$size/" "$HERE/deb/control" >"$root/DEBIAN/control"
(cd "$root" && find opt usr -type f -exec md5sum {} + >DEBIAN/md5sums)
mkdir -p "$OUT"
dpkg-deb --root-owner-group -Zzstd -z9 --build "$root" "$DEB" >/dev/null
say "Built $DEB"
