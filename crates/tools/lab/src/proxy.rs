//! Selects the HTTP proxy for each component.

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::core::v1::Service;
use kube::Api;
use reqwest::Url;
use serde_json::Value;

use crate::{
    Lab,
    config::{Config, HostProxy, Node, ProxyMode, RuntimeProxy},
    image,
};

/// The loopback addresses, and the pod and Service ranges of k3s.
const DEFAULT_NO_PROXY: [&str; 7] = [
    "localhost",
    "127.0.0.1",
    "::1",
    ".svc",
    ".cluster.local",
    "10.42.0.0/16",
    "10.43.0.0/16",
];

#[derive(Clone)]
pub struct Proxy {
    pub url: Url,
    no_proxy: Vec<String>,
}

impl Proxy {
    pub fn new(url: &str, no_proxy: &[String]) -> Result<Self> {
        let url = Url::parse(url).ok().filter(|url| url.scheme() == "http");
        let url = url.context("set proxyUrl to http://HOST:PORT")?;
        Ok(Self {
            url,
            no_proxy: DEFAULT_NO_PROXY.map(String::from).into(),
        }
        .with_no_proxy(no_proxy))
    }

    pub fn from_reference(config: &Config, reference: &str) -> Result<Self> {
        let HostProxy { proxy_url, no_proxy } = config.resolve_reference(reference)?;
        Self::new(&proxy_url, &no_proxy).with_context(|| format!("in {reference}"))
    }

    pub fn with_no_proxy(mut self, hosts: impl IntoIterator<Item: AsRef<str>>) -> Self {
        for host in hosts {
            if !self.no_proxy.iter().any(|known| known == host.as_ref()) {
                self.no_proxy.push(host.as_ref().into());
            }
        }
        self
    }

    pub fn is_loopback(&self) -> bool {
        self.url.host_str().is_some_and(image::is_loopback)
    }

    /// Returns whether `host` matches a `no_proxy` entry exactly or as a subdomain.
    pub fn is_bypassed_for(&self, host: &str) -> bool {
        let matches_entry =
            |entry: &str| entry == host || host.strip_suffix(entry).is_some_and(|rest| rest.ends_with('.'));
        self.no_proxy
            .iter()
            .any(|entry| matches_entry(entry.trim_start_matches(['*', '.'])))
    }

    pub fn address(&self) -> String {
        self.url.as_str().trim_end_matches('/').into()
    }

    pub fn variables(&self) -> Vec<(String, String)> {
        with_lowercase_aliases([
            ("HTTP_PROXY", self.address()),
            ("HTTPS_PROXY", self.address()),
            ("NO_PROXY", self.no_proxy.join(",")),
        ])
    }

    pub fn pod_env(&self) -> Vec<Value> {
        self.variables()
            .iter()
            .map(|(name, value)| crate::cluster::build_env_var(name, value))
            .collect()
    }

    /// Renders an environment file that both systemd and a shell can read.
    pub fn env_file(&self) -> String {
        self.variables()
            .into_iter()
            .map(|(name, value)| format!("{name}={}\n", crate::host::shell_quote(&value)))
            .collect()
    }
}

