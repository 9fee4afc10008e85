# shellcheck shell=sh
# Checks out the pinned commit from the mirror. There is no other place to look.
git init -q /work/source
cd /work/source || exit
git fetch -q --depth 1 "$READ_URL" "$STAGE_PREFIX/$COMMIT" || {
  git ls-remote -q "$READ_URL" HEAD >/dev/null || fail "the mirror does not answer at $READ_URL"
  fail "missing object: the mirror has no $STAGE_PREFIX/$COMMIT; start builds with \`brood lab build\`, which pins it"
}
[ "$(git rev-parse FETCH_HEAD)" = "$COMMIT" ] || fail "missing object: $STAGE_PREFIX/$COMMIT names another commit"
git checkout -q FETCH_HEAD
