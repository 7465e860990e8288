#!/bin/bash
# Builds the flashable image from the package that deb.sh made. `make image` runs both.
# shellcheck source-path=SCRIPTDIR
. "$(dirname "$0")/common.sh"

[ "$(id -u)" = 0 ] || die "Building the image needs root. Run: sudo make image"
[ -f "$DEB" ] || die "$DEB is missing. Run: make deb"
[ "${1:-}" = --unshared ] || exec unshare --mount "$0" --unshared
emulate_arm64

mkdir -p "$CACHE"
exec 9>"$CACHE/lock"
flock -n 9 || die "Another build is using $CACHE. Wait for it, or set CACHE_DIR."
[ "$(df --output=avail -BG "$CACHE" | tail -1 | tr -dc 0-9)" -ge 6 ] ||
    die "$CACHE has under 6 GB free. Make room, or set CACHE_DIR."
work=$CACHE/work
root=$work/root
rm -rf "$work"
mkdir "$work"

base=$CACHE/base-$SUITE-$(digest base.sh packages.txt)
if [ ! -d "$base" ]; then
    say "Bootstrapping Debian $SUITE. This is slow, and is kept for later builds"
    "$HERE/base.sh" "$work/base"
    rm -rf "$CACHE"/base-* "$CACHE"/initrd-*
    mv "$work/base" "$base"
fi

say "Copying the base"
cp -a --reflink=auto "$base" "$root"
tar -C "$HERE/rootfs" --owner=0 --group=0 --mode=u=rwX,go=rX -c . | tar -C "$root" --no-overwrite-dir -x
install -D -m 644 "$REPO/systemd/journald.conf" "$root/etc/systemd/journald.conf.d/robotd.conf"
install -D -m 644 "$REPO/systemd/watchdog.conf" "$root/etc/systemd/system.conf.d/robotd.conf"
mkdir -p "$root"/media/{root,data} "$root/boot/firmware/overlays"
dtc -q -@ -o "$root/boot/firmware/overlays/bcm2712d0.dtbo" "$HERE/bcm2712d0.dts"

kernel=$(ls "$root/usr/lib/modules")
initrd=$CACHE/initrd-$(digest rootfs/etc/initramfs-tools)
if [ ! -f "$initrd" ]; then
    say "Making the initramfs, which is also kept"
    inside "$root" mkinitramfs -o /tmp/initrd "$kernel"
    rm -f "$CACHE"/initrd-*
    mv "$root/tmp/initrd" "$initrd"
fi
cp "$initrd" "$root/boot/initrd.img-$kernel"

say "Installing robotd"
cp "$DEB" "$root/tmp/robotd.deb"
cp "$HERE/configure.sh" "$root/tmp/"
inside "$root" sh /tmp/configure.sh "$SUITE"

name=robotd-$VERSION-arm64
rm -f "$OUT/$name".* "$OUT/SHA256SUMS"
{
    dpkg-query --admindir="$root/var/lib/dpkg" -Wf 'deb ${Package} ${Version}\n'
    site=$root/opt/robotd/lib/$(readlink "$root/usr/bin/python3")/site-packages
    libraries "$site" | sed 's/^/python /'
} >"$OUT/$name.packages.txt"

say "Writing and compressing the card"
genimage --loglevel 0 --config "$HERE/genimage.cfg" --rootpath "$root" --tmppath "$work/tmp" --outputpath "$work"
zstd --quiet -T0 -10 "$work/card.img" -o "$work/card.img.zst"
mv "$work/card.img.zst" "$OUT/$name.img.zst"
python3 "$HERE/manifest.py" "$work/card.img" "$OUT/$name.img.zst" "$VERSION" "${IMAGE_URL:-}" \
    >"$OUT/$name.rpi-imager-manifest"
(cd "$OUT" && sha256sum "$name".{img.zst,packages.txt} "${DEB##*/}" >SHA256SUMS)
rm -rf "$work"
say "Built $OUT/$name.img.zst, $(($(stat -c %s "$OUT/$name.img.zst") / 1000000)) MB"
