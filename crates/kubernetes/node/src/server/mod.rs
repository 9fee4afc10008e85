//! Serves the kubelet API to authenticated and authorized callers.

mod access;
mod logs;
mod port_forward;
mod process;
mod stats;

use std::{sync::Arc, time::Duration};

use access::{Authorizer, Caller};
use anyhow::{Context, Result};
use axum::{
    Extension, Router,
    http::StatusCode,
    middleware,
    routing::{any, get},
};
use hyper_util::{
    rt::{TokioIo, TokioTimer},
    service::TowerToHyperService,
};
use kube::ResourceExt;
use rustls::{RootCertStore, ServerConfig, pki_types::CertificateDer, server::WebPkiClientVerifier};
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::TlsAcceptor;

use crate::{
    Config, Node,
    credentials::{ServingCertificate, read_ca_certificates},
};

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);

type HttpError = (StatusCode, String);

/// Binds the port and returns a future that serves requests indefinitely.
pub async fn bind(
    node: Arc<Node>,
    certificate: Arc<ServingCertificate>,
    cluster_ca_certificates: Vec<Vec<u8>>,
) -> Result<impl Future<Output = ()>> {
    let Config { address, port, .. } = node.config;
    let ca_certificates = match &node.config.client_ca {
        Some(path) => read_ca_certificates(path)?,
        None => cluster_ca_certificates.into_iter().map(Into::into).collect(),
    };
    let tls = TlsAcceptor::from(Arc::new(tls_config(certificate, ca_certificates)?));
    let mut listener = TcpListener::bind((address, port))
        .await
        .with_context(|| format!("listening on {address}:{port}"))?;
    let router = Router::new()
        .route("/healthz", get(async || "ok"))
        .route(
            "/stats/summary",
            get(stats::get_summary).layer(Extension(Arc::<stats::CpuSamples>::default())),
        )
        .route("/metrics", get(stats::get_supervisor_metrics))
        .route("/metrics/resource", get(stats::get_resource_metrics))
        .route("/exec/{namespace}/{pod}/{container}", any(process::exec))
        .route("/attach/{namespace}/{pod}/{container}", any(process::attach))
        .route("/portForward/{namespace}/{pod}", any(port_forward::port_forward))
        .route(
            "/containerLogs/{namespace}/{pod}/{container}",
            get(logs::get_logs),
        )
        .layer(middleware::from_fn_with_state(
            Arc::new(Authorizer::new(node.clone())),
            access::authorize,
        ))
        .with_state(node);
    Ok(async move {
        loop {
            // This `accept` retries when file descriptors are exhausted.
            let (stream, _) = axum::serve::Listener::accept(&mut listener).await;
            let connection = serve(stream, tls.clone(), router.clone());
            tokio::spawn(async {
                connection
                    .await
                    .unwrap_or_else(|error| tracing::debug!("a connection ended: {error:#}"))
            });
        }
    })
}

async fn serve(stream: TcpStream, tls: TlsAcceptor, router: Router) -> Result<()> {
    stream.set_nodelay(true)?;
    let stream = tokio::time::timeout(HANDSHAKE_TIMEOUT, tls.accept(stream)).await??;
    let certificate = stream.get_ref().1.peer_certificates().and_then(<[_]>::first);
    let caller = certificate.map(Caller::from_certificate).transpose()?;
    let service = TowerToHyperService::new(router.layer(Extension(caller)));
    let mut http = hyper::server::conn::http1::Builder::new();
    Ok(http
        .timer(TokioTimer::new())
        .serve_connection(TokioIo::new(stream), service)
        .with_upgrades()
        .await?)
}

fn tls_config(
    certificate: Arc<ServingCertificate>,
    ca_certificates: Vec<CertificateDer<'static>>,
) -> Result<ServerConfig> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(ca_certificates);
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    // A client without a certificate can still authenticate with a bearer token.
    let verifier = WebPkiClientVerifier::builder_with_provider(roots.into(), provider.clone())
        .allow_unauthenticated()
        .build();
    let verifier = verifier.context("loading the CA for client certificates; give --client-ca")?;
    let builder = ServerConfig::builder_with_provider(provider).with_safe_default_protocol_versions()?;
    Ok(builder
        .with_client_cert_verifier(verifier)
        .with_cert_resolver(certificate))
}

/// Returns the ID of a pod's VM. It waits for the initial pod list, which a node that has just started lacks.
async fn find_vm_id(node: &Node, namespace: &str, name: &str) -> Result<String, HttpError> {
    tokio::time::timeout(std::time::Duration::from_secs(30), node.pods.synced.cancelled())
        .await
        .map_err(|_| {
            (
                StatusCode::SERVICE_UNAVAILABLE,
                "the node is waiting for its supervisor or the API server; see the node's log".to_owned(),
            )
        })?;
    let uid = node.pods.find(namespace, name).and_then(|pod| pod.uid());
    uid.ok_or_else(|| {
        (
            StatusCode::NOT_FOUND,
            format!("the pod {namespace}/{name} is not on this node"),
        )
    })
}
