//! Defines an IPv4 CIDR range.

use std::{borrow::Cow, fmt, ops::Deref, str::FromStr};

use ipnet::Ipv4Net;
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Cidr(pub Ipv4Net);

impl Cidr {
    pub fn overlaps(self, other: Self) -> bool {
        self.contains(&other.0) || other.contains(&self.0)
    }

    pub fn is_within(self, ranges: &[Self]) -> bool {
        ranges.iter().any(|range| range.contains(&self.0))
    }

    /// Aggregates `ranges` into the fewest ranges that cover the same addresses.
    pub fn merge(ranges: impl IntoIterator<Item = Self>) -> Vec<Self> {
        Ipv4Net::aggregate(&ranges.into_iter().map(|range| range.0).collect())
            .into_iter()
            .map(Self)
            .collect()
    }
}

impl Deref for Cidr {
    type Target = Ipv4Net;

    fn deref(&self) -> &Ipv4Net {
        &self.0
    }
}

impl FromStr for Cidr {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let range = text.parse::<Ipv4Net>().map(|range| Self(range.trunc()));
        range.map_err(|_| format!("{text:?} is not an IPv4 range such as 10.245.0.0/16"))
    }
}

impl TryFrom<String> for Cidr {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl From<Cidr> for String {
    fn from(range: Cidr) -> Self {
        range.to_string()
    }
}

impl fmt::Display for Cidr {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(formatter)
    }
}

impl JsonSchema for Cidr {
    fn schema_name() -> Cow<'static, str> {
        "Cidr".into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        String::json_schema(generator)
    }
}
