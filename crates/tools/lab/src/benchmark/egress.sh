# shellcheck shell=sh disable=SC2154
# sample URL: Appends a line to `result` with curl's exit code, the CONNECT status, the HTTP status, the time
# and the size.
sample() {
  code=0
  measures=$(curl -sSL -o /dev/null --max-time "$seconds" -H 'Cache-Control: no-cache' \
    -w '%{http_connect} %{http_code} %{time_total} %{size_download}' -- "$1") || code=$?
  echo "$code $measures $1" | tee -a result
}
