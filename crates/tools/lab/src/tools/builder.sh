# shellcheck shell=sh disable=SC2154
# Provides one interface to buildah and docker. The node's registry, $endpoint, has no TLS.

ensure_builder() {
  command -v "$builder" >/dev/null && return
  if [ "$builder" = buildah ] && command -v apt-get >/dev/null; then
    echo "Installing buildah"
    apt-get update -q && DEBIAN_FRONTEND=noninteractive apt-get install -qy buildah crun && return
  fi
  fail "$builder is not on this machine; install it, or change buildMode"
}

# A separate store prevents an image on the host from being used as a base image.
run_buildah() {
  buildah --root "$store/root" --runroot "$store/run" "$@"
}

# transfer pull|push IMAGE [OPTION_FOR_BUILDAH]
transfer() {
  if [ "$builder" = docker ]; then
    docker "$1" -q "$2"
  elif [ "${2%%/*}" = "$endpoint" ]; then
    run_buildah "$1" -q ${3:+"$3"} --tls-verify=false "$2"
  else
    run_buildah "$1" -q ${3:+"$3"} "$2"
  fi
}

pull() {
  echo "Pulling $1"
  transfer pull "$1" --policy=always >/dev/null && return
  [ "$builder" = buildah ] || fail "cannot pull $1; check its name, and the proxy that Docker's daemon has in its own settings"
  fail "cannot pull $1; check its name and the proxy"
}

push() {
  echo "Pushing $1"
  transfer push "$1" >/dev/null && return
  [ "${1%%/*}" = "$endpoint" ] || fail "cannot push $1; check its name, and run \`$builder login\` as root on this machine"
  curl -fs --noproxy '*' --max-time 30 -o /dev/null "http://$endpoint/v2/" ||
    fail "cannot push $1, as the registry is not responding; run \`brood lab infra apply --confirm\`"
  [ "$builder" = buildah ] ||
    fail "cannot push $1; Docker's daemon needs $endpoint among its insecure-registries, and no proxy for it"
  fail "cannot push $1; see the registry's log, and whether its volume is full"
}

# copy SOURCE TARGET MANIFEST_URL METADATA_PATH
copy() {
  pull "$1"
  if [ "$builder" = docker ]; then docker tag "$1" "$2"; else run_buildah tag "$1" "$2"; fi
  push "$2"
  put "$4" "$1 $(digest_of "$3")"
}

# build IMAGE OPTION...: Builds from the uploaded archive and the base images that passed the policy.
build() {
  image=$1
  shift
  rm -rf context recipe
  tar -xf source.tar
  if [ "$builder" = docker ]; then
    docker build -t "$image" "$@" context
  else
    run_buildah build --pull-never --layers --isolation chroot -t "$image" "$@" context
  fi || fail "the build has failed"
  push "$image"
  rm -rf context recipe source.tar
}
