//! JSON Schemas for what a skill takes and gives.

use std::{path::Path, sync::Arc};

use fondaco_protocol::{Content, Error, FieldViolation, Message, Part};
use jsonschema::{ValidationError, Validator, error::ValidationErrorKind, paths::LocationSegment};
use schemars::{JsonSchema, generate::SchemaSettings};
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::free_form::meaning;

/// A compiled JSON Schema. It may refer only to its own parts: nothing is ever fetched for it.
#[derive(Clone, Debug)]
pub struct Schema {
    source: Arc<Value>,
    validator: Arc<Validator>,
}

/// Why a schema cannot be used.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum SchemaError {
    /// The file could not be read as UTF-8 text.
    #[error(transparent)]
    Read(#[from] std::io::Error),
    /// The file is not JSON.
    #[error("not JSON: {0}")]
    Syntax(serde_json::Error),
    /// The JSON is not a schema, or refers to another document.
    #[error("not a usable JSON Schema: {0}")]
    Invalid(String),
}

impl Schema {
    /// Compiles a schema.
    pub fn new(source: Value) -> Result<Self, SchemaError> {
        let validator = jsonschema::options().offline().build(&source).map_err(|error| {
            SchemaError::Invalid(match error.kind() {
                ValidationErrorKind::Referencing(_) => format!("{error}; a $ref may only point into the schema itself"),
                _ => format!("{}: {error}", path_of("schema", &error)),
            })
        })?;
        Ok(Self { source: Arc::new(source), validator: Arc::new(validator) })
    }

    /// Compiles the schema in a file.
    pub fn read(path: impl AsRef<Path>) -> Result<Self, SchemaError> {
        let text = std::fs::read_to_string(path)?;
        Self::new(serde_json::from_str(text.trim_start_matches('\u{feff}')).map_err(SchemaError::Syntax)?)
    }

    /// The schema as it was given.
    pub fn as_value(&self) -> &Value {
        &self.source
    }

    pub(crate) fn of<T: JsonSchema>(settings: SchemaSettings) -> Result<Self, SchemaError> {
        Self::new(settings.into_generator().into_root_schema_for::<T>().to_value())
    }

    /// The JSON text of the value that a message carries: its data part, or else its text.
    pub(crate) fn input_of(&self, message: &Message) -> Result<String, Error> {
        match message.parts.as_slice() {
            [Part { content: Content::Data(data), .. }] => Ok(data.as_str().into()),
            [Part { content: Content::Url(_), .. }] => Err(Error::invalid("input", "expected JSON, and got a URL")),
            [part] => match str::from_utf8(part.content.as_bytes()).map(|text| text.trim_start_matches('\u{feff}')) {
                Ok(text) if self.takes_text() => Ok(Value::from(text).to_string()),
                Ok(text) => Ok(text.into()),
                Err(_) => Err(Error::invalid("input", "expected JSON, and got bytes that are not UTF-8")),
            },
            several => {
                let mut data = several.iter().filter(|part| matches!(part.content, Content::Data(_)));
                match (data.next(), data.next()) {
                    (Some(part), None) => Ok(String::from_utf8_lossy(part.content.as_bytes()).into()),
                    _ => Err(Error::invalid("message.parts", "expected one data part, or JSON in a single part")),
                }
            }
        }
    }

    /// Whether the value is a string, which callers and programs write as it is, without quotes.
    pub fn takes_text(&self) -> bool {
        self.source.get("type").is_some_and(|kind| kind == "string")
    }

    pub(crate) fn check_input(&self, message: &Message) -> Result<(), Error> {
        self.check("input", &self.input_of(message)?)
    }

    pub(crate) fn check_output(&self, part: &Part) -> Result<(), Error> {
        match &part.content {
            Content::Data(data) => self.check("output", data.as_str()),
            Content::Text(text) => self.check("output", &Value::from(text.as_str()).to_string()),
            Content::Raw(_) | Content::Url(_) => Err(Error::invalid("output", "expected data, and got a file")),
        }
    }

    pub(crate) fn check(&self, root: &str, json: &str) -> Result<(), Error> {
        let value =
            serde_json::from_str(json).map_err(|error| Error::invalid(root, format!("expected JSON: {error}")))?;
        // Otherwise the value that is checked could differ from the one that is read from the same text later.
        meaning(json).map_err(|error| Error::invalid(root, error.to_string()))?;
        let Err(first) = self.validator.validate(&value) else { return Ok(()) };
        // Listing errors finds them all, and a large value can have millions.
        let errors =
            if json.len() < 64 << 10 { self.validator.iter_errors(&value).take(10).collect() } else { vec![first] };
        // Masked, since output that is refused must not reach the caller inside the refusal.
        let describe = |error| FieldViolation { field: path_of(root, error), description: error.masked().to_string() };
        Err(Error::violating(errors.iter().map(describe).collect()))
    }
}

fn path_of(root: &str, error: &ValidationError) -> String {
    let mut path = root.to_owned();
    for segment in error.instance_path().segments() {
        path += &match segment {
            LocationSegment::Property(name) => format!(".{name}"),
            LocationSegment::Index(index) => format!("[{index}]"),
        };
    }
    if let ValidationErrorKind::Required { property: Value::String(name) } = error.kind() {
        path += &format!(".{name}");
    }
    path
}

/// Reads a skill's input as a `T`.
pub(crate) fn decode<T: DeserializeOwned>(json: &str) -> Result<T, Error> {
    decode_as("input", json)
}

/// The same for a value that errors call `root`.
pub(crate) fn decode_as<T: DeserializeOwned>(root: &str, json: &str) -> Result<T, Error> {
    serde_json::from_str(json).or_else(|_| {
        // Clients built on protobuf write 2 as 2.0, which JSON Schema calls an integer and serde does not.
        let mut value = serde_json::from_str(json).map_err(|error| Error::invalid(root, error.to_string()))?;
        restore_integers(&mut value);
        serde_path_to_error::deserialize(value).map_err(|error| {
            let path = format!("{root}.{}", error.path());
            Error::invalid(path.trim_end_matches('.').replace(".[", "["), error.into_inner().to_string())
        })
    })
}

fn restore_integers(value: &mut Value) {
    const EXACT: f64 = (1_u64 << 53) as f64;
    match value {
        Value::Array(items) => items.iter_mut().for_each(restore_integers),
        Value::Object(fields) => fields.values_mut().for_each(restore_integers),
        _ => {
            if let Some(whole) = value.as_f64().filter(|number| number.fract() == 0.0 && number.abs() < EXACT) {
                *value = Value::from(whole as i64);
            }
        }
    }
}
