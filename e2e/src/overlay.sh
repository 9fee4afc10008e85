#!/bin/sh
# A Flannel-style VXLAN overlay, because Flannel itself is unavailable without its images. It configures this
# node with one rule of each kind that a real CNI leaves behind. A node's pod CIDR is 10.99.N.0/24, where N is
# the last octet of its address. The arguments are the CNI configuration directory, the IPAM lease directory
# and the name of the configuration file.
set -eu
# BusyBox's shell would otherwise run its built-in `ip` applet.
ip() { /sbin/ip "$@"; }
octet=$(ip -o -4 address show dev eth0 | sed 's/.*inet 10\.87\.0\.\([0-9]*\).*/\1/')

if ! ip link show overlay.1 >/dev/null 2>&1; then
  ip link add overlay.1 address "$(printf 02:00:00:00:00:%02x "$octet")" up type vxlan id 1 dstport 8472 dev eth0 nolearning
  ip address add "10.99.$octet.0/32" dev overlay.1
  for peer in 11 111 112 113; do
    [ "$peer" != "$octet" ] || continue
    mac=$(printf 02:00:00:00:00:%02x "$peer")
    bridge fdb add "$mac" dev overlay.1 dst "10.87.0.$peer"
    ip neighbour add "10.99.$peer.0" lladdr "$mac" dev overlay.1
    ip route add "10.99.$peer.0/24" via "10.99.$peer.0" dev overlay.1 onlink
  done
  ip rule add priority 77 fwmark 77 table 77
  ip route add blackhole default table 77
  iptables-nft -t nat -N OVERLAY-NAT
  iptables-nft -t nat -A OVERLAY-NAT -s "10.99.$octet.0/24" ! -d 10.99.0.0/16 -j MASQUERADE
  iptables-nft -t nat -A POSTROUTING -j OVERLAY-NAT
  ip6tables-nft -A FORWARD -m comment --comment 'overlay forward' -j ACCEPT
  nft add table inet overlay
fi

cat >"$1/.overlay" <<EOF
{"cniVersion": "0.4.0", "name": "overlay", "type": "bridge", "bridge": "overlay0", "isDefaultGateway": true,
 "hairpinMode": true, "mtu": 1450, "ipam": {"type": "host-local", "subnet": "10.99.$octet.0/24", "dataDir": "$2"}}
EOF
mv "$1/.overlay" "$1/$3"
