#!/bin/sh
# serve read|write PORT USER: git's smart HTTP, for the repositories in /cache.
set -eu

may_push=false
access=
if [ "$1" = write ]; then
  may_push=true
  (umask 077 && echo "$3:$(cat /etc/secrets/password)" >/tmp/users)
  access='auth.backend = "plain"
auth.backend.plain.userfile = "/tmp/users"
auth.require = ("" => ("method" => "basic", "realm" => "mirror", "require" => "valid-user"))'
fi

cat >/tmp/lighttpd.conf <<END
server.port = $2
server.modules = ("mod_auth", "mod_authn_file", "mod_alias", "mod_setenv", "mod_cgi")
server.document-root = "/cache"
server.upload-dirs = ("/tmp")
server.stream-response-body = 2
alias.url = ("/" => "$(git --exec-path)/git-http-backend/")
cgi.assign = ("" => "")
setenv.set-environment = (
  "PATH" => "$PATH", "GIT_PROJECT_ROOT" => "/cache", "GIT_HTTP_EXPORT_ALL" => "1",
  "GIT_CONFIG_COUNT" => "1", "GIT_CONFIG_KEY_0" => "http.receivepack", "GIT_CONFIG_VALUE_0" => "$may_push"
)
$access
END
PATH=$PATH:/usr/sbin exec lighttpd -D -f /tmp/lighttpd.conf
