#!/bin/sh
# Runs in a Debian chroot that has systemd installed, and configures it for booting.
set -eu

# These modules go in the initramfs because cloud-init searches for its volume only once, early in boot.
printf '%s\n' virtio_pci virtio_blk virtio_scsi ahci sd_mod sr_mod ext4 crc32c_generic >>/etc/initramfs-tools/modules
update-initramfs -u

# Each VM generates its own host keys and machine ID.
rm -f /etc/ssh/ssh_host_*
: >/etc/machine-id
mkdir /etc/systemd/system/ssh.service.d
cat >/etc/systemd/system/ssh.service.d/host-key.conf <<'EOF'
[Service]
ExecStartPre=
ExecStartPre=sh -c 'test -e $$0 || ssh-keygen -q -t ed25519 -N "" -f $$0' /etc/ssh/ssh_host_ed25519_key
EOF

cat >/etc/cloud/cloud.cfg.d/90-brood.cfg <<'EOF'
cloud_config_modules: [set-passwords, timezone, runcmd]
no_ssh_fingerprints: true
ssh: {emit_keys_to_console: false}
ssh_genkeytypes: [ed25519]
EOF
cat >/etc/systemd/network/80-dhcp.network <<'EOF'
[Match]
Name=en*
[Network]
DHCP=ipv4
EOF
systemctl enable systemd-networkd
systemctl disable systemd-resolved
systemctl mask systemd-networkd-wait-online apt-daily.timer apt-daily-upgrade.timer e2scrub_reap
