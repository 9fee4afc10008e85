//! Manages the node's client and serving certificates, which it requests from the cluster and rotates at run
//! time.

mod request;

use std::{path::Path, sync::Arc};

use anyhow::{Context, Result};
use k8s_openapi::ByteString;
use kube::Client;
use parking_lot::RwLock;
use request::{CertificateRequester, IssuedCertificate};
use rustls::{
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    server::{ClientHello, ResolvesServerCert},
    sign::CertifiedKey,
};
use serde_json::json;

use crate::{Config, Node};

/// Returns the API client, and a future that rotates the client certificate if the node bootstrapped it.
pub async fn create_client(
    cluster: kube::Config,
    config: &Config,
) -> Result<(Client, impl Future<Output = Result<()>> + use<>)> {
    let requester =
        CertificateRequester::for_client(config, cluster.root_cert.as_deref().unwrap_or_default());
    let bootstrap_client = brood_api::connect::create_client(cluster.clone())?;
    let connect = move |issued: &IssuedCertificate| {
        let base64 = |pem: &str| ByteString(pem.into());
        let login = json!({ "client-certificate-data": base64(&issued.certificate), "client-key-data": base64(&issued.key) });
        let mut cluster = cluster.clone();
        cluster.auth_info = serde_json::from_value(login)?;
        anyhow::Ok(brood_api::connect::create_client(cluster)?)
    };
    let initial = match config.uses_bootstrap_token {
        true => Some(requester.load_or_request(&bootstrap_client).await?),
        false => None,
    };
    let current = Arc::new(RwLock::new(
        initial.as_ref().map_or(Ok(bootstrap_client), &connect)?,
    ));
    let shared = current.clone();
    let forward = tower::service_fn(move |request| {
        let client = shared.read().clone();
        async move { client.send(request).await }
    });
    let client = Client::new(forward, "default");
    let renewal_client = client.clone();
    let renewal = async move {
        let Some(initial) = initial else { return Ok(()) };
        requester
            .renew_forever(&renewal_client, initial, |issued| {
                connect(issued).map(|client| *current.write() = client)
            })
            .await
    };
    Ok((client, renewal))
}

/// TLS handshakes fail until a certificate has been set.
#[derive(Debug, Default)]
pub struct ServingCertificate(RwLock<Option<Arc<CertifiedKey>>>);

impl ServingCertificate {
    pub fn open(config: &Config) -> Result<Arc<Self>> {
        let this = Self::default();
        if let Some((certificate, key)) = &config.tls_files {
            this.set_certificate(&fs_err::read(certificate)?, &fs_err::read(key)?)
                .context("reading --tls-cert and --tls-key")?;
        }
        Ok(this.into())
    }

    /// Requests and rotates the serving certificate. The Node must exist, because the request is validated
    /// against it.
    pub async fn renew(&self, node: &Node, ca_certificates: &[Vec<u8>]) -> Result<()> {
        if node.config.tls_files.is_some() {
            return Ok(());
        }
        let requester = CertificateRequester::for_server(&node.config, ca_certificates);
        let serve = |issued: &IssuedCertificate| {
            self.set_certificate(issued.certificate.as_bytes(), issued.key.as_bytes())
        };
        let initial = requester.load_or_request(&node.client).await?;
        serve(&initial)?;
        requester.renew_forever(&node.client, initial, serve).await
    }

    fn set_certificate(&self, chain: &[u8], key: &[u8]) -> Result<()> {
        let chain = CertificateDer::pem_slice_iter(chain).collect::<Result<_, _>>()?;
        let provider = rustls::crypto::aws_lc_rs::default_provider();
        *self.0.write() =
            Some(CertifiedKey::from_der(chain, PrivateKeyDer::from_pem_slice(key)?, &provider)?.into());
        Ok(())
    }
}

impl ResolvesServerCert for ServingCertificate {
    fn resolve(&self, _: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        self.0.read().clone()
    }
}

pub fn read_ca_certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>> {
    let all = CertificateDer::pem_slice_iter(&fs_err::read(path)?).collect::<Result<_, _>>();
    all.with_context(|| format!("reading the certificates in {}", path.display()))
}
