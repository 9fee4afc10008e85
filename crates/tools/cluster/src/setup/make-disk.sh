#!/bin/sh
# Runs in a Debian chroot that is also mounted at /mnt/tree, and builds /mnt/out/disk from it. The result is a
# raw disk that boots with both BIOS and UEFI. No loop device is needed.
set -eu
cd /mnt/out

# A VirtualMachine receives its DNS servers only through DHCP.
systemctl --quiet enable systemd-resolved
ln -s ../run/systemd/resolve/resolv.conf /etc/resolv.conf

kernel=$(basename /boot/vmlinuz-*)
cat >grub.cfg <<EOF
search --no-floppy --label root --set root
linux /boot/$kernel root=LABEL=root rw console=tty0 console=ttyS0 quiet no_timer_check
initrd /boot/initrd.img-${kernel#vmlinuz-}
boot
EOF
grub() {
  grub-mkimage --config grub.cfg --prefix /boot "$@" part_msdos ext2 search linux boot
}

truncate --size 1G disk
printf 'start=1MiB, size=8MiB, type=ef\nstart=9MiB, type=83, bootable\n' | sfdisk --quiet disk

# With an MBR, GRUB's first stage expects the rest in the sectors that follow it.
grub --format i386-pc --output core.img biosdisk
dd if=/usr/lib/grub/i386-pc/boot.img of=disk bs=440 count=1 conv=notrunc status=none
dd if=core.img of=disk bs=512 seek=1 conv=notrunc status=none

mkdir -p EFI/BOOT
grub --format x86_64-efi --output EFI/BOOT/BOOTX64.EFI efi_gop
mformat -i disk@@1M -T 16384 ::
mcopy -i disk@@1M -s EFI ::

mke2fs -q -t ext4 -L root -E offset=$((9 << 20)),nodiscard -d /mnt/tree disk 1015M
