use std::fmt::Display;

use oci_client::errors::{OciDistributionError as Oci, OciErrorCode};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("invalid registry settings: {0}")]
    Settings(String),
    #[error("brood.local has no configured address; set one with --local-registry")]
    NoLocalRegistry,
    #[error("{reference:?} is not an image reference ({message}); write it as HOST/NAME[:TAG]")]
    BadReference { reference: String, message: String },
    #[error("{name} is not in the registry; check the name and tag, or push it")]
    NotFound { name: String },
    #[error("the registry denied access to {name}; check the name and the credentials")]
    Denied { name: String },
    #[error("the registry of {name} is unavailable: {message}")]
    Unavailable { name: String, message: String },
    #[error("the request for {name} failed: {message}")]
    Failed { name: String, message: String },
    #[error(transparent)]
    Io(#[from] std::io::Error),
}

impl Error {
    pub(crate) fn settings(error: impl Display) -> Self {
        Self::Settings(error.to_string())
    }

    pub(crate) fn classify(name: &str, error: Oci) -> Self {
        let name = name.to_owned();
        let status = match &error {
            Oci::ImageManifestNotFoundError(_) => Some(404),
            Oci::UnauthorizedError { .. } | Oci::AuthenticationFailure(_) => Some(401),
            Oci::ServerError { code, .. } => Some(*code),
            Oci::RequestError(request) => Some(request.status().map_or(503, |status| status.as_u16())),
            Oci::RegistryError { envelope, .. } => {
                envelope.errors.first().and_then(|first| match first.code {
                    OciErrorCode::BlobUnknown
                    | OciErrorCode::ManifestUnknown
                    | OciErrorCode::NameUnknown
                    | OciErrorCode::NotFound => Some(404),
                    OciErrorCode::Unauthorized | OciErrorCode::Denied => Some(401),
                    OciErrorCode::Toomanyrequests => Some(429),
                    _ => None,
                })
            }
            _ => None,
        };
        let sources = std::iter::successors(Some(&error as &dyn std::error::Error), |error| error.source());
        let message = sources.map(ToString::to_string).collect::<Vec<_>>().join(": ");
        match status {
            Some(404) => Self::NotFound { name },
            Some(401 | 403) => Self::Denied { name },
            Some(408 | 429 | 500..) => Self::Unavailable { name, message },
            _ => Self::Failed { name, message },
        }
    }

    /// Returns whether retrying the same request may succeed.
    pub fn is_transient(&self) -> bool {
        matches!(self, Self::Unavailable { .. })
    }
}
