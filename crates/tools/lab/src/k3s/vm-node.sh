# shellcheck shell=sh disable=SC2154
# Installs Brood and restarts its services.
if [ -e brood ]; then
  install -m 755 brood "$binary.part"
  mv "$binary.part" "$binary"
  rm brood
fi
# Brood searches the standard CNI plugin directory, and only k3s ships the flannel plugin.
if [ ! -e /opt/cni/bin ]; then
  mkdir -p /opt/cni
  ln -sfn "$k3s_data/data/cni" /opt/cni/bin
fi
"$binary" setup
"$binary" install --kubeconfig "$kubeconfig"
systemctl daemon-reload
# shellcheck disable=SC2086
systemctl enable --quiet $services && systemctl restart $services
