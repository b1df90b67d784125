//! The `price` of an agent or a skill.

use fondaco::pay::{Payments, Price};
use serde::Deserialize;

/// One price or several. None for `"free"`.
#[derive(Deserialize)]
#[serde(try_from = "toml::Value")]
pub(super) struct Prices(pub(super) Vec<Price>);

impl TryFrom<toml::Value> for Prices {
    type Error = String;

    fn try_from(written: toml::Value) -> Result<Self, String> {
        const EXPECTED: &str = "expected a price in quotes, such as \"$0.05\", a list of those, or \"free\"";
        let items = match &written {
            toml::Value::String(text) if text == "free" => return Ok(Self(Vec::new())),
            toml::Value::Array(items) if !items.is_empty() => items,
            one => std::slice::from_ref(one),
        };
        items.iter().map(|item| item.as_str().ok_or(EXPECTED)?.parse()).collect::<Result<_, _>>().map(Self)
    }
}

impl Prices {
    pub(super) fn fault(&self, payments: &Payments) -> Option<String> {
        payments.amounts_of(&self.0).err()
    }
}
