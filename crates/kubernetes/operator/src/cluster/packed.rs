//! Stores a value as JSON text, which uses about a fifth of the memory of the parsed form.

use std::marker::PhantomData;

use brood_api::client::Object;

#[derive(Debug)]
pub struct Packed<T>(Box<str>, PhantomData<fn() -> T>);

impl<T: Object> Packed<T> {
    pub fn new(value: &T) -> Self {
        Self(value.to_json().unwrap_or_default().into(), PhantomData)
    }

    pub fn unpack(&self) -> serde_json::Result<T> {
        T::from_json(&self.0)
    }
}
