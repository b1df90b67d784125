//! What a server prints when it starts.

use fondaco_protocol::Message;
use serde_json::json;

use crate::Listening;

pub(crate) fn text(listening: &Listening) -> String {
    let setup = listening.service.front.engine.hold_setup();
    let agent = &setup.agents[0];
    let (card, url, store) = (&agent.card, listening.url(), &setup.location);
    let text = card.skills[0].examples.first().map_or("hello", String::as_str);
    let sample = Message::user("", vec![text.into()]);
    let advice = match agent.skills[0].check(&sample, true) {
        Ok(()) => "",
        Err(_) => "Put the skill's input in place of the text below, or give the skill an example.\n",
    };
    // An id that is no UUID is never taken for a retry from a stranger, and this one differs from start to start.
    let message =
        json!({"messageId": format!("try-{}", rand::random::<u16>()), "role": "ROLE_USER", "parts": [{"text": text}]});
    let call = json!({"jsonrpc": "2.0", "id": 1, "method": "SendMessage", "params": {"message": message}});
    let quoted = |text: &str| format!("'{}'", text.replace('\'', r"'\''"));
    let bearer = if setup.auth.takes_credentials() && setup.auth.callers.is_none() {
        r#" -H "Authorization: Bearer $KEY""#
    } else {
        ""
    };
    let call = match setup.auth.signed {
        Some(_) => {
            let token = if bearer.is_empty() { "" } else { " --token env:KEY" };
            format!("fondaco call {url}{token} --sign KEY_FILE {}", quoted(text))
        }
        None => {
            format!(
                "curl {url}/a2a{bearer} -H 'Content-Type: application/json' -H 'A2A-Version: 1.0' -d {}",
                quoted(&call.to_string())
            )
        }
    };
    #[cfg(feature = "iroh")]
    let iroh = listening.iroh_address().map(|address| format!("iroh:  {}\n", quoted(address))).unwrap_or_default();
    #[cfg(not(feature = "iroh"))]
    let iroh = "";
    format!(
        "Serving {name} at {url}\n\
         Card:  {url}/.well-known/agent-card.json\n\
         DID:   {did}\n\
         Store: {store}\n{iroh}\n\
         {advice}{call}\n\n",
        name = card.name.escape_debug(),
        did = agent.identity.did(),
    )
}
