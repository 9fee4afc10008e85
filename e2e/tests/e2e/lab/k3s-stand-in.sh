#!/bin/sh
# A fake k3s service that records its arguments and reports them in a Node object, as k3s does.
set -eu
node=/run/k3s-node.json
case "$1 ${2:-}" in
'kubectl wait') test -e $node ;;
'kubectl get') cat $node ;;
server*)
  case $* in *--unknown*) echo 'flag provided but not defined: -unknown' && exit 1 ;; esac
  echo "${HTTPS_PROXY:-direct}" >>/root/starts
  pods=$(echo "$*" | sed 's/.*max-pods=//')
  arguments=$(printf '%s\n' "$@" | sed 's/^\(--[^=]*\)=/\1\n/' | sed 's/.*/\\"&\\"/' | paste -s -d ,)
  cat >$node <<END
{"metadata": {"name": "$(uname -n)", "annotations": {"k3s.io/node-args": "[$arguments]"}},
 "status": {"capacity": {"pods": "$pods"}, "conditions": [{"type": "Ready", "status": "True"}],
  "addresses": [{"type": "InternalIP", "address": "192.0.2.1"}],
  "nodeInfo": {"kubeletVersion": "v1.34.1+k3s1", "architecture": "amd64"}}}
END
  mkdir -p /etc/rancher/k3s
  echo '{"clusters": [{"cluster": {"server": "https://127.0.0.1:6443"}}], "users": [{"user": {"token": "s3same"}}]}' \
    >/etc/rancher/k3s/k3s.yaml
  systemd-notify --ready
  exec sleep infinity
  ;;
esac
