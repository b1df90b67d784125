//! The Progressive Crystallization Radar: model steps that decide so steadily that code could do instead.

use foldhash::HashMap;
use fondaco_pay::Money;
use serde::Serialize;

use crate::Record;

const FEWEST_CALLS: u64 = 50;
const LEAST_STABILITY: f64 = 0.95;

/// One step of one skill.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Blip<'a> {
    /// The agent.
    pub application: &'a str,
    /// The skill.
    pub workflow: &'a str,
    /// The step.
    pub component: &'a str,
    /// How often it ran.
    pub calls: u64,
    /// What that has cost, in dollars.
    pub spend: Money,
    /// Over the inputs that came more than once, the share of calls with their input's commonest decision.
    pub stability: Option<f64>,
    /// The spend times the stability.
    pub score: Money,
    /// Whether it has run often and steadily enough to be replaced.
    pub is_candidate: bool,
}

/// The candidates first, and then by score and by name.
pub fn radar<'a>(records: &[&'a Record]) -> Vec<Blip<'a>> {
    let mut steps = HashMap::<_, (Money, HashMap<(&str, &str), u64>)>::default();
    for (record, step) in records.iter().flat_map(|record| record.steps.iter().map(move |step| (*record, step))) {
        let (spend, decided) = steps.entry([&*record.application, &*record.workflow, &*step.component]).or_default();
        *spend = spend.plus(step.cost);
        *decided.entry((&step.input_hash, &step.decision)).or_default() += 1;
    }
    let mut blips = Vec::from_iter(steps.into_iter().map(|([application, workflow, component], (spend, decided))| {
        let mut by_input = HashMap::<_, (u64, u64)>::default();
        for ((input, _), count) in decided.iter().filter(|((input, _), _)| !input.is_empty()) {
            let (calls, commonest) = by_input.entry(input).or_default();
            (*calls, *commonest) = (*calls + count, *count.max(commonest));
        }
        let repeats = by_input.into_values().filter(|(calls, _)| *calls > 1);
        let (repeated, agreed) = repeats.fold((0, 0), |sum, (calls, commonest)| (sum.0 + calls, sum.1 + commonest));
        let (calls, stability) = (decided.values().sum(), (repeated > 0).then(|| agreed as f64 / repeated as f64));
        Blip {
            application,
            workflow,
            component,
            calls,
            spend,
            stability,
            score: spend.times(agreed).share(repeated as usize),
            is_candidate: calls >= FEWEST_CALLS && stability.is_some_and(|it| it >= LEAST_STABILITY),
        }
    }));
    blips.sort_by_key(|it| (!it.is_candidate, std::cmp::Reverse(it.score), it.application, it.workflow, it.component));
    blips
}
