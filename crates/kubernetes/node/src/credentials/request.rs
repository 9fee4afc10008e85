//! Requests a certificate with a CertificateSigningRequest, and stores it in a file.

use std::{io::Write, path::PathBuf, time::Duration};

use anyhow::{Context, Result, bail, ensure};
use brood_api::client::Api;
use futures::StreamExt;
use k8s_openapi::{
    ByteString,
    api::certificates::v1::{CertificateSigningRequest, CertificateSigningRequestSpec},
    jiff::Timestamp,
};
use kube::{Client, ResourceExt, api::ObjectMeta, runtime::WatchStreamExt};
use rcgen::{CertificateParams, DnType, KeyPair};
use serde::{Deserialize, Serialize};

use crate::{Config, retry_forever};

const FORMAT_VERSION: u32 = 1;
const RETRY_AFTER_DENIAL: Duration = Duration::from_secs(300);

pub struct CertificateRequester {
    node: String,
    signer: &'static str,
    usage: &'static str,
    hosts: Vec<String>,
    file: PathBuf,
    cluster: String,
}

/// The persisted form of a certificate and its private key.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct IssuedCertificate {
    format: u32,
    pub certificate: String,
    pub key: String,
    subject: Vec<String>,
    /// A fingerprint of the issuing cluster's CA certificates.
    #[serde(default)]
    cluster: Option<String>,
    renew_at: Timestamp,
    expires_at: Timestamp,
}

fn fingerprint(ca_certificates: &[Vec<u8>]) -> String {
    blake3::hash(&ca_certificates.concat()).to_string()
}

impl CertificateRequester {
    pub fn for_client(config: &Config, ca_certificates: &[Vec<u8>]) -> Self {
        let node = config.name.clone();
        let file = config.cert_dir.join("client.json");
        Self {
            node,
            signer: "kubernetes.io/kube-apiserver-client-kubelet",
            usage: "client auth",
            hosts: vec![],
            file,
            cluster: fingerprint(ca_certificates),
        }
    }

    pub fn for_server(config: &Config, ca_certificates: &[Vec<u8>]) -> Self {
        let hosts = vec![config.name.clone(), config.address.to_string()];
        let file = config.cert_dir.join("server.json");
        Self {
            node: config.name.clone(),
            signer: "kubernetes.io/kubelet-serving",
            usage: "server auth",
            hosts,
            file,
            cluster: fingerprint(ca_certificates),
        }
    }

    /// Returns the stored certificate if it is still valid, and otherwise requests a new one.
    pub async fn load_or_request(&self, client: &Client) -> Result<IssuedCertificate> {
        if self.file.exists() {
            let stored: IssuedCertificate =
                serde_json::from_slice(&fs_err::read(&self.file)?).with_context(|| {
                    format!(
                        "{} is corrupt; delete it to get a new certificate",
                        self.file.display()
                    )
                })?;
            ensure!(
                stored.format <= FORMAT_VERSION,
                "{} is from a newer release; upgrade Brood",
                self.file.display()
            );
            let is_same_cluster = stored
                .cluster
                .as_ref()
                .is_none_or(|cluster| *cluster == self.cluster);
            if is_same_cluster && stored.subject == self.subject() && stored.expires_at > Timestamp::now() {
                return Ok(stored);
            }
        }
        Ok(self.request_and_store(client).await)
    }

    pub async fn renew_forever(
        &self,
        client: &Client,
        mut issued: IssuedCertificate,
        install: impl Fn(&IssuedCertificate) -> Result<()>,
    ) -> Result<()> {
        loop {
            tokio::time::sleep(
                Timestamp::now()
                    .duration_until(issued.renew_at)
                    .try_into()
                    .unwrap_or_default(),
            )
            .await;
            issued = self.request_and_store(client).await;
            install(&issued)?;
        }
    }

    fn subject(&self) -> Vec<String> {
        [&self.node].into_iter().chain(&self.hosts).cloned().collect()
    }

    async fn request_and_store(&self, client: &Client) -> IssuedCertificate {
        let issued = retry_forever("requesting a certificate", || self.request_certificate(client)).await;
        retry_forever("storing a certificate", || async {
            self.store_certificate(&issued)
        })
        .await;
        issued
    }

    async fn request_certificate(&self, client: &Client) -> Result<IssuedCertificate> {
        let key = KeyPair::generate()?;
        let mut params = CertificateParams::new(self.hosts.clone())?;
        params
            .distinguished_name
            .push(DnType::CommonName, format!("system:node:{}", self.node));
        params
            .distinguished_name
            .push(DnType::OrganizationName, "system:nodes");
        let pem = ByteString(params.serialize_request(&key)?.pem()?.into());
        let request = CertificateSigningRequest {
            metadata: ObjectMeta {
                generate_name: Some("brood-node-".into()),
                ..ObjectMeta::default()
            },
            spec: CertificateSigningRequestSpec {
                request: pem,
                signer_name: self.signer.into(),
                usages: Some(vec!["digital signature".into(), self.usage.into()]),
                ..Default::default()
            },
            status: None,
        };
        let requests = Api::<CertificateSigningRequest>::all(client.clone());
        let name = requests.create(&Default::default(), &request).await?.name_any();
        tracing::info!("waiting for the CertificateSigningRequest {name} to be approved and signed");

        let mut versions = requests.watch_object(&name).default_backoff().boxed();
        while let Some(version) = versions.next().await {
            let Ok(request) = version else { continue };
            let status = request
                .with_context(|| format!("{name} was deleted"))?
                .status
                .unwrap_or_default();
            if let Some(rejection) = status
                .conditions
                .iter()
                .flatten()
                .find(|condition| condition.type_ != "Approved")
            {
                tracing::error!(
                    "{name} is {}: {}",
                    rejection.type_,
                    rejection.message.as_deref().unwrap_or_default()
                );
                tokio::time::sleep(RETRY_AFTER_DENIAL).await;
                break;
            }
            if let Some(ByteString(pem)) = status.certificate {
                let (_, block) = x509_parser::pem::parse_x509_pem(&pem)?;
                let expires_at =
                    Timestamp::from_second(block.parse_x509()?.validity().not_after.timestamp())?;
                let renew_at = Timestamp::now() + Timestamp::now().duration_until(expires_at).mul_f64(0.8);
                let certificate = String::from_utf8(pem)?;
                let key = key.serialize_pem();
                return Ok(IssuedCertificate {
                    format: FORMAT_VERSION,
                    certificate,
                    key,
                    subject: self.subject(),
                    cluster: Some(self.cluster.clone()),
                    renew_at,
                    expires_at,
                });
            }
        }
        bail!("the CertificateSigningRequest {name} was denied")
    }

    /// Writes the file atomically. A temporary file is readable only by its owner, which protects the key.
    fn store_certificate(&self, issued: &IssuedCertificate) -> Result<()> {
        let directory = self
            .file
            .parent()
            .context("the certificate path has no parent directory")?;
        fs_err::create_dir_all(directory)?;
        let mut file = tempfile::NamedTempFile::new_in(directory)?;
        file.write_all(&serde_json::to_vec(issued)?)?;
        file.as_file().sync_all()?;
        Ok(file.persist(&self.file).map(drop)?)
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn released_format_round_trips() {
        let golden = include_str!("../../../../../e2e/fixtures/golden/node-credentials.jsonl");
        let decoded: super::IssuedCertificate = serde_json::from_str(golden).unwrap();
        assert_eq!(serde_json::to_string(&decoded).unwrap(), golden.trim_end());
    }
}
