# shellcheck shell=sh
# Finds the images, and gives NAME=TREE for each. Git's ID of a directory tells whether it has changed.
cd /work/source || exit
[ -d "$MANIFESTS" ] || fail "the commit has no directory $MANIFESTS; add manifests there, or set build.manifests"
if [ -z "$(find "./$MANIFESTS" -maxdepth 1 \( -name Chart.yaml -o -name kustomization.yaml -o -name kustomization.yml \
  -o -name Kustomization \))" ]; then
  nested=$(find "./$MANIFESTS" -mindepth 2 \( -name '*.yaml' -o -name '*.yml' -o -name '*.json' \) -print -quit)
  [ -z "$nested" ] ||
    fail "Argo CD reads no subdirectory, so it would not deploy ${nested#./}; move it up, or list it in ${MANIFESTS%/}/kustomization.yaml"
fi
planned=
for directory in "${IMAGES%/}"/*; do
  [ -e "$directory/Dockerfile" ] || [ -e "$directory/Containerfile" ] || continue
  name=${directory##*/}
  echo "$name" | grep -qxE '[a-z0-9]+(-[a-z0-9]+)*' || fail "name $directory with small letters, digits and dashes"
  planned="$planned $name=$(git rev-parse "HEAD:$directory")"
done
for name in $(git grep -hoE 'lab\.invalid/[A-Za-z0-9_-]+' -- "$MANIFESTS" | cut -d / -f 2 | sort -u); do
  case $planned in
  *" $name="*) ;;
  *) fail "a manifest names lab.invalid/$name, and there is no $IMAGES/$name/Dockerfile" ;;
  esac
done
# Tekton's results hold 4 KiB.
[ "$(echo "$planned" | wc -w)" -le 20 ] || fail "there are over 20 images; divide them among lanes"
printf %s "$planned " | tee "$RESULT"
