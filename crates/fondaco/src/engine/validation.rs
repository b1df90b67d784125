//! What any message must be, whichever skill it is for.

use fondaco_protocol::{Content, Error, Json, Message, Metadata, Role, SendMessageRequest};

use super::{Caller, cause::RESERVED_PREFIX, checkout::answers_an_offer, duplicates::is_random_uuid};
use crate::free_form::meaning;

const LONGEST_ID: usize = 256;

pub(super) fn check(caller: &Caller, request: &SendMessageRequest) -> Result<(), Error> {
    let message = &request.message;
    check_id("message.messageId", &message.message_id)?;
    if message.role != Role::User {
        return Err(Error::invalid("message.role", "must be ROLE_USER, or in 0.3 user"));
    }
    if !answers_an_offer(message) {
        check_parts(message)?;
    }
    if message.items() + request.metadata.len() + request.configuration.accepted_output_modes.len()
        > Message::MOST_ITEMS
    {
        return Err(Message::too_many_items());
    }
    check_values(request)?;
    if let Some(context) = &message.context_id {
        check_id("message.contextId", context)?;
        if caller.scope.is_anonymous() && !is_random_uuid(context) {
            let cure = "anyone who knows a context id can read its tasks, so it must be a random UUID; \
                        leave it out and use the one in the answer, or have the operator set auth.callers = \"trusted\"";
            return Err(Error::invalid("message.contextId", cure));
        }
    }
    if let Some(key) = message.metadata.keys().find(|key| key.starts_with(RESERVED_PREFIX)) {
        return Err(Error::invalid(format!("message.metadata.{key}"), "only the server sets this key"));
    }
    caller.agent.extensions.iter().try_for_each(|extension| extension.admit(message, &caller.extensions))
}

/// Only a message that goes to the payment gate may have none.
pub(super) fn check_parts(message: &Message) -> Result<(), Error> {
    if message.parts.is_empty() { Err(Error::invalid("message.parts", "needs at least one part")) } else { Ok(()) }
}

pub(super) fn check_id(field: &str, id: &str) -> Result<(), Error> {
    if id.is_empty() || id.len() > LONGEST_ID || id.bytes().any(|byte| byte.is_ascii_control()) {
        return Err(Error::invalid(field, format!("needs 1 to {LONGEST_ID} bytes, with no control characters")));
    }
    Ok(())
}

/// One value that clients cannot read would spoil every list that its task is in.
fn check_values(request: &SendMessageRequest) -> Result<(), Error> {
    let check = |value: &Json, field: std::fmt::Arguments| {
        meaning(value.as_str()).map(drop).map_err(|error| Error::invalid(field.to_string(), error.to_string()))
    };
    let check_all = |metadata: &Metadata, owner: std::fmt::Arguments| {
        metadata.iter().try_for_each(|(key, value)| check(value, format_args!("{owner}metadata.{key}")))
    };
    for (index, part) in request.message.parts.iter().enumerate() {
        if let Content::Data(data) = &part.content {
            check(data, format_args!("message.parts[{index}].data"))?;
        }
        check_all(&part.metadata, format_args!("message.parts[{index}]."))?;
    }
    check_all(&request.message.metadata, format_args!("message."))?;
    check_all(&request.metadata, format_args!(""))
}
