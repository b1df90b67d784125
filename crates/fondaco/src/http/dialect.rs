//! The three JSON forms that answers take.

use fondaco_protocol::{
    Error, ErrorKind, Version,
    legacy::{Form, Legacy},
};
use serde::Serialize;

use crate::engine::Answer;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Dialect {
    Current,
    Legacy(Form),
}

impl Dialect {
    /// The dialect of a request that says `asked` in `A2A-Version`, and whose method or path is of the version `used`.
    pub(super) fn choose(asked: &str, used: Version, legacy_form: Form) -> Result<Self, Error> {
        let cause = match (Version::parse(asked), used) {
            (Some(Version::Current), Version::Current) => return Ok(Self::Current),
            (Some(Version::Legacy), Version::Legacy) => return Ok(Self::Legacy(legacy_form)),
            (None, _) => "This agent speaks A2A 1.0 and 0.3".into(),
            (Some(_), _) => {
                format!("This request is of A2A {0}; send the header A2A-Version: {0} (none means 0.3)", used.name())
            }
        };
        Err(Error::new(ErrorKind::VersionNotSupported, cause))
    }

    pub(super) fn version(self) -> Version {
        if self == Self::Current { Version::Current } else { Version::Legacy }
    }

    /// Writes any answer but a stream.
    pub(super) fn write_answer(self, out: &mut Vec<u8>, answer: &Answer) {
        match (answer, self) {
            (Answer::Sent(response), _) => self.write(out, response),
            (Answer::Task(snapshot), Self::Current) => out.extend_from_slice(snapshot.json().as_str().as_bytes()),
            (Answer::Task(snapshot), _) => self.write(out, snapshot.task()),
            (Answer::Tasks(page), Self::Legacy(_)) => self.write(out, &page.tasks),
            (Answer::Tasks(page), _) => write_json(out, page),
            (Answer::PushConfig(config), _) => self.write(out, config),
            (Answer::PushConfigs(configs), Self::Legacy(Form::JsonRpc)) => self.write(out, configs),
            (Answer::PushConfigs(configs), _) => {
                out.extend_from_slice(br#"{"nextPageToken":"","configs":"#);
                self.write(out, configs);
                out.push(b'}');
            }
            (Answer::Card(card), _) => write_json(out, card),
            (Answer::Nothing | Answer::Stream(_), Self::Legacy(Form::JsonRpc)) => out.extend_from_slice(b"null"),
            (Answer::Nothing | Answer::Stream(_), _) => out.extend_from_slice(b"{}"),
        }
    }

    pub(super) fn write<'a, T: Serialize>(self, out: &mut Vec<u8>, value: &'a T)
    where
        Legacy<'a, T>: Serialize,
    {
        match self {
            Self::Current => write_json(out, value),
            Self::Legacy(form) => write_json(out, &Legacy(form, value)),
        }
    }
}

pub(super) fn write_json(out: &mut Vec<u8>, value: &impl Serialize) {
    serde_json::to_writer(out, value).expect("the model is JSON, and a Vec takes any write");
}
