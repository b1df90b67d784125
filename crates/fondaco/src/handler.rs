//! Which functions can be skills, and what their types say about them.

use std::{future::Future, pin::Pin};

use fondaco_protocol::{Content, Error, Json, Message, Part};
use schemars::{JsonSchema, generate::SchemaSettings};
use serde::{Serialize, de::DeserializeOwned};

use crate::{Result, Schema, SchemaError, Stop, Turn, schema};

/// A typed value. As an argument it is the task's input, and as a result it is a data part.
///
/// Either way, `T` gives the skill's JSON Schema. On later turns the input is still that of the first message.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Data<T>(pub T);

/// A direct answer: the caller gets a message instead of a task.
///
/// If the turn has reported anything before, the caller already has a task, and this becomes its last status message.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Reply(pub Message);

impl Reply {
    /// An answer of this text, part or message.
    pub fn new(message: impl Into<Message>) -> Self {
        Self(message.into())
    }
}

type Check = fn(&str) -> Result<(), Error>;

/// What a function's types say about its skill.
#[derive(Default)]
pub struct Traits {
    pub(crate) input_schema: Option<Schema>,
    pub(crate) output_schema: Option<Schema>,
    pub(crate) fault: Option<SchemaError>,
    /// Whether the input's JSON text can be read as the argument's type.
    pub(crate) decodes: Option<Check>,
    pub(crate) reads_only_text: bool,
    pub(crate) may_reply: bool,
}

impl Traits {
    fn schema_of<T: JsonSchema>(&mut self, settings: SchemaSettings) -> Option<Schema> {
        Schema::of::<T>(settings).map_err(|fault| self.fault = Some(fault)).ok()
    }
}

/// How a turn that ran to its end came out.
pub enum Outcome {
    Parts(Vec<Part>),
    Reply(Box<Message>),
}

/// An argument of a skill: [`String`] for the message's text, [`Message`] for all of it, [`Data`], or the [`Turn`].
#[diagnostic::on_unimplemented(note = "a skill's arguments can be String, Message, Data<T> and Turn")]
pub trait Input: Sized + Send + 'static {
    #[doc(hidden)]
    fn describe(_traits: &mut Traits) {}

    #[doc(hidden)]
    fn extract(turn: &Turn) -> Result<Self>;
}

impl Input for Turn {
    fn extract(turn: &Turn) -> Result<Self> {
        Ok(turn.clone())
    }
}

impl Input for Message {
    fn extract(turn: &Turn) -> Result<Self> {
        Ok(turn.message().clone())
    }
}

impl Input for String {
    fn describe(traits: &mut Traits) {
        traits.reads_only_text = true;
    }

    fn extract(turn: &Turn) -> Result<Self> {
        Ok(turn.text())
    }
}

impl<T: DeserializeOwned + JsonSchema + Send + 'static> Input for Data<T> {
    fn describe(traits: &mut Traits) {
        traits.input_schema = traits.schema_of::<T>(SchemaSettings::draft2020_12().for_deserialize());
        traits.decodes = Some(|json| schema::decode::<T>(json).map(drop));
    }

    fn extract(turn: &Turn) -> Result<Self> {
        Ok(Self(schema::decode(&turn.input()?.unwrap_or_default())?))
    }
}

/// A result of a skill: `()`, text, a [`Part`] or several, [`Data`], a [`Reply`], or an `Option` or `Result` of these.
#[diagnostic::on_unimplemented(
    note = "a skill can return (), String, Part, Vec<Part>, Data<T>, Reply, or a Result of one"
)]
pub trait Output: Send + 'static {
    #[doc(hidden)]
    fn describe(_traits: &mut Traits) {}

    #[doc(hidden)]
    fn finish(self) -> Result<Outcome>;
}

impl Output for () {
    fn finish(self) -> Result<Outcome> {
        Vec::new().finish()
    }
}

impl Output for Vec<Part> {
    fn finish(self) -> Result<Outcome> {
        Ok(Outcome::Parts(self))
    }
}

macro_rules! one_part {
    ($($type:ty),*) => {$(
        impl Output for $type {
            fn finish(self) -> Result<Outcome> {
                vec![Part::from(self)].finish()
            }
        }
    )*};
}

one_part!(Part, String, &'static str);

impl<T: Serialize + JsonSchema + Send + 'static> Output for Data<T> {
    fn describe(traits: &mut Traits) {
        traits.output_schema = traits.schema_of::<T>(SchemaSettings::draft2020_12().for_serialize());
    }

    fn finish(self) -> Result<Outcome> {
        Part::from(Content::Data(Json::of(&self.0)?)).finish()
    }
}

impl Output for Reply {
    fn describe(traits: &mut Traits) {
        traits.may_reply = true;
    }

    fn finish(self) -> Result<Outcome> {
        Ok(Outcome::Reply(Box::new(self.0)))
    }
}

impl<T: Output> Output for Option<T> {
    fn describe(traits: &mut Traits) {
        T::describe(traits);
    }

    fn finish(self) -> Result<Outcome> {
        self.map_or_else(|| ().finish(), T::finish)
    }
}

impl<T: Output, E: Into<Stop> + Send + 'static> Output for Result<T, E> {
    fn describe(traits: &mut Traits) {
        T::describe(traits);
    }

    fn finish(self) -> Result<Outcome> {
        self.map_err(Into::into)?.finish()
    }
}

pub(crate) type Running = Pin<Box<dyn Future<Output = Result<Outcome>> + Send>>;

/// An async function of one or two [`Input`]s that returns an [`Output`].
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be a skill",
    note = "a skill is an async function or closure such as `async |text: String| text.to_uppercase()`",
    note = "its one or two arguments can be String, Message, Data<T> and Turn",
    note = "it can return (), String, Part, Vec<Part>, Data<T>, Reply, or a Result of one",
    note = "its future must be Send, and what a closure captures must be moved in and Clone"
)]
pub trait Handler<Arguments>: Clone + Send + Sync + 'static {
    #[doc(hidden)]
    fn describe(traits: &mut Traits);

    #[doc(hidden)]
    fn call(self, turn: Turn) -> Running;
}

macro_rules! handler {
    ($($argument:ident),*) => {
        impl<Function, Work, $($argument: Input),*> Handler<($($argument,)*)> for Function
        where
            Function: FnOnce($($argument),*) -> Work + Clone + Send + Sync + 'static,
            Work: Future<Output: Output> + Send,
        {
            fn describe(traits: &mut Traits) {
                $($argument::describe(traits);)*
                Work::Output::describe(traits);
            }

            fn call(self, turn: Turn) -> Running {
                Box::pin(async move { self($($argument::extract(&turn)?),*).await.finish() })
            }
        }
    };
}

handler!(A);
handler!(A, B);
