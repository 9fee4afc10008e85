# shellcheck shell=sh disable=SC2154
# Defines the steps of the job that installs k3s.

download() {
  echo "Downloading $1"
  curl -fsSL --connect-timeout "$connect_timeout" --max-time "$max_time" \
    --retry "$retry" --retry-delay "$retry_delay" --retry-all-errors -o "$2" "$1" ||
    fail "cannot download $1; check the URL and the proxy"
}

file_sha256() {
  sha256sum 2>/dev/null <"$1" | cut -d ' ' -f 1
}

# No downloaded file is executed, and the host is not modified, until this verification passes.
fetch_and_verify() {
  download "$sha256_url" checksums
  tr -d '\r' <checksums | grep -qiE "^$expected( +\*?([^ ]*/)?k3s(-arm64|-armhf)?)?\$" ||
    fail "expectedSha256 is not that of k3s in $sha256_url; check it and the version"
  if [ -e "$binary" ] && [ "$(file_sha256 "$binary")" = "$expected" ]; then
    rm -f k3s
  elif [ ! -e k3s ] || [ "$(file_sha256 k3s)" != "$expected" ]; then
    download "$binary_url" k3s
    [ "$(file_sha256 k3s)" = "$expected" ] ||
      fail "the download has the SHA-256 $(file_sha256 k3s), not expectedSha256; nothing was installed"
  fi
  download "$script_url" install.sh
}

install_k3s() {
  if [ -e k3s ]; then
    mkdir -p "$(dirname "$binary")"
    install -m 755 k3s "$binary.part"
    mv "$binary.part" "$binary"
    rm k3s
  fi
  [ "$service" = k3s ] || export INSTALL_K3S_NAME="${service#k3s-}"
  # The proxy variables are unset because the installer would persist them in a file that Brood does not
  # manage.
  env -u HTTP_PROXY -u HTTPS_PROXY -u NO_PROXY -u http_proxy -u https_proxy -u no_proxy \
    INSTALL_K3S_SKIP_DOWNLOAD=true INSTALL_K3S_SKIP_START=true \
    INSTALL_K3S_VERSION="$version" INSTALL_K3S_CHANNEL="$channel" sh install.sh server
}

restart_k3s() {
  echo "Starting $service"
  # k3s may report readiness before it rewrites these annotations, and the stale values would be reported as
  # drift.
  if systemctl is-active --quiet "$service"; then
    "$binary" kubectl annotate "node/$node" k3s.io/node-args- k3s.io/node-config-hash- >/dev/null 2>&1 || true
  fi
  systemctl daemon-reload
  systemctl enable --quiet "$service"
  if ! systemctl restart "$service"; then
    journalctl --no-pager -q -o cat -n 20 -u "$service"
    fail "$service does not start; check serverArgs and execStartPre, and see journalctl -u $service"
  fi
  for until in create 'jsonpath={.metadata.annotations.k3s\.io/node-args}' \
    "jsonpath={.status.capacity.pods}=$max_pods" condition=Ready; do
    "$binary" kubectl wait "node/$node" "--for=$until" --timeout=300s ||
      fail "the Node $node has not come up; check nodeStatusName, and see journalctl -u $service"
  done
}
