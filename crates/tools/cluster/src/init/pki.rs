//! The cluster's PKI. The CA and the service account signing key are persistent, and certificates are
//! reissued at each start. All keys are ECDSA P-256, which takes microseconds to generate.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use fs_err as fs;
use k8s_openapi::ByteString;
use rcgen::{
    BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose as Purpose, IsCa, Issuer, KeyPair,
    KeyUsagePurpose,
};
use serde_json::json;

use crate::{
    dir::{self, ClusterDir, write_file_atomically},
    plan::{API_SERVER, generated_path},
};

/// A client identity for API server authentication.
#[derive(Clone, Copy)]
pub struct User<'a> {
    pub name: &'a str,
    pub group: Option<&'a str>,
}

pub const MASTERS_GROUP: Option<&str> = Some("system:masters");
pub const ADMIN: User = User {
    name: "brood:admin",
    group: MASTERS_GROUP,
};
/// The identity that the API server presents to a node's kubelet API.
pub const KUBELET_CLIENT: User = User {
    name: "brood:apiserver",
    group: None,
};

/// A certificate and its private key, either as PEM text or as the paths of PEM files.
pub struct Credential {
    pub cert: String,
    pub key: String,
}

impl Credential {
    /// Writes the certificate and the key to files, and returns their paths.
    pub fn into_files(self, name: &str) -> Result<Self> {
        let paths = Self {
            cert: generated_path(&format!("{name}.crt")),
            key: generated_path(&format!("{name}.key")),
        };
        write_file_atomically(paths.cert.as_ref(), self.cert, 0o600)?;
        write_file_atomically(paths.key.as_ref(), self.key, 0o600)?;
        Ok(paths)
    }
}

pub struct Pki {
    issuer: Issuer<'static, KeyPair>,
    pub ca_pem: String,
    pub ca_file: PathBuf,
    pub token_key_file: PathBuf,
    pub token_public_key_file: PathBuf,
}

impl Pki {
    pub fn open(dir: &ClusterDir) -> Result<Self> {
        let keys = dir.path().join(dir::KEYS_DIR);
        let ca_file = keys.join("ca.crt");
        let token_key_file = keys.join("service-account.key");
        let new_key = || Ok(KeyPair::generate()?.serialize_pem());
        let token_key = read_or_create(&token_key_file, new_key)?;
        // The API server cannot derive the public key from a PKCS #8 ECDSA private key.
        let token_public_key_file = keys.join("service-account.pub");
        read_or_create(&token_public_key_file, || {
            Ok(KeyPair::from_pem(&token_key)?.public_key_pem())
        })?;
        let corruption_message = || format!("the certificate authority in {} is corrupt", keys.display());
        let key = KeyPair::from_pem(&read_or_create(&keys.join("ca.key"), new_key)?)
            .with_context(corruption_message)?;
        let ca_pem = read_or_create(&ca_file, || {
            let mut params = build_certificate_params(
                User {
                    name: "brood-ca",
                    group: None,
                },
                Vec::new(),
            )?;
            params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
            params.key_usages.push(KeyUsagePurpose::KeyCertSign);
            Ok(params.self_signed(&key)?.pem())
        })?;
        let issuer = Issuer::from_ca_cert_pem(&ca_pem, key).with_context(corruption_message)?;
        Ok(Self {
            issuer,
            ca_pem,
            ca_file,
            token_key_file,
            token_public_key_file,
        })
    }

    pub fn issue_client_certificate(&self, user: User) -> Result<Credential> {
        self.issue(build_certificate_params(user, Vec::new())?, Purpose::ClientAuth)
    }

    /// Issues a serving certificate for `hosts`, which are DNS names or IP addresses, and returns its file
    /// paths.
    pub fn write_server_certificate(&self, name: &str, hosts: &[&str]) -> Result<Credential> {
        let hosts = hosts.iter().map(ToString::to_string).collect();
        self.issue(
            build_certificate_params(User { name, group: None }, hosts)?,
            Purpose::ServerAuth,
        )?
        .into_files(name)
    }

    pub fn render_kubeconfig(&self, user: User, server: &str) -> Result<String> {
        let Credential { cert, key } = self.issue_client_certificate(user)?;
        let base64 = |pem: &str| ByteString(pem.into());
        let cluster = json!({ "server": server, "certificate-authority-data": base64(&self.ca_pem) });
        let credentials =
            json!({ "client-certificate-data": base64(&cert), "client-key-data": base64(&key) });
        let config = json!({
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "brood",
            "contexts": [{ "name": "brood", "context": { "cluster": "brood", "user": user.name } }],
            "clusters": [{ "name": "brood", "cluster": cluster }],
            "users": [{ "name": user.name, "user": credentials }],
        });
        Ok(format!("{config:#}\n"))
    }

    /// Writes a kubeconfig for use inside the cluster, and returns its path.
    pub fn write_kubeconfig(&self, user: User) -> Result<String> {
        let path = generated_path(&format!("{}.kubeconfig", user.name));
        write_file_atomically(
            path.as_ref(),
            self.render_kubeconfig(user, &format!("https://{API_SERVER}"))?,
            0o600,
        )?;
        Ok(path)
    }

    fn issue(&self, mut params: CertificateParams, purpose: Purpose) -> Result<Credential> {
        params.extended_key_usages.push(purpose);
        // Strict verifiers, such as Python's, require this extension.
        params.use_authority_key_identifier_extension = true;
        let key = KeyPair::generate()?;
        Ok(Credential {
            cert: params.signed_by(&key, &self.issuer)?.pem(),
            key: key.serialize_pem(),
        })
    }
}

fn build_certificate_params(subject: User, hosts: Vec<String>) -> Result<CertificateParams> {
    let mut params = CertificateParams::new(hosts)?;
    params.distinguished_name.push(DnType::CommonName, subject.name);
    if let Some(group) = subject.group {
        params.distinguished_name.push(DnType::OrganizationName, group);
    }
    params.key_usages.push(KeyUsagePurpose::DigitalSignature);
    Ok(params)
}

fn read_or_create(path: &Path, create: impl FnOnce() -> Result<String>) -> Result<String> {
    if !path.exists() {
        write_file_atomically(path, create()?, 0o600)?;
    }
    Ok(fs::read_to_string(path)?)
}
