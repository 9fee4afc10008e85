# shellcheck shell=sh
# Runs the script $1 in the directory $2. A line or end of file on standard input kills every process that the
# script started. This shell is a session leader, and programs such as `timeout` create their own process
# groups in the session.
exec 3<&0 </dev/null
{
    read -r _ <&3
    read -r watcher _ </proc/self/stat
    groups=
    for file in /proc/[0-9]*/stat; do
        read -r fields <"$file" || continue
        # shellcheck disable=SC2086 # The fields are PID, state, PPID, PGID and SID.
        set -- ${fields%% *} ${fields##*) }
        [ "$5" = $$ ] || continue
        # Every process is stopped first, so that no script proceeds to its next command.
        [ "$1" = "$watcher" ] || [ "$1" = $$ ] || kill -STOP "$1"
        [ "$4" = $$ ] || groups="$groups -$4"
    done
    for group in $groups 0; do
        kill -KILL "$group"
    done
} >/dev/null 2>&1 &
cd -- "$2" && sh -c -- "$1" 3<&-
status=$?
kill -KILL $!
exit $status
