//! Renders a guest's `/etc/resolv.conf` from the pod's `dnsPolicy` and `dnsConfig`.

use std::net::IpAddr;

use k8s_openapi::api::core::v1::PodSpec;

/// If `cluster_dns` is empty, `ClusterFirst` behaves like `Default`, as it does in the kubelet.
pub fn render_resolv_conf(
    spec: &PodSpec,
    namespace: &str,
    host_file: &str,
    cluster_dns: &[IpAddr],
    domain: &str,
) -> String {
    let host = |keyword: &str| -> Vec<String> {
        let lines = host_file.lines().map(|line| {
            line.split(['#', ';'])
                .next()
                .unwrap_or_default()
                .split_whitespace()
        });
        lines
            .filter_map(|mut fields| (fields.next() == Some(keyword)).then_some(fields))
            .flatten()
            .map(str::to_owned)
            .collect()
    };
    let (mut servers, mut searches, mut options) = match spec.dns_policy.as_deref() {
        Some("None") => Default::default(),
        policy if policy == Some("Default") || cluster_dns.is_empty() => {
            (host("nameserver"), host("search"), host("options"))
        }
        _ => {
            let cluster_searches = [
                format!("{namespace}.svc.{domain}"),
                format!("svc.{domain}"),
                domain.to_owned(),
            ];
            (
                cluster_dns.iter().map(IpAddr::to_string).collect(),
                [cluster_searches.into(), host("search")].concat(),
                vec!["ndots:5".into()],
            )
        }
    };
    let extra = spec.dns_config.clone().unwrap_or_default();
    servers.extend(extra.nameservers.into_iter().flatten());
    searches.extend(extra.searches.into_iter().flatten());
    for option in extra.options.into_iter().flatten() {
        let name = option.name.unwrap_or_default();
        options.retain(|old| old.split(':').next() != Some(&name));
        options.push(
            option
                .value
                .map_or(name.clone(), |value| format!("{name}:{value}")),
        );
    }
    let line = |keyword, fields: &[String]| {
        (!fields.is_empty()).then(|| format!("{keyword} {}\n", fields.join(" ")))
    };
    let servers = servers.chunks(1).map(|server| line("nameserver", server));
    servers
        .chain([line("search", &searches), line("options", &options)])
        .flatten()
        .collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn dns_config_is_merged_over_each_policy() {
        let host = "# A comment\r\nnameserver 10.0.0.1 # ours\r\nsearch lab\r\noptions ndots:1 rotate\r\n";
        let text = |policy: &str, cluster_dns: &[IpAddr]| {
            let config =
                json!({ "nameservers": ["10.0.0.2"], "options": [{ "name": "ndots", "value": "2" }] });
            let spec =
                serde_json::from_value(json!({ "containers": [], "dnsPolicy": policy, "dnsConfig": config }))
                    .unwrap();
            render_resolv_conf(&spec, "team", host, cluster_dns, "local")
        };
        let cluster = [IpAddr::from([10, 96, 0, 10])];
        let inherited = "nameserver 10.0.0.1\nnameserver 10.0.0.2\nsearch lab\noptions rotate ndots:2\n";
        assert_eq!(
            [text("Default", &cluster), text("ClusterFirst", &[])],
            [inherited; 2]
        );
        assert_eq!(text("None", &cluster), "nameserver 10.0.0.2\noptions ndots:2\n");
        let searches = "search team.svc.local svc.local local lab";
        assert_eq!(
            text("ClusterFirst", &cluster),
            format!("nameserver 10.96.0.10\nnameserver 10.0.0.2\n{searches}\noptions ndots:2\n")
        );
    }
}
