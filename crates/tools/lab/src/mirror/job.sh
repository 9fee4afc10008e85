#!/bin/sh
# job sync|pin|pin-to-deploy|flush: the only code that talks to upstream.
#
#   refs/upstream/B   upstream's branch B, as of the last fetch
#   refs/heads/B      what the mirror serves
#   refs/flushed/B    the last commit of a GitOps branch that upstream is known to have had
#   refs/builds/B/N   the Nth commit that was pinned to be deployed to a GitOps branch
#
# The result is the pod's termination message.
set -eu

fail() {
  echo "$*" >&2
  exit 1
}

commit_of() {
  git rev-parse -q --verify "$1^{commit}" || true
}

# Whether $2 is $1 or comes after it.
is_within() {
  [ -n "$2" ] && git merge-base --is-ancestor "$1" "$2"
}

over() {
  proxy=$1
  shift
  ssh="ssh -F none -i /etc/secrets/key -o IdentitiesOnly=yes -o BatchMode=yes -o ConnectTimeout=30"
  ssh="$ssh -o ServerAliveInterval=15 -o StrictHostKeyChecking=yes -o UserKnownHostsFile=/etc/secrets/known_hosts"
  [ -z "$proxy" ] || ssh="$ssh -o 'ProxyCommand=corkscrew $PROXY_HOST $PROXY_PORT %h %p ${PROXY_LOGIN:+/tmp/proxy-login}'"
  # shellcheck disable=SC2016
  GIT_SSH_COMMAND=$ssh https_proxy=$proxy HTTPS_PROXY=$proxy no_proxy='' NO_PROXY='' git \
    -c http.lowSpeedLimit=1 -c http.lowSpeedTime=60 \
    -c 'credential.helper=!f() { echo "username=$GIT_USER"; echo "password=$(cat /etc/secrets/token)"; }; f' "$@"
}

upstream() {
  over "${PROXY:-}" "$@" && return
  [ -n "${PROXY:-}" ] && [ "$PROXY_REQUIRED" = false ] || return
  echo "Trying again with no proxy"
  over '' "$@"
}

open_repository() {
  export GIT_DIR="/cache/$REPOSITORY" GIT_TERMINAL_PROMPT=0
  export GIT_AUTHOR_NAME='brood lab' GIT_AUTHOR_EMAIL=lab@brood.invalid
  export GIT_COMMITTER_NAME='brood lab' GIT_COMMITTER_EMAIL=lab@brood.invalid
  [ ! -e /etc/mirror/ca.crt ] || export GIT_SSL_CAINFO=/etc/mirror/ca.crt
  printf %s "${PROXY_LOGIN:-}" >/tmp/proxy-login
  mkdir -p "$GIT_DIR"
  exec 9>"$GIT_DIR/job.lock"
  flock 9
  git init -q --bare --initial-branch "$BRANCH"
  git config core.hooksPath /etc/mirror
  git config core.fsync committed,reference
  git config gc.autoDetach false
  git config receive.denyDeletes true
  git config receive.denyNonFastForwards true
  git config --fixed-value transfer.hideRefs refs/upstream refs/upstream
  git config --fixed-value transfer.hideRefs refs/flushed refs/flushed
  git config --fixed-value brood.gitops "refs/heads/$GITOPS" "refs/heads/$GITOPS"
  upstream fetch -q --prune --no-tags -- "$UPSTREAM" '+refs/heads/*:refs/upstream/*' ||
    fail "cannot fetch from $UPSTREAM; check source.repository, githubTransport and the proxy"
}

# A GitOps branch follows upstream only when that loses nothing. Each update names the old value,
# so a push that arrives meanwhile fails this job, and is not overwritten.
follow() {
  theirs=$(commit_of "refs/upstream/$1")
  ours=$(commit_of "refs/heads/$1")
  [ -n "$theirs" ] || return 0
  if [ -z "$ours" ] || is_within "$ours" "$theirs" || is_within "$ours" "$(commit_of "refs/flushed/$1")"; then
    git update-ref "refs/heads/$1" "$theirs" "$ours"
    git update-ref "refs/flushed/$1" "$theirs"
  fi
}

sync_source() {
  head=$(commit_of "refs/upstream/$BRANCH")
  [ -n "$head" ] || fail "upstream has no branch $BRANCH; check source.branch"
  if git config --get-all brood.gitops | grep -qxF "refs/heads/$BRANCH"; then
    follow "$BRANCH"
  else
    git update-ref "refs/heads/$BRANCH" "$head"
  fi
  commit=$head
}

pin() {
  [ -z "$COMMIT" ] || commit=$(commit_of "$COMMIT")
  if [ -z "$commit" ] || ! git rev-list --quiet --objects --no-walk "$commit"; then
    fail "missing object: the mirror lacks ${COMMIT:-$commit} or part of it, even after a sync; push it to a branch upstream"
  fi
  git update-ref "$STAGE_PREFIX/$commit" "$commit"
}

# Builds may end in any order, so the Pipeline reads from these refs which commit was asked for last.
take_turn() {
  last=$(git for-each-ref --count 1 --sort=-version:refname --format '%(refname)' "refs/builds/$GITOPS/")
  [ -z "$last" ] || turn=${last##*/}
  [ -n "$last" ] && [ "$(commit_of "$last")" = "$commit" ] || turn=$((turn + 1))
  git update-ref "refs/builds/$GITOPS/$turn" "$commit"
}

# It never forces. If both sides have moved, it merges them.
flush() {
  theirs=$(commit_of "refs/upstream/$GITOPS")
  commit=$(commit_of "refs/heads/$GITOPS")
  [ -n "$commit" ] && [ "$commit" != "$theirs" ] || return 0
  if [ -n "$theirs" ] && ! is_within "$theirs" "$commit"; then
    tree=$(git merge-tree --write-tree --name-only --allow-unrelated-histories "$commit" "$theirs") ||
      fail "$(echo "$tree" | grep CONFLICT)
$GITOPS has changed both upstream and in the mirror, and both are kept; revert upstream's change, and flush again"
    merged=$(git commit-tree "$tree" -p "$commit" -p "$theirs" -m "Merge upstream's $GITOPS")
    git update-ref "refs/heads/$GITOPS" "$merged" "$commit"
    commit=$merged
  fi
  upstream push -q --no-verify -- "$UPSTREAM" "$commit:refs/heads/$GITOPS" ||
    fail "cannot push to $UPSTREAM, so the mirror keeps its commits; the key or token must be allowed to write"
  git update-ref "refs/upstream/$GITOPS" "$commit"
  git update-ref "refs/flushed/$GITOPS" "$commit"
}

served() {
  git for-each-ref refs/heads refs/flushed
}

open_repository
before=$(served)
turn=0
follow "$GITOPS"
case $1 in
sync) sync_source ;;
pin | pin-to-deploy)
  sync_source
  pin
  [ "$1" = pin ] || take_turn
  ;;
flush) flush ;;
esac

unflushed=0
ours=$(commit_of "refs/heads/$GITOPS")
theirs=$(commit_of "refs/upstream/$GITOPS")
[ -z "$ours" ] || unflushed=$(git rev-list --count "$ours" ${theirs:+"^$theirs"})
changed=true
[ "$(served)" != "$before" ] || changed=false
echo "{\"commit\":\"$commit\",\"turn\":$turn,\"unflushed\":$unflushed,\"changed\":$changed}" | tee /dev/termination-log
