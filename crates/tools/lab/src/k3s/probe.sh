# shellcheck shell=sh disable=SC2154
# Reports the state of k3s on a host.
fact systemd test -d /run/systemd/system
fact binary sha256sum "$binary"
fact load systemctl show --value -p LoadState "$service"
fact active systemctl show --value -p ActiveState "$service"
fact "$restart_due" test -e "$job_dir/$restart_due"
fact config-file test -e /etc/rancher/k3s/config.yaml -o -e /etc/rancher/k3s/config.yaml.d
fact kubeconfig cat "$kubeconfig"
fact name echo "$node"
if systemctl is-active --quiet "$service" 2>/dev/null; then
  fact node "$binary" kubectl get node "$node" -o json --request-timeout=20s
fi
