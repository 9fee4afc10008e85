#!/bin/sh
# Git's hook for each ref in a push. Any other branch would be overwritten by the next sync.
git config --get-all brood.gitops | grep -qxF -e "$1" && exit
echo "only a GitOps branch takes pushes here; push $1 to upstream" >&2
exit 1
