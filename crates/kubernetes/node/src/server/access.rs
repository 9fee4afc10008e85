//! Authenticates callers by client certificate or bearer token, and authorizes them with a
//! SubjectAccessReview.

use std::{
    collections::{BTreeMap, HashMap},
    hash::Hash,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use axum::{
    Extension,
    extract::{Request, State},
    http::{StatusCode, header::AUTHORIZATION},
    middleware::Next,
    response::Response,
};
use brood_api::client::Api;
use k8s_openapi::api::{
    authentication::v1::{TokenReview, TokenReviewSpec},
    authorization::v1::{ResourceAttributes, SubjectAccessReview, SubjectAccessReviewSpec},
};
use parking_lot::Mutex;
use rustls::pki_types::CertificateDer;

use super::HttpError;
use crate::Node;

/// The time for which a review result is cached.
const CACHE_TTL: Duration = Duration::from_secs(30);
const MAX_CACHE_ENTRIES: usize = 1024;

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Caller {
    name: String,
    uid: Option<String>,
    groups: Vec<String>,
    extra: Option<BTreeMap<String, Vec<String>>>,
}

impl Caller {
    /// The TLS handshake has already verified the certificate.
    pub fn from_certificate(der: &CertificateDer<'_>) -> Result<Self> {
        let (_, certificate) = x509_parser::parse_x509_certificate(der)?;
        let subject = certificate.subject();
        let name = subject
            .iter_common_name()
            .next()
            .context("the client certificate has no common name")?
            .as_str()?
            .into();
        let groups = subject
            .iter_organization()
            .filter_map(|group| group.as_str().ok());
        Ok(Self {
            name,
            groups: groups
                .chain(["system:authenticated"])
                .map(str::to_owned)
                .collect(),
            ..Self::default()
        })
    }
}

/// A verb and a subresource of the Node.
type Permission = (&'static str, &'static str);

pub struct Authorizer {
    node: Arc<Node>,
    tokens: TtlCache<String, Option<Caller>>,
    decisions: TtlCache<(Caller, Permission), bool>,
}

pub async fn authorize(
    State(access): State<Arc<Authorizer>>,
    Extension(certificate_caller): Extension<Option<Caller>>,
    request: Request,
    next: Next,
) -> Result<Response, HttpError> {
    let unavailable = |error| {
        (
            StatusCode::SERVICE_UNAVAILABLE,
            format!("the API server did not check the caller: {error:#}"),
        )
    };
    let token = request
        .headers()
        .get(AUTHORIZATION)
        .and_then(|value| value.to_str().ok()?.strip_prefix("Bearer "));
    let caller = match (certificate_caller, token.map(str::to_owned)) {
        (None, Some(token)) => access
            .tokens
            .get(token, |token| access.review_token(token))
            .await
            .map_err(unavailable)?,
        (certificate_caller, _) => certificate_caller,
    };
    let caller = caller.ok_or((
        StatusCode::UNAUTHORIZED,
        "give a client certificate or a valid bearer token".to_owned(),
    ))?;

    let permission @ (verb, subresource) = required_permission(request.uri().path());
    let name = caller.name.clone();
    if !access
        .decisions
        .get((caller, permission), |requested| access.review_access(requested))
        .await
        .map_err(unavailable)?
    {
        return Err((
            StatusCode::FORBIDDEN,
            format!("{name} may not {verb} nodes/{subresource}"),
        ));
    }
    Ok(next.run(request).await)
}

/// The permission depends on the path rather than the method, because a WebSocket upgrade always uses GET.
fn required_permission(path: &str) -> Permission {
    match path.split('/').nth(1) {
        Some("healthz" | "containerLogs") => ("get", "proxy"),
        Some("stats") => ("get", "stats"),
        Some("metrics") => ("get", "metrics"),
        _ => ("create", "proxy"),
    }
}

impl Authorizer {
    pub fn new(node: Arc<Node>) -> Self {
        Self {
            node,
            tokens: TtlCache(Mutex::default()),
            decisions: TtlCache(Mutex::default()),
        }
    }

    async fn review_token(&self, token: String) -> Result<Option<Caller>> {
        let review = TokenReview {
            spec: TokenReviewSpec {
                token: Some(token),
                audiences: None,
            },
            ..Default::default()
        };
        let response = Api::all(self.node.client.clone())
            .create(&Default::default(), &review)
            .await?;
        let user = response
            .status
            .filter(|status| status.authenticated == Some(true))
            .and_then(|status| status.user);
        Ok(user.and_then(|user| {
            Some(Caller {
                name: user.username?,
                uid: user.uid,
                groups: user.groups.unwrap_or_default(),
                extra: user.extra,
            })
        }))
    }

    async fn review_access(&self, (caller, (verb, subresource)): (Caller, Permission)) -> Result<bool> {
        let spec = SubjectAccessReviewSpec {
            user: Some(caller.name),
            uid: caller.uid,
            groups: Some(caller.groups),
            extra: caller.extra,
            resource_attributes: Some(ResourceAttributes {
                verb: Some(verb.into()),
                version: Some("v1".into()),
                resource: Some("nodes".into()),
                subresource: Some(subresource.into()),
                name: Some(self.node.config.name.clone()),
                ..ResourceAttributes::default()
            }),
            non_resource_attributes: None,
        };
        let review = SubjectAccessReview {
            spec,
            ..Default::default()
        };
        let response = Api::all(self.node.client.clone())
            .create(&Default::default(), &review)
            .await?;
        Ok(response.status.is_some_and(|status| status.allowed))
    }
}

struct TtlCache<K, V>(Mutex<HashMap<K, (Instant, V)>>);

impl<K: Clone + Eq + Hash, V: Clone> TtlCache<K, V> {
    async fn get<F: Future<Output = Result<V>>>(&self, key: K, fetch: impl FnOnce(K) -> F) -> Result<V> {
        if let Some((_, value)) = self
            .0
            .lock()
            .get(&key)
            .filter(|(since, _)| since.elapsed() < CACHE_TTL)
        {
            return Ok(value.clone());
        }
        let value = fetch(key.clone()).await?;
        let mut entries = self.0.lock();
        if entries.len() >= MAX_CACHE_ENTRIES {
            entries.clear();
        }
        entries.insert(key, (Instant::now(), value.clone()));
        Ok(value)
    }
}
