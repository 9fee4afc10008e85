//! Builds Kubernetes API clients.

use std::time::Duration;

use hyper_util::{
    client::legacy::{self, connect::HttpConnector},
    rt::{TokioExecutor, TokioTimer},
};
use kube::{
    Client, Config,
    client::{ConfigExt, retry::RetryPolicy},
    config::{KubeConfigOptions, Kubeconfig, KubeconfigError},
    runtime::{
        utils::{Backoff, ResetTimerBackoff},
        watcher::ExponentialBackoff,
    },
};
use tower::{BoxError, ServiceBuilder};

#[derive(Debug, thiserror::Error)]
pub enum ContextError {
    #[error(
        "the kubeconfig has no {missing}; its contexts are {known_contexts:?}: give one as --context, or another --kubeconfig"
    )]
    Missing {
        missing: String,
        known_contexts: Vec<String>,
    },
    #[error(transparent)]
    Invalid(KubeconfigError),
}

/// Loads the kubeconfig context `name`, or the current context if `name` is `None`.
pub async fn load_context(file: Kubeconfig, name: Option<String>) -> Result<Config, ContextError> {
    let known_contexts = file.contexts.iter().map(|context| context.name.clone()).collect();
    let options = KubeConfigOptions {
        context: name,
        ..Default::default()
    };
    Config::from_custom_kubeconfig(file, &options)
        .await
        .map_err(|error| match error {
            KubeconfigError::LoadContext(name) if !name.is_empty() => ContextError::Missing {
                missing: format!("context {name:?}"),
                known_contexts,
            },
            KubeconfigError::LoadContext(_) | KubeconfigError::CurrentContextNotSet => {
                ContextError::Missing {
                    missing: "current context".into(),
                    known_contexts,
                }
            }
            other => ContextError::Invalid(other),
        })
}

/// Creates a client with `TCP_NODELAY`. The default kube client leaves Nagle's algorithm on, which delays the
/// first request on a resumed TLS session by 40 ms, several times in a fork that follows an idle period.
pub fn create_client(config: Config) -> kube::Result<Client> {
    if config.proxy_url.is_some() {
        return config.try_into();
    }
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    tcp.set_connect_timeout(config.connect_timeout);
    tcp.set_tcp_user_timeout(config.write_timeout);
    let tls = config.rustls_https_connector_with_connector(tcp)?;
    let service = ServiceBuilder::new()
        .layer(config.base_uri_layer())
        .retry(RetryPolicy::server_retry())
        .option_layer(config.auth_layer()?)
        .layer(config.extra_headers_layer()?)
        .map_err(BoxError::from)
        .service(
            legacy::Client::builder(TokioExecutor::new())
                .pool_timer(TokioTimer::new())
                .build(tls),
        );
    Ok(Client::new(service, config.default_namespace))
}

/// Returns the reconnect backoff for watches that VMs depend on. The default kube backoff grows to a minute
/// and stays there after an outage.
pub fn reconnect_backoff() -> impl Backoff {
    let delays = backon::ExponentialBuilder::new()
        .with_min_delay(Duration::from_millis(200))
        .with_max_delay(Duration::from_secs(3));
    ResetTimerBackoff::new(
        ExponentialBackoff::from(delays.with_jitter().without_max_times()),
        Duration::from_secs(30),
    )
}