/// Adds a lowercase alias of each variable, because programs differ in which case they read.
fn with_lowercase_aliases(
    variables: impl IntoIterator<Item = (&'static str, String)>,
) -> Vec<(String, String)> {
    let with_alias =
        |(name, value): (&str, String)| [(name.into(), value.clone()), (name.to_lowercase(), value)];
    variables.into_iter().flat_map(with_alias).collect()
}

/// Returns the user's proxy variables, which sudo would drop, with `bypass_host` added to `NO_PROXY`.
pub fn inherit_proxy_variables(
    environment: impl Fn(&str) -> Option<String>,
    bypass_host: &str,
) -> Vec<(String, String)> {
    let get = |name: &str| {
        [name.to_lowercase(), name.into()]
            .iter()
            .filter_map(|name| environment(name))
            .find(|text| !text.is_empty())
    };
    let mut variables = Vec::from_iter(
        ["HTTP_PROXY", "HTTPS_PROXY"]
            .into_iter()
            .filter_map(|name| Some((name, get(name)?))),
    );
    if !variables.is_empty() {
        variables.push((
            "NO_PROXY",
            get("NO_PROXY").map_or(bypass_host.into(), |hosts| format!("{hosts},{bypass_host}")),
        ));
    }
    with_lowercase_aliases(variables)
}

/// Returns whether `variables` specify a proxy on a loopback address, which requires the host network.
pub fn has_loopback(variables: &[(String, String)]) -> bool {
    variables
        .iter()
        .filter(|(name, _)| name.starts_with("HTTP"))
        .any(|(_, url)| {
            // The scheme is optional.
            let url = if url.contains("://") {
                Url::parse(url)
            } else {
                Url::parse(&format!("http://{url}"))
            };
            url.is_ok_and(|url| url.host_str().is_some_and(image::is_loopback))
        })
}

impl Node {
    pub(crate) fn host_route_proxy(&self) -> Result<Option<Proxy>> {
        let proxy = self
            .proxy_with_mode(ProxyMode::HostRoute)
            .map(|proxy| Proxy::new(&proxy.proxy_url, &proxy.no_proxy));
        Ok(proxy
            .transpose()?
            .map(|proxy| proxy.with_no_proxy([image::parse_host(&self.registry.endpoint)])))
    }

    /// Returns the proxy that the host uses before it has a cluster.
    pub(crate) fn host_proxy(&self, config: &Config) -> Result<Option<Proxy>> {
        match self
            .install()
            .map(|install| &install.host_proxy_config_ref)
            .filter(|reference| !reference.is_empty())
        {
            Some(reference) => Ok(Some(
                Proxy::from_reference(config, reference)?
                    .with_no_proxy([image::parse_host(&self.registry.endpoint)]),
            )),
            None => self.host_route_proxy(),
        }
    }

    /// Returns the node's `egressProxy`, addressed as pods reach it.
    pub(crate) fn pod_proxy(&self) -> Result<Option<Proxy>> {
        let Some(proxy) = self.proxy_with_mode(ProxyMode::Service) else {
            return self.host_route_proxy();
        };
        let url = format!(
            "http://{}.{}.svc:{}",
            proxy.service_name, proxy.namespace, proxy.port
        );
        Ok(Some(
            Proxy::new(&url, &proxy.no_proxy)?.with_no_proxy([image::parse_host(&self.registry.endpoint)]),
        ))
    }
}

impl RuntimeProxy {
    pub(crate) fn resolve(&self, config: &Config, node: &Node) -> Result<Proxy> {
        if self.config_ref.is_empty() {
            node.host_route_proxy()?
                .context("the node has no host-route egressProxy; add one, or set configRef")
        } else {
            Proxy::from_reference(config, &self.config_ref)
        }
    }
}

impl Lab {
    /// Returns the node's `egressProxy`, addressed by IP because the host cannot use cluster DNS.
    pub(crate) async fn resolve_host_egress_proxy(&self) -> Result<Option<Proxy>> {
        let (Some(settings), Some(mut proxy)) = (
            self.node.proxy_with_mode(ProxyMode::Service),
            self.node.pod_proxy()?,
        ) else {
            return self.node.host_route_proxy();
        };
        let services = Api::<Service>::namespaced(self.cluster().await?.client.clone(), &settings.namespace);
        let address = services
            .get_opt(&settings.service_name)
            .await?
            .and_then(|service| service.spec?.cluster_ip);
        let address = address
            .context("the egress proxy is not in the cluster; run `brood lab infra apply --confirm`")?;
        proxy
            .url
            .set_ip_host(address.parse()?)
            .ok()
            .context("the proxy has no host")?;
        Ok(Some(proxy))
    }

    /// Returns the proxy variables for a job that downloads on the node.
    pub(crate) async fn job_proxy_variables(&self) -> Result<Vec<(String, String)>> {
        let proxy = match self.node.host_proxy(&self.config)? {
            None => self.resolve_host_egress_proxy().await?,
            host_proxy => host_proxy,
        };
        Ok(proxy.iter().flat_map(Proxy::variables).collect())
    }

    /// Downloads `url` on this machine, using its proxy settings, or the node's if this machine is the node.
    /// Errors never quote the URL, which may be a secret.
    pub(crate) async fn download(&self, url: &str, max_bytes: usize) -> Result<String> {
        let mut client = brood_registry::Settings::default().create_http_client_builder()?;
        if let Some(proxy) = self
            .node
            .host_proxy(&self.config)?
            .filter(|_| self.host().is_local())
        {
            let no_proxy = reqwest::NoProxy::from_string(&proxy.no_proxy.join(","));
            client = client.proxy(reqwest::Proxy::all(proxy.url)?.no_proxy(no_proxy));
        }
        let request = client
            .build()?
            .get(url)
            .timeout(self.options.effective_timeout(None))
            .send()
            .await;
        let mut response = request
            .and_then(reqwest::Response::error_for_status)
            .map_err(reqwest::Error::without_url)?;
        let mut body = Vec::new();
        while let Some(chunk) = response.chunk().await.map_err(reqwest::Error::without_url)? {
            body.extend(chunk);
            ensure!(
                body.len() <= max_bytes,
                "the response exceeds {} MiB",
                max_bytes >> 20
            );
        }
        String::from_utf8(body).ok().context("the response is not UTF-8")
    }
}

/// Decodes a percent-encoded URL component.
pub fn percent_decode(component: &str) -> String {
    percent_encoding::percent_decode_str(component)
        .decode_utf8_lossy()
        .into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn user_proxy_is_inherited_and_bypasses_registry() {
        let inherited = |url: &str| {
            let known = [("https_proxy", url), ("NO_PROXY", "localhost")];
            inherit_proxy_variables(
                |name| known.iter().find(|item| item.0 == name).map(|item| item.1.into()),
                "node",
            )
        };
        assert_eq!(
            inherited("http://far:1"),
            with_lowercase_aliases([
                ("HTTPS_PROXY", "http://far:1".into()),
                ("NO_PROXY", "localhost,node".into())
            ])
        );
        assert_eq!(inherited(""), []);
        let urls = ["http://far:1", "http://me:x@127.0.0.1:1", "localhost:1"];
        assert_eq!(urls.map(|url| has_loopback(&inherited(url))), [false, true, true]);
    }
}
