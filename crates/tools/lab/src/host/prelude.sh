# shellcheck shell=sh
# The start of every script, on a host or in the Pipeline.
set -eu
umask 022
PATH=$PATH:/usr/local/bin:/usr/local/sbin:/usr/sbin:/sbin

fail() {
  echo "$*" >&2
  exit 1
}

# fact NAME COMMAND...: reports what the command prints, if it succeeds.
fact() {
  fact_name=$1
  shift
  # The dot keeps the last end of line.
  if fact_value=$("$@" 2>/dev/null && echo .); then
    printf 'fact %s %s\n' "$fact_name" "$(printf %s "${fact_value%.}" | base64 | tr -d '\n')"
  fi
}

# put PATH TEXT: replaces a file in one step. Only root can read it.
put() {
  mkdir -p "$(dirname "$1")"
  (umask 077 && printf %s "$2" >"$1.part")
  mv "$1.part" "$1"
}

# digest_of URL: of the manifest there, in a registry with no TLS.
digest_of() {
  curl -fsSI --noproxy '*' --max-time 30 \
    -H 'Accept: application/vnd.oci.image.manifest.v1+json, application/vnd.oci.image.index.v1+json' \
    -H 'Accept: application/vnd.docker.distribution.manifest.v2+json' \
    -H 'Accept: application/vnd.docker.distribution.manifest.list.v2+json' "$1" |
    tr -d '\r' | sed -n 's/^[Dd]ocker-[Cc]ontent-[Dd]igest: //p' | grep .
}
