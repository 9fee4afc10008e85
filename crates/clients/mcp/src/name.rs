//! Defines a validated object name. Names are interpolated into API paths and selectors, where `/`, `..` or
//! `?` would allow path injection.

use schemars::JsonSchema;
use serde::Deserialize;

const MAX_LENGTH: usize = 253;

#[derive(Deserialize, JsonSchema)]
#[serde(try_from = "String")]
#[schemars(description = "", extend("pattern" = "^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$", "maxLength" = MAX_LENGTH))]
pub struct Name(String);

impl TryFrom<String> for Name {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let is_alphanumeric = |character: char| character.is_ascii_lowercase() || character.is_ascii_digit();
        let is_name = text.len() <= MAX_LENGTH
            && text.starts_with(is_alphanumeric)
            && text.ends_with(is_alphanumeric)
            && text
                .chars()
                .all(|character| is_alphanumeric(character) || "-.".contains(character));
        is_name.then_some(Self(text)).ok_or(format!(
            "a name is up to {MAX_LENGTH} lower-case letters, digits, - and ., with a letter or digit at each end"
        ))
    }
}

impl std::ops::Deref for Name {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}
