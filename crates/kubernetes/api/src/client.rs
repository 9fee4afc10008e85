//! A typed Kubernetes API client whose HTTP, watch and JSON code is compiled only once.
//!
//! `kube::Api<K>` instantiates its request futures, its watcher and several deserializers again for
//! every kind in every crate, which dominates the build time. [`Api`] has the same interface, but is
//! a thin layer over untyped requests and the non-generic [`Object`] codecs.

use std::marker::PhantomData;

use futures::{FutureExt, StreamExt, future::BoxFuture, stream::BoxStream};
use k8s_openapi::{
    NamespaceResourceScope,
    api::{
        admissionregistration::v1 as admission, apps::v1 as apps, authentication::v1 as authentication,
        authorization::v1 as authorization, certificates::v1 as certificates,
        coordination::v1 as coordination, core::v1 as core, discovery::v1 as discovery,
        networking::v1 as networking, policy::v1 as policy,
    },
    apimachinery::pkg::apis::meta::v1::ListMeta,
};
use kube::{
    Client, Error, Resource, Result,
    api::{
        ApiResource, DeleteParams, DynamicObject, EvictParams, GetParams, ListParams, ObjectList, ObjectMeta,
        Patch, PatchParams, PostParams,
    },
    core::{PartialObjectMeta, PartialObjectMetaExt, Request, request},
    runtime::watcher::{self, Event},
};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

/// A Kubernetes kind with a JSON codec that is compiled in the crate that implements this trait.
pub trait Object: Resource<DynamicType = ()> + Clone + Send + Sync + 'static {
    fn from_json(json: &str) -> serde_json::Result<Self>;
    fn to_json(&self) -> serde_json::Result<String>;
}

/// Implements [`Object`] for each of the listed types.
#[macro_export]
macro_rules! impl_object {
    ($($kind:ty),* $(,)?) => {$(
        impl $crate::client::Object for $kind {
            #[inline(never)]
            fn from_json(json: &str) -> serde_json::Result<Self> {
                serde_json::from_str(json)
            }

            #[inline(never)]
            fn to_json(&self) -> serde_json::Result<String> {
                serde_json::to_string(self)
            }
        }
    )*};
}

impl_object!(
    admission::MutatingWebhookConfiguration,
    admission::ValidatingWebhookConfiguration,
    apps::ControllerRevision,
    apps::DaemonSet,
    authentication::TokenReview,
    authorization::SubjectAccessReview,
    certificates::CertificateSigningRequest,
    coordination::Lease,
    core::ConfigMap,
    core::Event,
    core::Namespace,
    core::Node,
    core::PersistentVolume,
    core::PersistentVolumeClaim,
    core::Pod,
    core::Secret,
    core::Service,
    discovery::EndpointSlice,
    networking::NetworkPolicy,
    networking::ServiceCIDR,
    policy::PodDisruptionBudget,
);

pub type WatchStream<T> = BoxStream<'static, watcher::Result<T>>;

type BuiltRequest = Result<http::Request<Vec<u8>>, request::Error>;

/// The API endpoint of one kind, in one namespace or in the whole cluster.
#[derive(Clone)]
pub struct UntypedApi {
    client: Client,
    resource: ApiResource,
    namespace: Option<String>,
    requests: Request,
}

impl UntypedApi {
    pub fn new(client: Client, resource: ApiResource, namespace: Option<&str>) -> Self {
        Self {
            requests: Request::new(DynamicObject::url_path(&resource, namespace)),
            namespace: namespace.map(Into::into),
            client,
            resource,
        }
    }

    fn send(&self, request: BuiltRequest) -> BoxFuture<'_, Result<String>> {
        async {
            self.client
                .request_text(request.map_err(Error::BuildRequest)?)
                .await
        }
        .boxed()
    }

    fn to_dynamic_api(&self) -> kube::Api<DynamicObject> {
        let client = self.client.clone();
        match &self.namespace {
            Some(namespace) => kube::Api::namespaced_with(client, namespace, &self.resource),
            None => kube::Api::all_with(client, &self.resource),
        }
    }

    pub fn watch(&self, config: watcher::Config) -> WatchStream<Event<DynamicObject>> {
        watcher::watcher(self.to_dynamic_api(), config).boxed()
    }

    pub fn watch_object(&self, name: &str) -> WatchStream<Option<DynamicObject>> {
        watcher::watch_object(self.to_dynamic_api(), name).boxed()
    }
}

