#!/usr/bin/env bash
# Sets up a repository with a failing test once, tries all patches concurrently in separate forks, and saves
# the VM in which the tests pass. Usage: run.sh [NAME]
set -euo pipefail
name=${1:-agenda}
example_dir=$(dirname "$0")
patches=("$example_dir"/patches/*.diff)

run_tests() {
    brood exec "$1" -- sh -c 'cd /repository && python3 -B -m unittest'
}

# The image has no `patch`, so the patch is applied on the host and the result is copied in.
try_patch() {
    patch --silent --output=- "$example_dir/repository/agenda.py" "$2" | brood exec -i "$1" -- tee /repository/agenda.py
    run_tests "$1"
}

brood run "$name" --image debian --memory 256Mi --cpu 500m --snapshot-policy never --ttl 1h
trap 'brood rm "$name"' EXIT
tar -C "$example_dir" -c repository | brood exec -i "$name" -- tar -x -C /
if run_tests "$name" 2>&1; then
    echo "The tests pass already." >&2
    exit 1
fi

names=$(brood fork "$name" --count ${#patches[@]})
mapfile -t forks <<<"$names"
attempts=()
for index in "${!patches[@]}"; do
    try_patch "${forks[index]}" "${patches[index]}" &>/dev/null &
    attempts+=($!)
done

winner=
for index in "${!patches[@]}"; do
    result=fails
    if wait "${attempts[index]}"; then
        result=passes winner=${winner:-${forks[index]}}
    fi
    echo "${forks[index]}: ${patches[index]##*/} $result"
done
if [[ -z $winner ]]; then
    echo "No patch makes the tests pass." >&2
    exit 1
fi

brood snapshot save "$winner" "$name-fixed"
echo "Continue from that VM with: brood run next --image $name-fixed --memory 256Mi"
