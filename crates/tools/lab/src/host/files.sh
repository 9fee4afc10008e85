# shellcheck shell=sh

# remove_managed_file PATH HEADER BACKUP: Removes a file that still has Brood's header, and restores its backup.
remove_managed_file() {
  [ ! -e "$1" ] || [ "$(head -n 1 "$1")" = "$2" ] || return 0
  if [ -e "$3" ]; then mv -f "$3" "$1"; else rm -f "$1"; fi
}