/// Serializes a watched object for [`Object::from_json`], without its large `managedFields`.
pub fn to_compact_json(mut object: DynamicObject) -> serde_json::Result<String> {
    object.metadata.managed_fields = None;
    serde_json::to_string(&object)
}

fn parse_metadata(json: &str) -> Result<ObjectMeta> {
    #[derive(Deserialize)]
    struct Partial {
        metadata: ObjectMeta,
    }
    let partial: Partial = serde_json::from_str(json).map_err(Error::SerdeError)?;
    Ok(partial.metadata)
}

/// Returns the metadata of a list response and the JSON text of each item.
fn split_list(json: &str) -> Result<(ListMeta, Vec<&str>)> {
    #[derive(Deserialize)]
    struct List<'a> {
        #[serde(default)]
        metadata: ListMeta,
        #[serde(borrow)]
        items: Option<Vec<&'a RawValue>>,
    }
    let list: List<'_> = serde_json::from_str(json).map_err(Error::SerdeError)?;
    Ok((
        list.metadata,
        list.items.into_iter().flatten().map(RawValue::get).collect(),
    ))
}

fn is_status_response(json: &str) -> bool {
    #[derive(Deserialize)]
    struct Typed {
        kind: String,
    }
    serde_json::from_str::<Typed>(json).is_ok_and(|typed| typed.kind == "Status")
}

fn ignore_not_found(response: Result<String>) -> Result<Option<String>> {
    match response {
        Err(Error::Api(status)) if status.is_not_found() => Ok(None),
        response => response.map(Some),
    }
}

fn decode<K: Object>(json: &str) -> Result<K> {
    K::from_json(json).map_err(Error::SerdeError)
}

fn encode<K: Object>(object: &K) -> Result<Vec<u8>> {
    object
        .to_json()
        .map(String::into_bytes)
        .map_err(Error::SerdeError)
}

fn decode_watched<K: Object>(object: DynamicObject) -> watcher::Result<K> {
    to_compact_json(object)
        .and_then(|json| K::from_json(&json))
        .map_err(|error| watcher::Error::WatchFailed(Error::SerdeError(error)))
}

/// Converts the object that `event` contains, if it contains one.
pub fn try_map_event<A, B, E>(
    event: Event<A>,
    convert: impl FnOnce(A) -> Result<B, E>,
) -> Result<Event<B>, E> {
    Ok(match event {
        Event::Init => Event::Init,
        Event::InitApply(object) => Event::InitApply(convert(object)?),
        Event::InitDone => Event::InitDone,
        Event::Apply(object) => Event::Apply(convert(object)?),
        Event::Delete(object) => Event::Delete(convert(object)?),
    })
}

/// The methods behave like those of `kube::Api` with the same names.
pub struct Api<K> {
    untyped: UntypedApi,
    kind: PhantomData<fn() -> K>,
}

impl<K> Clone for Api<K> {
    fn clone(&self) -> Self {
        Self {
            untyped: self.untyped.clone(),
            kind: PhantomData,
        }
    }
}

impl<K: Object<Scope = NamespaceResourceScope>> Api<K> {
    pub fn namespaced(client: Client, namespace: &str) -> Self {
        Self::new(client, Some(namespace))
    }

    pub fn default_namespaced(client: Client) -> Self {
        let namespace = client.default_namespace().to_owned();
        Self::new(client, Some(&namespace))
    }
}

impl<K: Object> Api<K> {
    fn new(client: Client, namespace: Option<&str>) -> Self {
        Self {
            untyped: UntypedApi::new(client, ApiResource::erase::<K>(&()), namespace),
            kind: PhantomData,
        }
    }

    pub fn all(client: Client) -> Self {
        Self::new(client, None)
    }

    pub fn resource_url(&self) -> &str {
        &self.untyped.requests.url_path
    }

