# shellcheck shell=sh disable=SC2154
# Runs the registry as a Docker container on the host. Its images are stored in a volume that is never
# removed.

registry_facts() {
  fact docker docker version
  fact started docker container inspect -f '{{.State.Running}}' -- "$name"
  fact settings docker container inspect -f '{{or (index .Config.Labels "dev.brood.lab") ""}}' -- "$name"
}

registry_start() {
  docker start -- "$name"
}

registry_create() {
  if ! docker image inspect -- "$canonical" >/dev/null 2>&1; then
    docker pull -- "$image" || fail "Docker cannot pull $image; check localRegistry.image, and Docker's own proxy"
    docker tag -- "$image" "$canonical"
  fi
  docker rm -f -- "$name" >/dev/null 2>&1 || true
  docker run -d --restart always --name "$name" --label "dev.brood.lab=$settings" -p "$bind" \
    -v "$name:/var/lib/registry" -e REGISTRY_STORAGE_DELETE_ENABLED=true -- "$canonical"
}
