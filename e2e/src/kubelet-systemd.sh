#!/bin/sh
# Runs systemd in the namespaces of a kubelet with a dedicated network, whose init process is $1. It runs as a
# user manager, because a system manager would reconfigure the real host's kernel. It uses the system unit
# directory and socket, so systemctl treats it as the system manager. Prints `ready` once it has started.
set -eu
if [ "$1" != inside ]; then
  while read -r cgroup; do
    [ ! -d "$cgroup/init" ] || cgroup=$cgroup/init
    echo $$ >"$cgroup/cgroup.procs"
  done <cgroups
  exec nsenter --target "$1" --mount --net --pid --uts --cgroup env --chdir="$PWD" sh "$0" inside "$2"
fi

hostname "$2"
mkdir usr-local-bin
mount --bind usr-local-bin /usr/local/bin
mkdir -p /etc/systemd /run/systemd/system /run/manager
mount -t tmpfs none /etc/systemd
mkdir /etc/systemd/system
for target in basic multi-user; do
  echo '[Unit]' >/etc/systemd/system/$target.target
done
printf '[Unit]\nWants=ready.service\n' >/etc/systemd/system/default.target
mkfifo /run/ready
printf '[Service]\nExecStart=sh -c "echo ready >/run/ready"\n' >/etc/systemd/system/ready.service
timeout 60 cat /run/ready &

export HOME=/run/manager XDG_RUNTIME_DIR=/run SYSTEMD_UNIT_PATH=/etc/systemd/system:/run/manager/.config/systemd/user
export SYSTEMD_GENERATOR_PATH=/run/manager SYSTEMD_ENVIRONMENT_GENERATOR_PATH=/run/manager
exec /lib/systemd/systemd --user --log-target=console --default-standard-output=inherit >&2
