#!/bin/sh
# Simulates the lab machine as a pod on the host network, with sshd, a loopback proxy, and an upstream
# repository over SSH and HTTPS. The user's home directory is mounted at /user.
set -eu
mkdir -p /root/.ssh /etc/rancher/k3s /var/lib/git /var/lib/www
cat /user/id.pub /user/deploy.pub >/root/.ssh/authorized_keys
cp /user/k3s.yaml /etc/rancher/k3s
# Public registries are redirected to the test cluster's registry.
printf '[[registry]]\nprefix = "%s"\nlocation = "10.87.0.1:5000"\ninsecure = true\n' docker.io public.example \
  >/etc/containers/registries.conf
ln -s /opt/docker/* /usr/sbin
cat >/usr/sbin/crictl <<'END'
#!/bin/sh
# This fake only records the pulled images.
if [ "$1" = pull ]; then echo "$2" >>/tmp/pulled; else grep -qxF "$2" /tmp/pulled; fi
END
chmod +x /usr/sbin/crictl

echo '^10\.87\.0\.' >/tmp/allowed
printf '%s\n' 'Listen 127.0.0.1' 'Port 3128' "BasicAuth lab $SECRET" 'LogFile "/tmp/proxy.log"' 'LogLevel Connect' \
  'Filter "/tmp/allowed"' 'FilterDefaultDeny Yes' >/tmp/proxy.conf
tinyproxy -d -c /tmp/proxy.conf &

echo "lab:$SECRET" >/tmp/users
cat >/tmp/lighttpd.conf <<'END'
server.modules = ("mod_auth", "mod_authn_file", "mod_alias", "mod_setenv", "mod_cgi", "mod_openssl")
server.document-root = "/user/www"
server.port = 8000
$SERVER["socket"] == ":8443" {
  ssl.engine = "enable"
  ssl.pemfile = "/user/tls.pem"
  alias.url = ("/" => "/usr/lib/git-core/git-http-backend/")
  cgi.assign = ("" => "")
  setenv.set-environment = ("GIT_PROJECT_ROOT" => "/var/lib/git", "GIT_HTTP_EXPORT_ALL" => "1")
  auth.backend = "plain"
  auth.backend.plain.userfile = "/tmp/users"
  auth.require = ("" => ("method" => "basic", "realm" => "upstream", "require" => "valid-user"))
}
END
lighttpd -f /tmp/lighttpd.conf

git config --global user.name Ali
git config --global user.email ali@example.com
git init -q --bare -b main /var/lib/git/agents.git
cp -R /user/repository /root/work
cd /root/work
git init -q -b main
git remote add origin /var/lib/git/agents.git
git add .
git commit -q -m First
git push -q origin main
exec /usr/sbin/sshd -D -e -f /dev/null -h /user/host
