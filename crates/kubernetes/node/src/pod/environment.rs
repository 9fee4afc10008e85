//! Resolves a container's environment from `envFrom` and then `env`, and expands `$(NAME)` references.

use std::collections::BTreeMap;

use anyhow::{Result, bail};
use brood_api::client::Api;
use k8s_openapi::api::core::v1::{EnvVarSource, Service};
use kube::ResourceExt;

use super::sources::Sources;

pub type Environment = BTreeMap<String, String>;

pub async fn resolve_environment(sources: &Sources<'_>) -> Result<Environment> {
    let text = |bytes: Vec<u8>| String::from_utf8_lossy(&bytes).into_owned();
    let mut env = service_links(sources).await?;
    for source in sources.container.env_from.iter().flatten() {
        let data = match (&source.config_map_ref, &source.secret_ref) {
            (Some(map), _) => sources.read_config_map(&map.name, map.optional).await?,
            (_, Some(secret)) => sources.read_secret(&secret.name, secret.optional).await?,
            _ => continue,
        };
        let prefix = source.prefix.as_deref().unwrap_or_default();
        env.extend(
            data.into_iter()
                .map(|(name, value)| (format!("{prefix}{name}"), text(value))),
        );
    }
    for variable in sources.container.env.iter().flatten() {
        let lookup_key =
            |mut data: super::sources::Data, name: &str, key: &str, optional| match data.remove(key) {
                None if optional != Some(true) => bail!("env {}: {name} has no key {key}", variable.name),
                value => Ok(value.map(text)),
            };
        let value = match &variable.value_from {
            Some(EnvVarSource {
                config_map_key_ref: Some(selector),
                ..
            }) => lookup_key(
                sources.read_config_map(&selector.name, selector.optional).await?,
                &selector.name,
                &selector.key,
                selector.optional,
            )?,
            Some(EnvVarSource {
                secret_key_ref: Some(selector),
                ..
            }) => lookup_key(
                sources.read_secret(&selector.name, selector.optional).await?,
                &selector.name,
                &selector.key,
                selector.optional,
            )?,
            Some(EnvVarSource {
                field_ref: Some(field),
                ..
            }) => Some(sources.resolve_field(&field.field_path)),
            Some(EnvVarSource {
                resource_field_ref: Some(resource),
                ..
            }) => Some(sources.resolve_resource(resource)?),
            _ => Some(expand_references(
                variable.value.as_deref().unwrap_or_default(),
                &env,
            )),
        };
        env.extend(value.map(|value| (variable.name.clone(), value)));
    }
    Ok(env)
}

/// Returns the variables for the API server and, with `enableServiceLinks`, for the namespace's Services.
async fn service_links(sources: &Sources<'_>) -> Result<Environment> {
    let api_server = Api::<Service>::namespaced(sources.node.client.clone(), "default")
        .get_opt("kubernetes")
        .await?;
    let namespace_services = match sources
        .pod
        .spec
        .as_ref()
        .and_then(|spec| spec.enable_service_links)
    {
        Some(false) => vec![],
        _ => sources.api::<Service>().list(&Default::default()).await?.items,
    };
    let to_env_name = |name: &str| name.to_uppercase().replace('-', "_");
    let mut env = Environment::new();
    for service in api_server.into_iter().chain(namespace_services) {
        let name = to_env_name(&service.name_any());
        let spec = service.spec.unwrap_or_default();
        let Some(host) = spec
            .cluster_ip
            .filter(|address| !matches!(address.as_str(), "" | "None"))
        else {
            continue;
        };
        // The ports are visited in reverse so that the unsuffixed variables refer to the first port.
        for port in spec.ports.into_iter().flatten().rev() {
            let number = port.port.to_string();
            let protocol = port.protocol.unwrap_or_default();
            let link = format!("PORT_{number}_{protocol}");
            let url = format!("{}://{host}:{number}", protocol.to_lowercase());
            let named = port
                .name
                .map(|port| (format!("SERVICE_PORT_{}", to_env_name(&port)), number.clone()));
            let entries = [
                ("SERVICE_HOST".into(), host.clone()),
                ("SERVICE_PORT".into(), number.clone()),
                ("PORT".into(), url.clone()),
                (format!("{link}_PROTO"), protocol.to_lowercase()),
                (format!("{link}_PORT"), number),
                (format!("{link}_ADDR"), host.clone()),
                (link, url),
            ];
            env.extend(
                entries
                    .into_iter()
                    .chain(named)
                    .map(|(suffix, value)| (format!("{name}_{suffix}"), value)),
            );
        }
    }
    Ok(env)
}

/// Expands the references in `text`. `$$` is an escaped `$`, and a reference to an unknown name is left
/// unchanged.
pub fn expand_references(text: &str, env: &Environment) -> String {
    let mut expanded = String::new();
    let mut rest = text;
    while let Some((previous, after)) = rest.split_once('$') {
        expanded.push_str(previous);
        match after.strip_prefix('(').and_then(|inside| inside.split_once(')')) {
            Some((name, tail)) => {
                expanded.push_str(&env.get(name).cloned().unwrap_or_else(|| format!("$({name})")));
                rest = tail;
            }
            None => {
                expanded.push('$');
                rest = after.strip_prefix('$').unwrap_or(after);
            }
        }
    }
    expanded + rest
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    fn sample_env() -> Environment {
        [("A".into(), "$(B)".into()), ("B".into(), "b".into())].into()
    }

    #[test]
    fn references_expand_once() {
        assert_eq!(
            expand_references("$(A) $(B)$(C) $$(B) $B $(B $", &sample_env()),
            "$(B) b$(C) $(B) $B $(B $"
        );
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn any_text_can_be_escaped(text in "[$()ABé ]{0,12}") {
            prop_assert_eq!(expand_references(&text.replace('$', "$$"), &sample_env()), text);
        }
    }
}
