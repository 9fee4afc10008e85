# shellcheck shell=sh disable=SC2154
# A job is running exactly while its lock is held, so a crash cannot leave stale state.

job_is_running() {
  [ -e "$job_dir/lock" ] && ! flock -n -s "$job_dir/lock" true
}

job_facts() {
  fact running job_is_running
  fact status cat "$job_status"
  fact result cat "$job_dir/result"
  fact log tail -n "$1" "$job_log"
}

# job_start INPUTS SCRIPT
job_start() {
  mkdir -p "$job_dir" "$(dirname "$job_log")"
  chmod 700 "$job_dir"
  exec 9>"$job_dir/lock"
  flock -w 2 9 || fail "another run has just started this job; follow it with status and logs"
  put "$job_dir/script" "$2"
  put "$job_log" ''
  put "$job_status" "{\"format\":1,\"inputs\":\"$1\"}"
  rm -f "$job_dir/result"
  cd "$job_dir" || exit
  # setsid lets the job outlive the connection. The lock is closed so that the script's daemons do not inherit
  # it.
  # shellcheck disable=SC2016
  setsid sh -c 'sh script 9>&-
    printf "{\"format\":1,\"inputs\":\"%s\",\"exit\":%d}" "$1" $? >"$2.part" && mv "$2.part" "$2"' \
    job "$1" "$job_status" >>"$job_log" 2>&1 &
  exec 9>&-
}

# job_follow LINES: Prints the log until the job exits.
job_follow() {
  flock -s "$job_dir/lock" true &
  tail -n "$1" -f -s 0.1 --pid=$! "$job_log" &
  wait
}
