# shellcheck shell=sh
# Atomically replaces the file $1 with $2 bytes from standard input, only if all of them arrive.
set -e
target=$1
if [ -L "$target" ]; then
    # The x prevents command substitution from stripping a trailing newline of the name.
    target=$(readlink -f "$target" && echo x)
    target=${target%?x}
fi
if [ -e "$target" ] && [ ! -f "$target" ]; then
    echo "the path is not a regular file; use a command" >&2
    exit 1
fi
[ -d "${target%/*}/" ] || mkdir -p "${target%/*}/"
temp_file=$(mktemp "${target%/*}/.brood.XXXXXX")
trap 'rm -f "$temp_file"' EXIT
head -c "$2" >"$temp_file"
if [ "$(stat -c %s "$temp_file")" != "$2" ]; then
    echo "the content was truncated" >&2
    exit 1
fi
if [ -e "$target" ]; then
    attributes=$(stat -c '%u:%g %a' "$target")
    # Only root can change a file's owner.
    chown "${attributes% *}" "$temp_file" 2>/dev/null || true
    chmod "${attributes#* }" "$temp_file"
else
    chmod '=rw' "$temp_file"
fi
mv -f "$temp_file" "$target"
trap - EXIT
