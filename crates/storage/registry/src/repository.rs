use std::{collections::BTreeSet, io, path::Path, sync::Arc, time::Duration};

use backon::{ExponentialBuilder, Retryable};
use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream::BoxStream};
use oci_client::{
    Reference, RegistryOperation,
    client::BlobResponse,
    errors::OciDistributionError as Oci,
    manifest::{IMAGE_MANIFEST_MEDIA_TYPE, OCI_IMAGE_MEDIA_TYPE, OciDescriptor, OciImageManifest},
    secrets::RegistryAuth,
};
use reqwest::{
    StatusCode,
    header::{HeaderValue, RANGE},
};
use tokio::io::{AsyncWriteExt, BufWriter};
use tokio_util::io::ReaderStream;

use crate::{Error, Registries};

const PAGE_SIZE: usize = 100;
const BUFFER_SIZE: usize = 1 << 20;

/// Receives the byte count of each transferred chunk.
pub type ProgressCallback = Arc<dyn Fn(u64) + Send + Sync>;

/// A repository, with the tag or digest that it was opened with.
#[derive(Clone)]
pub struct Repository {
    registries: Registries,
    /// The reference as the user wrote it, for error messages.
    name: String,
    reference: Reference,
    auth: RegistryAuth,
}

impl Repository {
    pub(crate) async fn new(
        registries: Registries,
        name: &str,
        reference: Reference,
        auth: RegistryAuth,
    ) -> Self {
        registries
            .client
            .store_auth_if_needed(reference.resolve_registry(), &auth)
            .await;
        Self {
            registries,
            name: name.to_owned(),
            reference,
            auth,
        }
    }

    /// Returns a registry client with this repository's credentials, and the repository name without a tag.
    pub fn location(&self) -> (Registries, String) {
        let registries = Registries {
            login: Some(self.auth.clone()),
            ..self.registries.clone()
        };
        (
            registries,
            format!("{}/{}", self.reference.registry(), self.reference.repository()),
        )
    }

    pub fn tag(&self) -> Option<&str> {
        self.reference.tag()
    }

    /// Resolves the tag to a digest. For a multi-platform image, this is the digest of the index.
    pub async fn fetch_digest(&self) -> Result<String, Error> {
        self.retry(|| {
            self.registries
                .client
                .fetch_manifest_digest(&self.reference, &self.auth)
        })
        .await
    }

    /// Fetches the unparsed manifest with this digest.
    pub async fn fetch_raw_manifest(&self, digest: &str) -> Result<Bytes, Error> {
        let reference = self.reference.clone_with_digest(digest.into());
        let media_types = [OCI_IMAGE_MEDIA_TYPE, IMAGE_MANIFEST_MEDIA_TYPE];
        Ok(self
            .retry(|| {
                self.registries
                    .client
                    .pull_manifest_raw(&reference, &self.auth, &media_types)
            })
            .await?
            .0)
    }

    pub async fn list_tags(&self) -> Result<Vec<String>, Error> {
        let client = &self.registries.client;
        self.collect_pages(async |last| {
            Ok(client
                .list_tags(&self.reference, &self.auth, Some(PAGE_SIZE), last)
                .await?
                .tags)
        })
        .await
    }

    /// Lists all repositories in this registry.
    pub(crate) async fn list_repositories(&self) -> Result<Vec<String>, Error> {
        let client = &self.registries.client;
        self.collect_pages(async |last| {
            Ok(client
                .catalog(&self.reference, &self.auth, Some(PAGE_SIZE), last)
                .await?
                .repositories)
        })
        .await
    }

    async fn collect_pages(
        &self,
        page: impl AsyncFn(Option<&str>) -> Result<Vec<String>, Oci>,
    ) -> Result<Vec<String>, Error> {
        let mut names = BTreeSet::<String>::new();
        loop {
            let previous_count = names.len();
            let last = names.last().cloned();
            names.extend(self.retry(|| page(last.as_deref())).await?);
            // Some registries ignore pagination and return the same names again.
            if names.len() - previous_count < PAGE_SIZE {
                return Ok(names.into_iter().collect());
            }
        }
    }

    /// Fetches the manifest and its digest. An index resolves to its linux/amd64 entry.
    pub async fn fetch_manifest(&self) -> Result<(OciImageManifest, String), Error> {
        self.retry(|| {
            self.registries
                .client
                .pull_image_manifest(&self.reference, &self.auth)
        })
        .await
    }

