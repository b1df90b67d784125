//! The credentials that a card asks for.

use serde_json::{Value, json};

use crate::AgentCard;

/// A way to present credentials.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SecurityScheme(Value);

impl SecurityScheme {
    /// One object that clients of both versions read: 1.0 has the fields under a name, and 0.3 beside a `type`.
    fn new(name: &str, kind: &str, fields: Value) -> Self {
        let mut scheme = fields.clone();
        (scheme[name], scheme["type"]) = (fields, kind.into());
        Self(scheme)
    }

    /// `Authorization` with this scheme, such as `Basic`.
    pub fn http(scheme: &str) -> Self {
        Self::new("httpAuthSecurityScheme", "http", json!({"scheme": scheme}))
    }

    /// `Authorization: Bearer`.
    pub fn bearer() -> Self {
        Self::http("Bearer")
    }

    /// The same, with a JWT.
    pub fn jwt() -> Self {
        Self::new("httpAuthSecurityScheme", "http", json!({"scheme": "Bearer", "bearerFormat": "JWT"}))
    }

    /// A bearer token of the provider whose discovery document is at this URL.
    pub fn open_id_connect(url: impl Into<String>) -> Self {
        Self::new("openIdConnectSecurityScheme", "openIdConnect", json!({"openIdConnectUrl": url.into()}))
    }

    /// A key in this header.
    pub fn header(name: &str) -> Self {
        let current = json!({"location": "header", "name": name});
        Self(json!({"apiKeySecurityScheme": current, "type": "apiKey", "in": "header", "name": name}))
    }

    /// A client certificate, which a proxy checks.
    pub fn mutual_tls() -> Self {
        Self::new("mtlsSecurityScheme", "mutualTLS", json!({}))
    }
}

impl AgentCard {
    /// Declares one more way to be let in.
    pub fn accept(&mut self, name: &str, scheme: &SecurityScheme, scopes: &[String]) {
        self.security_schemes[name] = scheme.0.clone();
        self.security_requirements.push(json!({"schemes": {name: {"list": scopes}}}));
        self.security.push(json!({name: scopes}));
    }

    /// Declares that having no credentials is one too.
    pub fn accept_no_credentials(&mut self) {
        self.security_requirements.push(json!({"schemes": {}}));
        self.security.push(json!({}));
    }

    /// The header, and the word before its value, of the first scheme that the card asks for and a header can carry.
    pub fn credential_header(&self) -> Option<(&str, &str)> {
        let asked = self.security_requirements.iter().map(|it| &it["schemes"]).chain(&self.security);
        let asked = asked.chain([&self.security_schemes]).filter_map(Value::as_object).flat_map(|names| names.keys());
        asked.filter_map(|name| self.security_schemes.get(name)).find_map(|scheme| {
            let current = scheme.as_object()?.iter().find(|(key, _)| key.ends_with("SecurityScheme"));
            let (kind, fields) = current
                .map(|(kind, fields)| (kind.as_str(), fields))
                .or_else(|| Some((scheme["type"].as_str()?, scheme)))?;
            match kind.trim_end_matches("SecurityScheme") {
                "http" | "httpAuth" => Some(("authorization", fields["scheme"].as_str()?)),
                "oauth2" | "openIdConnect" => Some(("authorization", "Bearer")),
                "apiKey" if fields["in"] == "header" || fields["location"] == "header" => {
                    Some((fields["name"].as_str()?, ""))
                }
                _ => None,
            }
        })
    }

    pub(crate) fn drop_legacy_security(&mut self) {
        self.security.clear();
        for scheme in self.security_schemes.as_object_mut().into_iter().flat_map(|schemes| schemes.values_mut()) {
            scheme
                .as_object_mut()
                .into_iter()
                .for_each(|fields| fields.retain(|key, _| key.ends_with("SecurityScheme")));
        }
    }
}
