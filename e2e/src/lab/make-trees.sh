#!/bin/sh
# make-trees STAND_IN_SCRIPT REGISTRY CONTAINER_RUNTIME...: Creates the root file systems of the lab images in
# the working directory. Packages are only extracted, for speed, so this script replaces their maintainer
# scripts.
set -eu
umask 022
script=$1 registry=$2
shift 2

packages=git,openssh-client,openssh-server,buildah,curl,corkscrew,lighttpd,lighttpd-mod-openssl,tinyproxy-bin
mmdebstrap --quiet --variant=extract --keyring /usr/share/keyrings/debian-archive-keyring.gpg \
  --include="$packages,busybox-static,dash,coreutils,util-linux,tar,sed,grep,findutils" bookworm tools
mkdir downloads docker
(cd downloads && apt-get download -qq docker.io 2>/dev/null && dpkg-deb --extract docker.io_*.deb . && mv usr/*bin/* ../docker)
cp "$@" docker
rm -r downloads

cd tools
rm -rf usr/share/doc usr/share/man usr/share/locale usr/share/info usr/share/perl* usr/bin/perl* \
  usr/lib/*/perl* usr/lib/*/libperl* usr/lib/*/gconv var/cache var/lib/dpkg etc/apt dev
mkdir -p root tmp var/tmp run/sshd
chmod 1777 tmp var/tmp
printf '%s\n' root:x:0:0::/root:/bin/sh sshd:x:100:65534::/run/sshd:/bin/false nobody:x:65534:65534::/:/bin/false >etc/passwd
printf '%s\n' root:x:0: nogroup:x:65534: >etc/group
cd ..

mkdir -p stand-in/bin stand-in/sbin stand-in/www stand-in/tmp stand-in/etc
chmod 1777 stand-in/tmp
cp tools/etc/passwd tools/etc/group stand-in/etc
cp tools/bin/busybox tools/usr/bin/tinyproxy "$registry" stand-in/bin
(cd tools && cp -L --parents lib64/ld-linux-* lib/*/libc.so.6 ../stand-in)
chroot stand-in /bin/busybox --install -s /bin
printf %s "$script" >stand-in/bin/stand-in
chmod 755 stand-in/bin/stand-in
ln -s stand-in stand-in/bin/sing-box
ln -s ../bin/stand-in stand-in/sbin/tini
touch stand-in/www/health stand-in/www/readiness

# This sandbox image listens on no port, so several pods can use the host network.
mkdir pause
cp tools/bin/busybox pause
printf '#!/busybox sh\nexec /busybox sleep inf\n' >pause/pause
chmod 755 pause/pause

mkdir -p base/bin base/etc base/tmp
cp tools/etc/passwd tools/etc/group base/etc
cp tools/bin/busybox base/bin
chroot base /bin/busybox --install -s /bin
