# shellcheck shell=sh
# Builds and pushes each planned image, unless one can be reused, and gives NAME=TREE=DIGEST for each.
cd /work/source || exit
export CONTAINERS_REGISTRIES_CONF=/work/registries.conf BUILDAH_ISOLATION=chroot TMPDIR=/work
{
  echo 'unqualified-search-registries = ["docker.io"]'
  printf '[[registry]]\nlocation = "%s"\ninsecure = true\n' "$REGISTRY"
  [ "$ENDPOINT" = "$REGISTRY" ] ||
    printf '[[registry]]\nprefix = "%s"\nlocation = "%s"\ninsecure = true\n' "$ENDPOINT" "$REGISTRY"
  [ "$REUSE_MIRROR" = false ] ||
    printf '[[registry]]\nlocation = "docker.io"\n[[registry.mirror]]\nlocation = "%s"\ninsecure = true\n' "$REGISTRY"
} >"$CONTAINERS_REGISTRIES_CONF"
# What `RUN --mount=type=cache` mounts is kept there.
[ "$REUSE_DEPENDENCIES" = false ] || TMPDIR=/cache

builder() {
  buildah --root /work/storage --runroot /work/run --storage-driver overlay "$@"
}

earlier=
if [ "$REUSE_CATALOG" = true ] && git fetch -q --depth 1 "$READ_URL" "refs/heads/$GITOPS" 2>/dev/null; then
  earlier=$(git grep -h '"tree"' FETCH_HEAD -- "$EARLIER_CATALOGS" || true)
fi

built=
for entry in $PLANNED; do
  name=${entry%=*}
  tree=${entry#*=}
  # One commit gives other images under the same names when it is built from another directory.
  tag=$COMMIT-$(printf %.12s "$tree")
  manifests=http://$REGISTRY/v2/$LANE/$name/manifests
  digest=$(echo "$earlier" | sed -n "s/^ *\"$name\": {\"tree\": \"$tree\".*@\(sha256:[0-9a-f]*\)\".*/\1/p" | tail -n 1)
  if [ -n "$digest" ] && digest_of "$manifests/$digest" >/dev/null 2>&1; then
    echo "$name has not changed"
  elif [ "$REUSE_IMAGES" = true ] && digest=$(digest_of "$manifests/$tag" 2>/dev/null); then
    echo "$name is already built from this commit"
  else
    echo "Building $name"
    set -- --no-cache
    [ "$REUSE_LAYERS" = false ] ||
      set -- --layers --cache-from "$REGISTRY/$LANE/$name/cache" --cache-to "$REGISTRY/$LANE/$name/cache"
    builder build "$@" -t "localhost/$name" "./$IMAGES/$name" || fail "the build of $name has failed"
    builder push -q --digestfile /work/digest "localhost/$name" "docker://$REGISTRY/$LANE/$name:$tag" ||
      fail "the push of $name to the registry has failed"
    digest=$(cat /work/digest)
  fi
  built="$built $entry=$digest"
done
printf %s "$built " >"$RESULT"
