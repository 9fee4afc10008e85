//! Global kubectl-style options. Doc comments in this file are the `--help` text.

use std::{path::PathBuf, time::Duration};

use anyhow::{Context, Result};
use brood_client::Session;
use clap::Args;

use crate::output::Output;

#[derive(Args)]
#[command(next_help_heading = "Options for commands that use Kubernetes")]
pub struct KubeOptions {
    /// [default: kubectl's kubeconfig, the pod's service account, or the kubeconfig of `brood up`]
    #[arg(long, global = true)]
    pub kubeconfig: Option<PathBuf>,
    /// [default: the kubeconfig's current context]
    #[arg(long, global = true)]
    pub context: Option<String>,
    /// [default: the context's namespace]
    #[arg(short, long, global = true)]
    namespace: Option<String>,
    /// How long to wait for the result, such as 30s or 10m
    #[arg(long, global = true, default_value = "10m", value_parser = parse_duration)]
    pub timeout: Duration,
    #[command(flatten)]
    pub output: Output,
}

pub fn parse_duration(text: &str) -> Result<Duration> {
    Ok(text.parse::<k8s_openapi::jiff::SignedDuration>()?.try_into()?)
}

impl KubeOptions {
    pub async fn load_config(&self) -> Result<kube::Config> {
        let is_set = |name| std::env::var_os(name).is_some_and(|value| !value.is_empty());
        let has_user_kubeconfig = is_set("KUBECONFIG")
            || std::env::home_dir().is_some_and(|home| home.join(".kube/config").exists());
        let file = match &self.kubeconfig {
            Some(path) => kube::config::Kubeconfig::read_from(path),
            None if has_user_kubeconfig => kube::config::Kubeconfig::read(),
            None if is_set("KUBERNETES_SERVICE_HOST") => return Ok(kube::Config::incluster()?),
            None => kube::config::Kubeconfig::read_from(
                brood_cluster::Home::from_env()
                    .default_cluster_dir()
                    .join("kubeconfig"),
            ),
        };
        let file = file.context("cannot find a cluster; run `brood up`, or pass --kubeconfig")?;
        let mut config = brood_api::connect::load_context(file, self.context.clone()).await?;
        // Like kubectl, this bypasses the proxy for a loopback address, which no proxy can reach.
        if config
            .cluster_url
            .host()
            .is_some_and(|host| host == "localhost" || host.starts_with("127."))
        {
            config.proxy_url = None;
        }
        config.default_namespace = self.namespace.clone().unwrap_or(config.default_namespace);
        Ok(config)
    }

    pub async fn connect(&self) -> Result<kube::Client> {
        Ok(brood_api::connect::create_client(self.load_config().await?)?)
    }

    pub fn with_session<T>(&self, operation: impl AsyncFnOnce(Session) -> Result<T>) -> Result<T> {
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()?;
        let result = runtime.block_on(async {
            operation(Session {
                client: self.connect().await?,
                timeout: self.timeout,
                only_vms: false,
            })
            .await
        });
        // A blocking read of standard input cannot be cancelled, so shutdown must not wait for it.
        runtime.shutdown_background();
        result
    }
}
