# shellcheck shell=sh
# Commits the catalog, and the manifests with their images filled in, to the GitOps branch of the mirror.
git init -q /work/gitops
cd /work/gitops || exit
git config user.name 'brood lab'
git config user.email lab@brood.invalid
# shellcheck disable=SC2016
git config credential.helper '!f() { echo "username=$GIT_USER"; echo "password=$GIT_PASSWORD"; }; f'

write_catalog() {
  mkdir -p "$(dirname "$CATALOG")"
  comma=
  {
    printf '{\n  "format": 1,\n  "commit": "%s",\n  "images": {' "$COMMIT"
    for entry in $BUILT; do
      name=${entry%%=*}
      rest=${entry#*=}
      printf '%s\n    "%s": {"tree": "%s", "image": "%s"}' "$comma" "$name" "${rest%=*}" "$PREFIX/$name@${rest#*=}"
      comma=,
    done
    printf '\n  }\n}\n'
  } >"$CATALOG"
}

write_manifests() {
  rm -rf "./$GITOPS_PATH"
  mkdir -p "$GITOPS_PATH" "$(dirname "$APPLICATION_FILE")"
  cp -R "/work/source/$MANIFESTS/." "$GITOPS_PATH"
  for entry in $BUILT; do
    name=${entry%%=*}
    find "./$GITOPS_PATH" -type f -exec sed -i -E \
      "s#lab\.invalid/$name(:[A-Za-z0-9_.-]+)?([^A-Za-z0-9_-]|\$)#$PREFIX/$name@${entry##*=}\2#g" {} +
  done
  printf %s "$APPLICATION" >"$APPLICATION_FILE"
}

# A slow build must not replace what a later one has deployed. A push that comes after this look fails ours.
check_turn() {
  [ -e "$CATALOG" ] || return 0
  deployed=$(sed -n 's/^ *"commit": "\([0-9a-f]*\)".*/\1/p' "$CATALOG")
  turns=$(git ls-remote --sort=version:refname "$WRITE_URL" "refs/builds/$GITOPS/*") ||
    fail "the mirror does not answer at $WRITE_URL"
  later=$(echo "$turns" | cut -f 1 | grep -xF -e "$COMMIT" -e "$deployed" | tail -n 1)
  [ "${later:-$COMMIT}" = "$COMMIT" ] ||
    fail "a later build has deployed $deployed, which stays; to go back, run \`brood lab build --commit $COMMIT\`"
}

# Another run may push first.
for _ in 1 2 3 4 5; do
  tip=$(git ls-remote "$WRITE_URL" "refs/heads/$GITOPS") || fail "the mirror does not answer at $WRITE_URL"
  if [ -n "$tip" ]; then
    git fetch -q "$WRITE_URL" "refs/heads/$GITOPS"
    git reset -q --hard FETCH_HEAD
  fi
  [ "$DEPLOY" = false ] || check_turn
  write_catalog
  [ "$DEPLOY" = false ] || write_manifests
  git add --all --force
  git diff --cached --quiet || git commit -q -m "Build $COMMIT"
  if git push -q "$WRITE_URL" "HEAD:refs/heads/$GITOPS"; then
    git rev-parse HEAD | tr -d '\n' | tee "$RESULT"
    exit
  fi
done
fail "the mirror refuses the push to the GitOps branch"
