# shellcheck shell=sh
# Every role runs an echo server on port 7300. A witness or pioneer also relays input on port 7301 to the
# address on its first line, so that a probe can test inbound connections.
# probe.rs interprets the exit statuses.
is_in_target_range() {
  number=0
  for octet in $(echo "$1" | tr . ' '); do
    case $octet in *[!0-9]*) return 1 ;; esac
    number=$((number * 256 + octet))
  done
  for range in $RANGES; do
    [ "$number" -lt "${range%-*}" ] || [ "$number" -gt "${range#*-}" ] || return 0
  done
  return 1
}

if [ "$1" = relay ]; then
  read -r client_address && is_in_target_range "$client_address" && exec timeout 3 nc "$client_address" 7300
  exit
fi

trap exit TERM
nc -ll -p 7300 -e cat &
if [ "$1" != probe ]; then
  nc -ll -p 7301 -e sh -c "$SCRIPT" sh relay &
  wait
  exit
fi

is_in_target_range "$ADDRESS" || exit 10
# The payload exceeds one packet, which detects an MTU that is too large.
payload=$(seq 1000)
deadline=$(($(date +%s) + TIMEOUT_SECONDS))
check_echo() {
  until [ "$(printf '%b%s\n' "$3" "$payload" | timeout 3 nc "$1" "$2")" = "$payload" ]; do
    [ "$(date +%s)" -lt "$deadline" ] || exit "$4"
    sleep 0.2
  done
}
for server in $SERVERS; do
  if is_in_target_range "$server"; then
    check_echo "$server" 7300 '' 14
  else
    check_echo "$server" 7300 '' 11
    check_echo "$server" 7301 "$ADDRESS\n" 12
  fi
done
check_echo "$SERVICE" 7300 '' 13
