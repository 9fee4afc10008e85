//! Stores typed values as JSON in object annotations.

use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use serde::{Serialize, de::DeserializeOwned};

#[derive(Debug, thiserror::Error)]
#[error("the annotation {key} is not valid: {error}")]
pub struct InvalidAnnotation {
    key: &'static str,
    error: serde_json::Error,
}

pub trait Annotation: Default + Serialize + DeserializeOwned {
    const KEY: &'static str;

    fn from_object(object: &impl ResourceExt) -> Result<Option<Self>, InvalidAnnotation> {
        let parsed = object
            .annotations()
            .get(Self::KEY)
            .map(|text| serde_json::from_str(text))
            .transpose();
        parsed.map_err(|error| InvalidAnnotation {
            key: Self::KEY,
            error,
        })
    }

    fn from_pod(pod: &Pod) -> Result<Self, InvalidAnnotation> {
        Ok(Self::from_object(pod)?.unwrap_or_default())
    }

    fn to_entry(&self) -> (String, String) {
        (Self::KEY.to_owned(), serde_json::json!(self).to_string())
    }
}