    /// Stores an image manifest under the tag, and returns its digest.
    pub async fn push_manifest(&self, manifest: Bytes) -> Result<String, Error> {
        let is_docker_manifest = serde_json::from_slice(&manifest).is_ok_and(|parsed: OciImageManifest| {
            parsed.media_type.as_deref() == Some(IMAGE_MANIFEST_MEDIA_TYPE)
        });
        let media_type = HeaderValue::from_static(if is_docker_manifest {
            IMAGE_MANIFEST_MEDIA_TYPE
        } else {
            OCI_IMAGE_MEDIA_TYPE
        });
        let client = &self.registries.client;
        self.retry(|| client.push_manifest_raw(&self.reference, manifest.clone(), media_type.clone()))
            .await?;
        Ok(crate::digest(&manifest))
    }

    /// Deletes the manifest that the repository was opened with, which must be named by digest.
    pub async fn delete_manifest(&self) -> Result<(), Error> {
        let digest = self.reference.digest().unwrap_or_default();
        let url = self.build_url(&format!("manifests/{digest}"));
        self.retry(|| async {
            let request = self.registries.http.delete(&url);
            let token = self
                .registries
                .client
                .auth(&self.reference, &self.auth, RegistryOperation::Push)
                .await?;
            let request = match (token, &self.auth) {
                (Some(token), _) => request.bearer_auth(token),
                (None, RegistryAuth::Basic(user, password)) => request.basic_auth(user, Some(password)),
                (None, _) => request,
            };
            request.send().await?.error_for_status()?;
            Ok(())
        })
        .await
    }

    pub async fn has_blob(&self, digest: &str) -> Result<bool, Error> {
        self.retry(|| self.registries.client.blob_exists(&self.reference, digest))
            .await
    }

    pub async fn push_blob(&self, digest: &str, data: Bytes) -> Result<(), Error> {
        self.retry(|| {
            self.registries
                .client
                .push_blob(&self.reference, data.clone(), digest)
        })
        .await
        .map(drop)
    }

    /// Fetches a blob into memory and verifies its digest. A blob larger than `limit` bytes is rejected.
    pub async fn fetch_blob(&self, blob: &OciDescriptor, limit: u64) -> Result<Vec<u8>, Error> {
        let size = u64::try_from(blob.size)
            .ok()
            .filter(|size| (1..=limit).contains(size));
        let size = size.ok_or_else(|| {
            self.create_error(format!("blob {} is empty or exceeds {limit} bytes", blob.digest))
        })?;
        let data = self.fetch_blob_range(&blob.digest, 0, size).await?;
        if crate::digest(&data) != blob.digest {
            return Err(self.create_error(format!(
                "the content of {} does not match its digest",
                blob.digest
            )));
        }
        Ok(data)
    }

    /// Downloads a blob to `path`, and verifies its digest and size.
    pub async fn download(
        &self,
        blob: &OciDescriptor,
        path: &Path,
        on_progress: &ProgressCallback,
    ) -> Result<(), Error> {
        self.retry(|| async {
            let mut file = BufWriter::with_capacity(BUFFER_SIZE, tokio::fs::File::create(path).await?);
            // Only the digest is used, because a descriptor's `urls` could direct the node to any server.
            let mut body = self
                .registries
                .client
                .pull_blob_stream(&self.reference, blob.digest.as_str())
                .await?;
            let mut remaining_bytes = blob.size.unsigned_abs();
            while let Some(chunk) = body
                .try_next()
                .await
                .map_err(|error| create_truncation_error(error.to_string()))?
            {
                let too_long =
                    || io::Error::other(format!("blob {} exceeds the size in its manifest", blob.digest));
                remaining_bytes = remaining_bytes
                    .checked_sub(chunk.len() as u64)
                    .ok_or_else(too_long)?;
                file.write_all(&chunk).await?;
                on_progress(chunk.len() as u64);
            }
            Ok(file.flush().await?)
        })
        .await
    }

