//! Validation errors, with the line numbers at which they occur.

use std::{
    collections::HashMap,
    fmt,
    path::{Path, PathBuf},
};

use serde::Serialize;
use serde_saphyr::granit_parser::{Event, Parser};

#[derive(Debug, Serialize)]
pub struct ValidationError {
    pub line: usize,
    pub field: String,
    pub message: String,
}

#[derive(Debug, Serialize)]
pub struct InvalidConfig {
    pub path: PathBuf,
    #[serde(rename = "problems")]
    pub errors: Vec<ValidationError>,
}

impl std::error::Error for InvalidConfig {}

impl fmt::Display for InvalidConfig {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let path = self.path.display();
        let count = self.errors.len();
        write!(
            formatter,
            "{path} has {count} error{}",
            if count == 1 { "" } else { "s" }
        )?;
        self.errors
            .iter()
            .try_for_each(|ValidationError { line, field, message }| {
                write!(
                    formatter,
                    "\n{path}:{line}: {field}{}{message}",
                    if field.is_empty() { "" } else { ": " }
                )
            })
    }
}

/// Collects validation errors. A field is identified by its path, such as `targets.0.source`.
pub(crate) struct ValidationErrors {
    lines: HashMap<String, usize>,
    raw_scalars: HashMap<String, String>,
    errors: Vec<ValidationError>,
}

pub(crate) fn child_path(field: &str, key: impl fmt::Display) -> String {
    if field.is_empty() {
        key.to_string()
    } else {
        format!("{field}.{key}")
    }
}

/// Iterates over `field` and each of its ancestors.
fn iter_ancestors(field: &str) -> impl Iterator<Item = &str> {
    std::iter::successors(Some(field), |field| Some(field.rsplit_once('.')?.0))
}

/// Suggests the most similar entry of `known`, or lists all entries if none is similar.
pub(crate) fn suggest_alternative<'a>(input: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    let known = Vec::from_iter(known);
    let similarity = |candidate: &str| strsim::jaro_winkler(&input.to_lowercase(), &candidate.to_lowercase());
    match known
        .iter()
        .max_by(|a, b| similarity(a).total_cmp(&similarity(b)))
    {
        Some(nearest) if similarity(nearest) > 0.8 => format!("did you mean {nearest}?"),
        Some(_) => format!("use one of {}", known.join(", ")),
        None => "there are no valid values".into(),
    }
}

enum ParserPosition {
    Key,
    Value(String),
    Item(usize),
}

impl ValidationErrors {
    pub fn new(text: &str) -> Self {
        let mut errors = Self {
            lines: HashMap::new(),
            raw_scalars: HashMap::new(),
            errors: Vec::new(),
        };
        let mut stack: Vec<(String, ParserPosition)> = Vec::new();
        for (event, span) in Parser::new_from_str(text).map_while(Result::ok) {
            if matches!(event, Event::MappingEnd | Event::SequenceEnd) {
                stack.pop();
            }
            if !event.is_node() {
                continue;
            }
            let scalar = event.scalar().map(|(text, _)| text.to_owned());
            let field = match stack.last_mut() {
                None => String::new(),
                Some((parent, position)) => {
                    let (key, next) = match position {
                        ParserPosition::Key => (
                            scalar.clone().unwrap_or_default(),
                            ParserPosition::Value(scalar.clone().unwrap_or_default()),
                        ),
                        ParserPosition::Value(key) => (key.clone(), ParserPosition::Key),
                        ParserPosition::Item(index) => (index.to_string(), ParserPosition::Item(*index + 1)),
                    };
                    let field = child_path(parent, key);
                    if !matches!(next, ParserPosition::Value(_)) {
                        errors
                            .raw_scalars
                            .extend(scalar.map(|text| (field.clone(), text)));
                    }
                    *position = next;
                    field
                }
            };
            errors.lines.entry(field.clone()).or_insert(span.start.line());
            match event {
                Event::MappingStart(..) => stack.push((field, ParserPosition::Key)),
                Event::SequenceStart(..) => stack.push((field, ParserPosition::Item(0))),
                _ => {}
            }
            // The YAML deserializer rejects nesting this deep, so further positions are not needed.
            if stack.len() > 256 {
                break;
            }
        }
        errors
    }

    /// Returns the source text of a scalar, before YAML converted it to a number.
    pub fn raw_scalar(&self, field: &str) -> Option<&str> {
        self.raw_scalars.get(field).map(String::as_str)
    }

    pub fn is_present(&self, field: &str) -> bool {
        self.lines.contains_key(field)
    }

    /// Adds an error unless `field` or one of its ancestors already has one, which suppresses follow-on
    /// errors.
    pub fn add(&mut self, field: &str, message: impl fmt::Display) {
        if !self
            .errors
            .iter()
            .any(|previous| iter_ancestors(field).any(|ancestor| ancestor == previous.field))
        {
            self.add_unconditionally(field, message);
        }
    }

    pub fn add_unconditionally(&mut self, field: &str, message: impl fmt::Display) {
        let line = iter_ancestors(field)
            .find_map(|field| self.lines.get(field).copied())
            .unwrap_or(1);
        self.errors.push(ValidationError {
            line,
            field: field.into(),
            message: format!("{message:#}"),
        });
    }

    pub fn add_on_line(&mut self, line: usize, message: String) {
        self.errors.push(ValidationError {
            line,
            field: String::new(),
            message,
        });
    }

    pub fn require(&mut self, condition: bool, field: &str, message: impl fmt::Display) {
        if !condition {
            self.add(field, message);
        }
    }

    pub fn check<T>(&mut self, field: &str, result: anyhow::Result<T>) -> Option<T> {
        result.map_err(|error| self.add(field, error)).ok()
    }

    pub fn into_result(mut self, path: &Path) -> Result<(), InvalidConfig> {
        self.errors.sort_by_key(|error| error.line);
        if self.errors.is_empty() {
            Ok(())
        } else {
            Err(InvalidConfig {
                path: path.into(),
                errors: self.errors,
            })
        }
    }
}
