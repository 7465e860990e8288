#!/bin/sh
# Runs inside the new root, once the files of rootfs/ are in it. $1 is the Debian suite.
set -eu

# Debian's stock sources, in place of the builder's. Backports is for the kernel's updates.
rm -f /etc/apt/sources.list /etc/apt/sources.list.d/* /etc/apt/apt.conf.d/*mmdebstrap
uri=$(sed -n 's/^URIs: //p' /usr/share/doc/apt/examples/debian.sources | head -1)
{
    sed '/^#/d; s/^Types: .*/Types: deb/; s/^Components: .*/Components: main non-free-firmware/' \
        /usr/share/doc/apt/examples/debian.sources
    printf '\nTypes: deb\nURIs: %s\nSuites: %s-backports\nComponents: main non-free-firmware\n' "$uri" "$1"
    echo "Signed-By: /usr/share/keyrings/debian-archive-keyring.gpg"
} >/etc/apt/sources.list.d/debian.sources
ln -sf ../run/systemd/resolve/stub-resolv.conf /etc/resolv.conf
# systemd-resolved set the builder's aside when it was installed.
rm -f /etc/.resolv.conf.systemd-resolved.bak

# Left unset, these would be guessed from the builder's hardware. A Pi 4 does not boot with the default CMA.
printf '%s\n' ROOTPART=LABEL=robotd-root CONSOLES=tty0 CMA=0 >>/etc/default/raspi-firmware
DEB_MAINT_PARAMS=configure /etc/kernel/postinst.d/z50-raspi-firmware
/etc/kernel/postinst.d/z60-robotd-pi5
test -s /boot/firmware/config.txt

dpkg --install /tmp/robotd.deb

systemctl --quiet enable systemd-networkd.service grow-data.service robotd-kiosk.service
# The robot must start without a network, and no timer may load the Pi while it moves.
systemctl --quiet mask systemd-networkd-wait-online.service apt-daily.timer apt-daily-upgrade.timer

# What must differ from one robot to the next is made at first boot.
: >/etc/machine-id
rm -f /etc/ssh/ssh_host_* /var/lib/dbus/machine-id /var/lib/systemd/random-seed /var/lib/systemd/credential.secret

rm -rf /etc/dpkg/dpkg.cfg.d/*mmdebstrap /var/lib/apt/lists/* /var/cache/apt/*.bin /var/cache/debconf/*-old \
    /var/lib/dpkg/*-old /tmp/* /run/*
find /var/log -type f -delete
