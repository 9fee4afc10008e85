//! A client for OCI registries, shared by images and snapshots.

mod error;
pub mod layout;
mod login;
mod repository;
mod run_config;

use std::{collections::HashSet, path::PathBuf, sync::Arc, time::Duration};

use docker_credential::DockerCredential;
pub use error::Error;
pub use layout::Layout;
pub use login::Login;
pub use oci_client::manifest::{OciDescriptor as Descriptor, OciImageManifest as Manifest};
use oci_client::{
    Client, Reference,
    client::{Certificate, CertificateEncoding, ClientConfig, ClientProtocol, linux_amd64_resolver},
    secrets::RegistryAuth,
};
use parking_lot::Mutex;
pub use repository::{ProgressCallback, Repository};
pub use run_config::RunConfig;

/// The host name alias for the cluster's registry.
pub const LOCAL_HOST: &str = "brood.local";

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const READ_TIMEOUT: Duration = Duration::from_secs(120);

#[derive(Clone, Debug, Default)]
pub struct Settings {
    /// The address of `brood.local`, as `HOST[:PORT][/PREFIX]`. An `http://` prefix disables TLS.
    pub local: Option<String>,
    /// PEM files with certificate authorities to trust in addition to the system's.
    pub ca_files: Vec<PathBuf>,
}

impl Settings {
    /// Returns an HTTP client builder with the registry timeouts and certificate authorities.
    pub fn create_http_client_builder(&self) -> Result<reqwest::ClientBuilder, Error> {
        let client = reqwest::Client::builder()
            .connect_timeout(CONNECT_TIMEOUT)
            .read_timeout(READ_TIMEOUT);
        let extra = reqwest::Certificate::from_pem_bundle(&self.read_ca_files()?.join(&b'\n'));
        Ok(client.tls_certs_merge(extra.map_err(Error::settings)?))
    }

    fn read_ca_files(&self) -> Result<Vec<Vec<u8>>, Error> {
        self.ca_files
            .iter()
            .map(fs_err::read)
            .collect::<Result<_, _>>()
            .map_err(Error::settings)
    }
}

/// A client for all registries. Clones share a connection pool.
#[derive(Clone)]
pub struct Registries {
    client: Client,
    http: reqwest::Client,
    /// The hosts that rejected an anonymous range request. Other hosts are called directly, because the
    /// client library sends an authentication probe before every request.
    authenticated_hosts: Arc<Mutex<HashSet<String>>>,
    local: Option<String>,
    plain_http_host: Option<String>,
    /// Credentials that override the Docker configuration.
    login: Option<RegistryAuth>,
    pub settings: Arc<Settings>,
}

impl Registries {
    pub fn new(settings: &Settings) -> Result<Self, Error> {
        let address = settings.local.as_deref().map(|url| url.trim_end_matches('/'));
        let plain = address.and_then(|url| url.strip_prefix("http://"));
        let plain_http_host = plain
            .and_then(|remainder| remainder.split('/').next())
            .map(str::to_owned);
        let local = plain
            .or(address.map(|url| url.trim_start_matches("https://")))
            .map(str::to_owned);

        let certificate = |data| Certificate {
            encoding: CertificateEncoding::Pem,
            data,
        };
        let extra_root_certificates = settings.read_ca_files()?.into_iter().map(certificate).collect();
        let config = ClientConfig {
            protocol: ClientProtocol::HttpsExcept(plain_http_host.iter().cloned().collect()),
            use_monolithic_push: true,
            extra_root_certificates,
            platform_resolver: Some(Box::new(linux_amd64_resolver)),
            connect_timeout: Some(CONNECT_TIMEOUT),
            read_timeout: Some(READ_TIMEOUT),
            user_agent: concat!("brood/", env!("CARGO_PKG_VERSION")),
            ..ClientConfig::default()
        };
        Ok(Self {
            client: Client::try_from(config).map_err(Error::settings)?,
            http: settings
                .create_http_client_builder()?
                .build()
                .map_err(Error::settings)?,
            authenticated_hosts: Arc::default(),
            local,
            plain_http_host,
            login: None,
            settings: settings.clone().into(),
        })
    }

