# shellcheck shell=sh
# Prints the size of the file $1 on one line, followed by up to $3 bytes starting at the 1-based offset $2.
set -e
if [ -e "$1" ] && [ ! -f "$1" ]; then
    echo "the path is not a regular file; use a command" >&2
    exit 1
fi
stat -Lc %s "$1"
exec <"$1"
tail -c "+$2" | head -c "$3"