    async fn send(&self, request: BuiltRequest) -> Result<K> {
        decode(&self.untyped.send(request).await?)
    }

    pub async fn get(&self, name: &str) -> Result<K> {
        self.send(self.untyped.requests.get(name, &GetParams::default()))
            .await
    }

    pub async fn get_opt(&self, name: &str) -> Result<Option<K>> {
        let request = self.untyped.requests.get(name, &GetParams::default());
        let json = ignore_not_found(self.untyped.send(request).await)?;
        json.as_deref().map(decode).transpose()
    }

    pub async fn get_metadata(&self, name: &str) -> Result<PartialObjectMeta<K>> {
        let request = self.untyped.requests.get_metadata(name, &GetParams::default());
        Ok(parse_metadata(&self.untyped.send(request).await?)?.into_response_partial())
    }

    pub async fn get_metadata_opt(&self, name: &str) -> Result<Option<PartialObjectMeta<K>>> {
        let request = self.untyped.requests.get_metadata(name, &GetParams::default());
        let Some(json) = ignore_not_found(self.untyped.send(request).await)? else {
            return Ok(None);
        };
        Ok(Some(parse_metadata(&json)?.into_response_partial()))
    }

    pub async fn list(&self, params: &ListParams) -> Result<ObjectList<K>> {
        let json = self.untyped.send(self.untyped.requests.list(params)).await?;
        let (metadata, items) = split_list(&json)?;
        let items = items.into_iter().map(decode).collect::<Result<_>>()?;
        Ok(ObjectList {
            types: Default::default(),
            metadata,
            items,
        })
    }

    pub async fn list_metadata(&self, params: &ListParams) -> Result<ObjectList<PartialObjectMeta<K>>> {
        let json = self
            .untyped
            .send(self.untyped.requests.list_metadata(params))
            .await?;
        let (metadata, raw_items) = split_list(&json)?;
        let mut items = Vec::new();
        for item in raw_items {
            items.push(parse_metadata(item)?.into_response_partial());
        }
        Ok(ObjectList {
            types: Default::default(),
            metadata,
            items,
        })
    }

    pub async fn create(&self, params: &PostParams, object: &K) -> Result<K> {
        self.send(self.untyped.requests.create(params, encode(object)?))
            .await
    }

    pub async fn replace(&self, name: &str, params: &PostParams, object: &K) -> Result<K> {
        self.send(self.untyped.requests.replace(name, params, encode(object)?))
            .await
    }

    pub async fn replace_status(&self, name: &str, params: &PostParams, object: &K) -> Result<K> {
        self.send(
            self.untyped
                .requests
                .replace_subresource("status", name, params, encode(object)?),
        )
        .await
    }

    pub async fn patch(&self, name: &str, params: &PatchParams, patch: &Patch<impl Serialize>) -> Result<K> {
        self.send(self.untyped.requests.patch(name, params, patch)).await
    }

    pub async fn patch_subresource(
        &self,
        subresource: &str,
        name: &str,
        params: &PatchParams,
        patch: &Patch<impl Serialize>,
    ) -> Result<K> {
        self.send(
            self.untyped
                .requests
                .patch_subresource(subresource, name, params, patch),
        )
        .await
    }

    pub async fn patch_status(
        &self,
        name: &str,
        params: &PatchParams,
        patch: &Patch<impl Serialize>,
    ) -> Result<K> {
        self.patch_subresource("status", name, params, patch).await
    }

    /// Returns the deleted or terminating object, or `None` if the response is only a `Status`.
    pub async fn delete(&self, name: &str, params: &DeleteParams) -> Result<Option<K>> {
        let json = self
            .untyped
            .send(self.untyped.requests.delete(name, params))
            .await?;
        if is_status_response(&json) {
            Ok(None)
        } else {
            decode(&json).map(Some)
        }
    }

    /// Watches the matching objects. The stream has no backoff, and omits `managedFields`.
    pub fn watch(&self, config: watcher::Config) -> WatchStream<Event<K>> {
        self.untyped
            .watch(config)
            .map(|event| try_map_event(event?, decode_watched))
            .boxed()
    }