    /// Opens the repository in a reference such as `brood.local/debian:latest`, with the
    /// credentials that the Docker configuration holds for its host.
    pub async fn open(&self, reference: &str) -> Result<Repository, Error> {
        let parsed = self.parse(reference)?;
        if let Some(auth) = &self.login {
            return Ok(Repository::new(self.clone(), reference, parsed, auth.clone()).await);
        }
        let host = parsed.registry().to_owned();
        // This may block, because it can execute a credential helper.
        let auth = match tokio::task::spawn_blocking(move || docker_credential::get_credential(&host)).await {
            Ok(Ok(DockerCredential::UsernamePassword(user, password))) => RegistryAuth::Basic(user, password),
            Ok(Ok(DockerCredential::IdentityToken(token))) => RegistryAuth::Bearer(token),
            _ => RegistryAuth::Anonymous,
        };
        Ok(Repository::new(self.clone(), reference, parsed, auth).await)
    }

    /// Opens a repository with explicit credentials. It uses a separate client, because the library caches
    /// tokens by host.
    pub async fn open_as(&self, reference: &str, login: &Login) -> Result<Repository, Error> {
        let login = Some(RegistryAuth::Basic(login.user.clone(), login.password.clone()));
        Self {
            login,
            ..Self::new(&self.settings)?
        }
        .open(reference)
        .await
    }

    /// Returns the logins that match `reference` as written or in its canonical form.
    pub fn filter_logins<'a>(&self, reference: &str, logins: &'a [Login]) -> Vec<&'a Login> {
        let canonical = self
            .parse(reference)
            .map(|parsed| format!("{}/{}", parsed.registry(), parsed.repository()));
        let matches_reference = |login: &&Login| {
            login.matches_reference(reference)
                || canonical
                    .as_ref()
                    .is_ok_and(|canonical| login.matches_reference(canonical))
        };
        logins.iter().filter(matches_reference).collect()
    }

    /// Returns the host and port of the registry for `reference`.
    pub fn resolve_server(&self, reference: &str) -> Result<String, Error> {
        let host = self.parse(reference)?.resolve_registry().to_owned();
        let port = if self.plain_http_host.as_ref() == Some(&host) {
            80
        } else {
            443
        };
        Ok(if host.contains(':') {
            host
        } else {
            format!("{host}:{port}")
        })
    }

    /// Lists the repositories of `brood.local`, relative to its path prefix.
    pub async fn list_local_repositories(&self) -> Result<Vec<String>, Error> {
        let repository = self.open(&format!("{LOCAL_HOST}/any")).await?;
        let prefix = self
            .local
            .as_ref()
            .and_then(|local| local.split_once('/'))
            .map(|(_, path)| format!("{path}/"));
        let strip_prefix = |name: String| {
            Some(
                name.strip_prefix(prefix.as_deref().unwrap_or_default())?
                    .to_owned(),
            )
        };
        Ok(repository
            .list_repositories()
            .await?
            .into_iter()
            .filter_map(strip_prefix)
            .collect())
    }

    fn parse(&self, reference: &str) -> Result<Reference, Error> {
        let expanded = match reference
            .strip_prefix(LOCAL_HOST)
            .filter(|remainder| remainder.starts_with('/'))
        {
            Some(path) => format!("{}{path}", self.local.as_deref().ok_or(Error::NoLocalRegistry)?),
            None => reference.to_owned(),
        };
        expanded.parse().map_err(|error| Error::BadReference {
            reference: reference.to_owned(),
            message: format!("{error}"),
        })
    }
}

/// Computes an OCI digest incrementally.
pub struct Hasher(aws_lc_rs::digest::Context);

impl Default for Hasher {
    fn default() -> Self {
        Self(aws_lc_rs::digest::Context::new(&aws_lc_rs::digest::SHA256))
    }
}

impl Hasher {
    pub fn update(&mut self, data: &[u8]) {
        self.0.update(data);
    }

    pub fn finish(self) -> String {
        format!("sha256:{}", hex::encode(self.0.finish()))
    }
}

/// Returns the OCI digest of `data`.
pub fn digest(data: &[u8]) -> String {
    let mut hasher = Hasher::default();
    hasher.update(data);
    hasher.finish()
}