    /// Uploads a file as a blob, unless the repository has it.
    pub async fn upload(
        &self,
        blob: &OciDescriptor,
        path: &Path,
        on_progress: &ProgressCallback,
    ) -> Result<(), Error> {
        let size = blob.size.unsigned_abs();
        if self.has_blob(&blob.digest).await? {
            on_progress(size);
            return Ok(());
        }
        self.retry(|| async {
            let file = tokio::fs::File::open(path).await?;
            let on_progress = on_progress.clone();
            let body = ReaderStream::with_capacity(file, BUFFER_SIZE)
                .inspect_ok(move |chunk| on_progress(chunk.len() as u64));
            self.registries
                .client
                .push_blob_stream(&self.reference, body.err_into(), &blob.digest, Some(size))
                .await
        })
        .await
        .map(drop)
    }

    /// Fetches exactly `length` bytes of a blob. The caller must verify them.
    pub async fn fetch_blob_range(&self, digest: &str, offset: u64, length: u64) -> Result<Vec<u8>, Error> {
        let expected_length =
            usize::try_from(length).map_err(|error| self.create_error(error.to_string()))?;
        self.retry(|| async {
            let (mut body, is_partial) = self.request_range(digest, offset, length).await?;
            // Range support is optional for a registry.
            let mut skip = if is_partial {
                0
            } else {
                usize::try_from(offset).unwrap_or(usize::MAX)
            };
            let mut data = Vec::with_capacity(expected_length);
            while let Some(chunk) = body
                .try_next()
                .await
                .map_err(|error| create_truncation_error(error.to_string()))?
            {
                let skipped = skip.min(chunk.len());
                skip -= skipped;
                data.extend_from_slice(
                    &chunk[skipped..chunk.len().min(skipped + expected_length - data.len())],
                );
                if data.len() == expected_length {
                    return Ok(data);
                }
            }
            Err(create_truncation_error(format!(
                "the response for blob {digest} was truncated"
            )))
        })
        .await
    }

    /// Returns the response body, and whether the registry honoured the range.
    async fn request_range(
        &self,
        digest: &str,
        offset: u64,
        length: u64,
    ) -> Result<(BoxStream<'static, io::Result<Bytes>>, bool), Oci> {
        let host = self.reference.resolve_registry();
        let Registries {
            client,
            http,
            authenticated_hosts,
            ..
        } = &self.registries;
        if !authenticated_hosts.lock().contains(host) {
            let range = format!("bytes={offset}-{}", offset + length - 1);
            let response = http
                .get(self.build_url(&format!("blobs/{digest}")))
                .header(RANGE, range)
                .send()
                .await?;
            if !matches!(response.status().as_u16(), 401 | 403 | 404) {
                let is_partial = response.status() == StatusCode::PARTIAL_CONTENT;
                return Ok((
                    response
                        .error_for_status()?
                        .bytes_stream()
                        .map_err(io::Error::other)
                        .boxed(),
                    is_partial,
                ));
            }
            authenticated_hosts.lock().insert(host.to_owned());
        }
        Ok(
            match client
                .pull_blob_stream_partial(&self.reference, digest, offset, Some(length))
                .await?
            {
                BlobResponse::Partial(body) => (body.boxed(), true),
                BlobResponse::Full(body) => (body.boxed(), false),
            },
        )
    }

    fn build_url(&self, path: &str) -> String {
        let host = self.reference.resolve_registry();
        let scheme = if self.registries.plain_http_host.as_deref() == Some(host) {
            "http"
        } else {
            "https"
        };
        format!("{scheme}://{host}/v2/{}/{path}", self.reference.repository())
    }

    fn create_error(&self, message: String) -> Error {
        Error::Failed {
            name: self.name.clone(),
            message,
        }
    }

    /// Retries transient errors for about two seconds. The caller handles longer outages.
    async fn retry<T, F: Future<Output = Result<T, Oci>>>(
        &self,
        request: impl Fn() -> F,
    ) -> Result<T, Error> {
        let backoff = ExponentialBuilder::new()
            .with_min_delay(Duration::from_millis(100))
            .with_max_times(4);
        (|| async {
            request()
                .await
                .map_err(|error| Error::classify(&self.name, error))
        })
        .retry(backoff)
        .when(Error::is_transient)
        .notify(|error, _| tracing::debug!(%error, "retrying"))
        .await
    }
}

fn create_truncation_error(message: String) -> Oci {
    Oci::ServerError {
        code: 502,
        url: String::new(),
        message,
    }
}