    /// Yields each version of the object `name`, and `None` while it does not exist.
    pub fn watch_object(&self, name: &str) -> WatchStream<Option<K>> {
        self.untyped
            .watch_object(name)
            .map(|object| object?.map(decode_watched).transpose())
            .boxed()
    }
}

impl Api<core::Pod> {
    pub async fn evict(&self, name: &str, params: &EvictParams) -> Result<()> {
        self.untyped
            .send(self.untyped.requests.evict(name, params))
            .await
            .map(drop)
    }
}

#[cfg(test)]
mod tests {
    use futures::TryStreamExt;
    use kube::{ResourceExt, client::Body};
    use serde_json::{Value, json};

    use super::*;

    /// Returns a client that responds to every request for `expected_path` with `code` and `body`.
    fn mock_api(expected_path: &'static str, code: u16, body: Value) -> Api<core::Pod> {
        let service = tower::service_fn(move |request: http::Request<Body>| {
            assert_eq!(request.uri().path(), expected_path);
            let body = Body::from(body.to_string().into_bytes());
            std::future::ready(http::Response::builder().status(code).body(body))
        });
        Api::default_namespaced(Client::new(service, "team"))
    }

    const PODS: &str = "/api/v1/namespaces/team/pods";
    const POD: &str = "/api/v1/namespaces/team/pods/web";

    fn failure(code: u16, reason: &str) -> Value {
        json!({ "kind": "Status", "status": "Failure", "code": code, "reason": reason })
    }

    #[tokio::test]
    async fn get_opt_ignores_only_not_found() {
        assert_eq!(
            mock_api(POD, 404, failure(404, "NotFound"))
                .get_opt("web")
                .await
                .unwrap(),
            None
        );
        let error = mock_api(POD, 403, failure(403, "Forbidden"))
            .get_opt("web")
            .await
            .unwrap_err();
        assert!(matches!(error, Error::Api(status) if status.code == 403));
    }

    #[tokio::test]
    async fn list_returns_items_and_continue_token() {
        let page =
            json!({ "metadata": { "continue": "next" }, "items": [{ "metadata": { "name": "web" } }] });
        let list = mock_api(PODS, 200, page)
            .list(&ListParams::default())
            .await
            .unwrap();
        assert_eq!(list.metadata.continue_.as_deref(), Some("next"));
        assert_eq!(Vec::from_iter(list.iter().map(ResourceExt::name_any)), ["web"]);
    }

    #[tokio::test]
    async fn list_metadata_accepts_null_items() {
        let api = mock_api(PODS, 200, json!({ "metadata": {}, "items": null }));
        assert_eq!(
            api.list_metadata(&ListParams::default())
                .await
                .unwrap()
                .items
                .len(),
            0
        );
    }

    #[tokio::test]
    async fn delete_distinguishes_an_object_from_a_status() {
        let params = DeleteParams::default();
        let status = json!({ "kind": "Status", "status": "Success" });
        assert_eq!(
            mock_api(POD, 200, status).delete("web", &params).await.unwrap(),
            None
        );
        let pod = json!({ "kind": "Pod", "metadata": { "name": "web" } });
        let deleted = mock_api(POD, 200, pod).delete("web", &params).await.unwrap();
        assert_eq!(deleted.map(|pod| pod.name_any()).as_deref(), Some("web"));
    }

    #[tokio::test]
    async fn watch_object_decodes_the_spec_and_drops_managed_fields() {
        let metadata = json!({ "name": "web", "managedFields": [{ "manager": "test" }] });
        let pod = json!({ "metadata": metadata, "spec": { "containers": [], "nodeName": "node" } });
        let api = mock_api(
            PODS,
            200,
            json!({ "metadata": { "resourceVersion": "1" }, "items": [pod] }),
        );
        let pod = api
            .watch_object("web")
            .try_next()
            .await
            .unwrap()
            .flatten()
            .unwrap();
        assert_eq!(pod.metadata.managed_fields, None);
        assert_eq!(pod.spec.unwrap().node_name.as_deref(), Some("node"));
    }
}
