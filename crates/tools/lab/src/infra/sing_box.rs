//! Builds the sing-box configuration from a subscription's links. Errors never quote a link, because links
//! contain credentials.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use base64::prelude::*;
use reqwest::Url;
use serde_json::{Value, json};

use crate::{config::Outbound, proxy::percent_decode};

pub fn build_config(port: u16, mut outbound: Value) -> Value {
    outbound["tag"] = "upstream".into();
    json!({
        "log": { "level": "warn" },
        "inbounds": [{ "type": "mixed", "listen": "0.0.0.0", "listen_port": port }],
        "outbounds": [outbound],
        "route": { "final": "upstream" },
    })
}

pub fn build_shadowsocks_outbound(server: &str, port: u16, method: &str, password: &str) -> Value {
    json!({ "type": "shadowsocks", "server": server, "server_port": port, "method": method, "password": password })
}

/// Decodes standard or URL-safe base64, with or without padding.
fn decode_base64(text: &str) -> Option<String> {
    let normalized = String::from_iter(text.split_whitespace())
        .replace('-', "+")
        .replace('_', "/");
    String::from_utf8(
        BASE64_STANDARD_NO_PAD
            .decode(normalized.trim_end_matches('='))
            .ok()?,
    )
    .ok()
}

/// Returns the first link of the `preferred` kind, or the first supported link if there is no preference.
pub fn select_outbound(body: &str, preferred: Option<Outbound>) -> Result<Value> {
    let links = decode_base64(body).unwrap_or(body.into());
    let usable = Vec::from_iter(links.lines().filter_map(|line| parse_link(line.trim())));
    let kind = preferred.map(|kind| {
        if kind == Outbound::Hysteria2 {
            "hysteria2"
        } else {
            "vless"
        }
    });
    usable.iter().find(|outbound| kind.is_none_or(|kind| outbound["type"] == kind)).cloned().with_context(|| match preferred {
        Some(kind) if !usable.is_empty() => format!("the subscription has no {kind} link; change preferredOutbound"),
        _ => "the source has no VLESS Reality, Hysteria2 or Shadowsocks link that can be used; it should list such links, plain or in base64".into(),
    })
}

fn parse_link(link: &str) -> Option<Value> {
    let url = Url::parse(link).ok()?;
    let query = BTreeMap::from_iter(url.query_pairs());
    let option = |name: &str| {
        query
            .get(name)
            .map(|value| &**value)
            .filter(|value| !value.is_empty())
    };
    let server = url.host_str()?.trim_matches(['[', ']']);
    let port = url.port().unwrap_or(443);
    let credentials = percent_decode(&url.password().map_or(url.username().into(), |password| {
        format!("{}:{password}", url.username())
    }));
    let mut outbound = match url.scheme() {
        "ss" if option("plugin").is_none() => {
            let credentials = decode_base64(&credentials).unwrap_or(credentials);
            let (method, password) = credentials.split_once(':')?;
            return Some(build_shadowsocks_outbound(server, port, method, password));
        }
        "vless" if option("security") == Some("reality") => {
            let tls = json!({
                "utls": { "enabled": true, "fingerprint": option("fp").unwrap_or("chrome") },
                "reality": { "enabled": true, "public_key": option("pbk")?, "short_id": option("sid").unwrap_or_default() },
            });
            let mut vless = json!({ "type": "vless", "uuid": credentials, "flow": option("flow").unwrap_or_default(), "tls": tls });
            match option("type") {
                None | Some("tcp" | "raw") => {}
                Some("grpc") => {
                    vless["transport"] =
                        json!({ "type": "grpc", "service_name": option("serviceName").unwrap_or_default() })
                }
                Some(_) => return None,
            }
            vless
        }
        "hysteria2" | "hy2" => {
            let tls = json!({ "insecure": matches!(option("insecure"), Some("1" | "true")) });
            let mut hysteria = json!({ "type": "hysteria2", "password": credentials, "tls": tls });
            if let Some(kind) = option("obfs") {
                hysteria["obfs"] = json!({ "type": kind, "password": option("obfs-password")? });
            }
            hysteria
        }
        _ => return None,
    };
    outbound["server"] = server.into();
    outbound["server_port"] = port.into();
    outbound["tls"]["enabled"] = true.into();
    outbound["tls"]["server_name"] = option("sni").unwrap_or(server).into();
    Some(outbound)
}

#[cfg(test)]
mod tests {
    use super::*;

    const LINKS: &str = "trojan://x@a.example:1\r\nvless://id@plain.example:1?security=tls\r\n\
        vless://id@v.example:8443?security=reality&pbk=KEY&sid=ab&sni=cover.example&flow=xtls-rprx-vision#one\r\n\
        hy2://p%40ss@[2001:db8::1]?obfs=salamander&obfs-password=fog\r\n";

    #[test]
    fn preferred_link_is_selected_in_any_encoding() {
        for body in [
            LINKS.into(),
            BASE64_STANDARD.encode(LINKS),
            BASE64_URL_SAFE_NO_PAD.encode(LINKS) + "\n",
        ] {
            let first = select_outbound(&body, None).unwrap();
            assert_eq!(
                (&first["server"], &first["tls"]["reality"]["public_key"]),
                (&json!("v.example"), &json!("KEY"))
            );
            let expected = json!({
                "type": "hysteria2", "server": "2001:db8::1", "server_port": 443, "password": "p@ss",
                "obfs": { "type": "salamander", "password": "fog" },
                "tls": { "enabled": true, "insecure": false, "server_name": "2001:db8::1" },
            });
            assert_eq!(
                select_outbound(&body, Some(Outbound::Hysteria2)).unwrap(),
                expected
            );
        }
    }

    #[test]
    fn shadowsocks_credentials_may_be_plain_or_base64() {
        for credentials in [
            "aes-256-gcm:a%2Fb".into(),
            BASE64_URL_SAFE_NO_PAD.encode("aes-256-gcm:a/b"),
        ] {
            let link = format!("ss://{credentials}@s.example:8388#name");
            assert_eq!(
                select_outbound(&link, None).unwrap(),
                build_shadowsocks_outbound("s.example", 8388, "aes-256-gcm", "a/b")
            );
            assert!(
                select_outbound(&link, Some(Outbound::Hysteria2))
                    .unwrap_err()
                    .to_string()
                    .contains("preferredOutbound")
            );
        }
    }
}
