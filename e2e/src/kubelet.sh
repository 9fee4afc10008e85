#!/bin/sh
# Runs containerd and a kubelet in namespaces, with their configuration in the working directory. They join
# the network namespace of the process $network_owner. If the file `links` exists, they get a dedicated namespace
# on that process's bridge instead, with their own CNI configuration and kube-proxy.
set -eu
network_owner=$1 name=$2 address=$3 plugins=$4

if [ $$ != 1 ]; then
  # Each hierarchy gets a cgroup that the kubelet sees as its root.
  memberships=$(cat /proc/self/cgroup)
  echo "$memberships" | while IFS=: read -r _ controllers path; do
    top=/sys/fs/cgroup/${controllers#name=}
    [ -e "$top/cgroup.procs" ] || continue
    [ -n "$controllers" ] && [ -d "$top$path" ] || path=
    cgroup=$top$path/brood-kubelet-$$
    mkdir "$cgroup"
    echo "$cgroup" >>cgroups
    for file in cpuset.cpus cpuset.mems; do
      [ "$controllers" != cpuset ] || cat "$cgroup/../$file" >"$cgroup/$file"
    done
    echo $$ >"$cgroup/cgroup.procs"
    echo "$controllers" >>hierarchies
  done
  net_flag=
  [ ! -e links ] || net_flag=--net
  exec nsenter --target "$network_owner" --mount --net env --chdir="$PWD" \
    unshare $net_flag --cgroup --uts --ipc --pid --mount-proc --kill-child sh ./kubelet.sh "$@" \
    3<"/proc/$network_owner/ns/net"
fi

umount --lazy /sys
mount -t sysfs none /sys
if grep -q . hierarchies; then
  mount -t tmpfs none /sys/fs/cgroup
  while read -r controllers; do
    mkdir "/sys/fs/cgroup/${controllers#name=}"
    mount -t cgroup -o "$controllers" none "/sys/fs/cgroup/${controllers#name=}"
  done <hierarchies
else
  mount -t cgroup2 none /sys/fs/cgroup
  mkdir /sys/fs/cgroup/init
  echo 1 >/sys/fs/cgroup/init/cgroup.procs
  sed 's/[a-z_]*/+&/g' /sys/fs/cgroup/cgroup.controllers >/sys/fs/cgroup/cgroup.subtree_control
fi

# The kubelet writes these host-wide sysctls, so they are masked with regular files.
for key in vm/overcommit_memory vm/panic_on_oom kernel/panic kernel/panic_on_oops \
  kernel/keys/root_maxkeys kernel/keys/root_maxbytes; do
  echo 0 >"sysctl-${key##*/}"
  [ ! -e "/proc/sys/$key" ] || mount --bind "sysctl-${key##*/}" "/proc/sys/$key"
done

mkdir run run/brood lib log
mount --bind /run/brood run/brood
mount --rbind run /run
mount --bind lib /var/lib
mount --bind log /var/log

if [ -e links ]; then
  ip link add eth0 type veth peer name "$name" netns /proc/1/fd/3
  nsenter --net=/proc/1/fd/3 ip link set "$name" up master hub0
  ip -batch links
  echo 1 >/proc/sys/net/ipv4/ip_forward

  # DaemonSets expect the CNI configuration and plugins at the standard paths.
  mkdir /run/etc /run/plugins
  mount -t tmpfs none /run/etc
  mkdir /run/etc/upper /run/etc/work
  mount -t overlay -o lowerdir=/etc,upperdir=/run/etc/upper,workdir=/run/etc/work none /etc
  mkdir -p /etc/cni/net.d
  mount -t tmpfs none /etc/cni/net.d
  cp 10-brood.conflist /etc/cni/net.d
  mount --bind -o ro "$plugins" /run/plugins
  mount -t tmpfs none /opt
  mkdir -p /opt/cni/bin
  mount --bind /run/plugins /opt/cni/bin

  bin/kube-proxy --kubeconfig /run/brood/cluster/system:kube-proxy.kubeconfig --proxy-mode nftables \
    --hostname-override "$name" --cluster-cidr 10.244.0.0/16 --conntrack-max-per-core 0 --oom-score-adj 0 &
fi
exec 3<&-
mount --make-rshared /

bin/containerd --config containerd.toml &
bin/kubelet --config kubelet.json --bootstrap-kubeconfig bootstrap --kubeconfig /var/lib/kubeconfig \
  --hostname-override "$name" --node-ip "$address"
