//! `fondaco card`.

use anyhow::Result;
use fondaco::{
    Json,
    client::Provenance,
    identity::{card::Coverage, envelope},
};

use super::{
    Exit, Target,
    screen::{harmless, say, say_json},
};

pub(crate) async fn run(target: Target) -> Result<Exit> {
    let agent = target.discover().await?;
    let provenance = describe(agent.provenance().await?);
    if target.json {
        eprintln!("{}", harmless(&provenance));
        return say_json(&agent.card_json().trim_start_matches('\u{feff}').parse::<Json>()?).map(|()| Exit::Done);
    }
    let card = agent.card();
    say(&format!("{} {}\n{}\n\n{provenance}", card.name, card.version, card.description))?;
    let features = [
        (card.streams(), "streaming"),
        (card.sends_push_notifications(), "push notifications"),
        (card.has_extended_card(), "extended card"),
        (card.takes_payment(), "payment"),
    ];
    let features: Vec<_> = features.into_iter().filter_map(|(has, name)| has.then_some(name)).collect();
    say(&format!("Supports: {}", if features.is_empty() { "nothing optional".into() } else { features.join(", ") }))?;
    let schemes = card.security_schemes.as_object().into_iter().flat_map(|schemes| schemes.keys().map(String::as_str));
    let needs = Vec::from_iter(schemes.chain(card.extension(envelope::EXTENSION).map(|_| "signed requests")));
    if !needs.is_empty() {
        say(&format!("Credentials: {}", needs.join(", ")))?;
    }
    for interface in card.interfaces() {
        let mark = if agent.interface().is_ok_and(|chosen| *chosen == interface) { '*' } else { ' ' };
        say(&format!("{mark} {:<9} {:<5} {}", interface.protocol_binding, interface.protocol_version, interface.url))?;
    }
    say("\nSkills")?;
    let declared =
        fondaco::pay::keys::EXTENSIONS.iter().find_map(|uri| card.extension(uri)?.params.as_ref()?.parse().ok());
    let declared: serde_json::Value = declared.unwrap_or_default();
    for skill in &card.skills {
        let price = declared["skills"][&skill.id]["price"].as_str().map(|price| format!(" ({price})"));
        say(&format!("  {}{}: {}", skill.id, price.unwrap_or_default(), skill.description))?;
        skill.examples.iter().try_for_each(|example| say(&format!("    e.g. {example}")))?;
    }
    Ok(Exit::Done)
}

fn describe(provenance: Provenance) -> String {
    match provenance {
        Provenance::Unsigned => "This card is unsigned.".into(),
        Provenance::Verified { issuer, coverage: Coverage::Whole } => format!("Verified: signed by {issuer}."),
        Provenance::Verified { issuer, .. } => {
            format!("Verified: signed by {issuer}. Fields that it did not sign are left out.")
        }
        Provenance::Unpinned { key: None, .. } => {
            "This card has a signature, but its key cannot be found or used.".into()
        }
        Provenance::Unpinned { issuer, key: Some(key) } => format!(
            "Signed by a key that nobody pinned, which proves nothing. It claims to be {}; check that with --issuer.",
            issuer.unwrap_or_else(|| key.to_string())
        ),
    }
}
