//! Additions to the protocol that an agent supports.

use fondaco_protocol::{AgentExtension, Error, ErrorKind, Json, Message};

type Check = Box<dyn Fn(&Message) -> Result<(), String> + Send + Sync>;

/// An A2A extension. The card declares it, a caller activates it by header, and a [`Turn`](crate::Turn) can ask which are.
#[must_use]
pub struct Extension {
    pub(crate) card: AgentExtension,
    check: Option<Check>,
}

impl Extension {
    /// The extension with this URI.
    pub fn new(uri: impl Into<String>) -> Self {
        Self::of_card(AgentExtension { uri: uri.into(), ..AgentExtension::default() })
    }

    pub(crate) fn of_card(card: AgentExtension) -> Self {
        Self { card, check: None }
    }

    /// How this agent uses it.
    pub fn description(mut self, description: impl Into<String>) -> Self {
        self.card.description = description.into();
        self
    }

    /// Its settings, for the card. They must be a JSON object.
    pub fn params(mut self, params: impl Into<Json>) -> Self {
        self.card.params = Some(params.into());
        self
    }

    /// Refuses messages that do not activate it.
    pub fn required(mut self) -> Self {
        self.card.required = true;
        self
    }

    /// Checks each message that activates it, before any work. The caller reads the reason.
    pub fn check(mut self, check: impl Fn(&Message) -> Result<(), String> + Send + Sync + 'static) -> Self {
        self.check = Some(Box::new(check));
        self
    }

    pub(crate) fn admit(&self, message: &Message, active: &[String]) -> Result<(), Error> {
        let uri = &self.card.uri;
        match (active.contains(uri), &self.check) {
            (true, Some(check)) => {
                check(message).map_err(|reason| Error::invalid("message", format!("{uri}: {reason}")))
            }
            (false, _) if self.card.required => {
                let cause = format!("This agent needs the extension {uri}; name it in A2A-Extensions");
                Err(Error::new(ErrorKind::ExtensionSupportRequired, cause))
            }
            _ => Ok(()),
        }
    }
}
