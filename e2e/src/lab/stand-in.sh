#!/bin/sh
# Replaces the entrypoints of three images. Only the registry runs the real program.
if [ -d /var/lib/registry ]; then
  echo '{"version": "0.1", "http": {"addr": ":5000"},
    "storage": {"filesystem": {"rootdirectory": "/var/lib/registry"}}}' >/tmp/registry.yml
  exec docker-registry serve /tmp/registry.yml
elif [ "${0##*/}" = sing-box ]; then
  sed -n 's/.*"listen_port": \([0-9]*\).*/Port \1/p' "$3" >/tmp/proxy.conf
  exec tinyproxy -d -c /tmp/proxy.conf
fi
echo "a stand-in, given $*"
# Tekton's and Argo CD's probes connect to these ports.
httpd -p 9001 -h /www
exec httpd -f -p 8080 -h /www
