//! `fondaco card`.

use anyhow::Result;
use fondaco::Json;

use super::{
    Exit, Target,
    screen::{say, say_json},
};

pub(crate) async fn run(target: Target) -> Result<Exit> {
    let agent = target.discover().await?;
    if target.json {
        return say_json(&agent.card_json().trim_start_matches('\u{feff}').parse::<Json>()?).map(|()| Exit::Done);
    }
    let card = agent.card();
    say(&format!("{} {}\n{}\n", card.name, card.version, card.description))?;
    let features = [
        (card.streams(), "streaming"),
        (card.sends_push_notifications(), "push notifications"),
        (card.has_extended_card(), "extended card"),
        (card.takes_payment(), "payment"),
    ];
    let features: Vec<_> = features.into_iter().filter_map(|(has, name)| has.then_some(name)).collect();
    say(&format!("Supports: {}", if features.is_empty() { "nothing optional".into() } else { features.join(", ") }))?;
    for interface in card.interfaces() {
        let mark = if agent.interface().is_ok_and(|chosen| *chosen == interface) { '*' } else { ' ' };
        say(&format!("{mark} {:<9} {:<5} {}", interface.protocol_binding, interface.protocol_version, interface.url))?;
    }
    say("\nSkills")?;
    for skill in &card.skills {
        say(&format!("  {}: {}", skill.id, skill.description))?;
        skill.examples.iter().try_for_each(|example| say(&format!("    e.g. {example}")))?;
    }
    Ok(Exit::Done)
}
