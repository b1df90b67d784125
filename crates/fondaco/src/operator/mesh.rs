//! The mesh, as this store and other applications' files show it.

use std::{collections::BTreeMap, sync::Arc};

use foldhash::{HashMap, HashSet};
use fondaco_mesh::{
    Record,
    contracts::{Application, Code, check},
    hub::{Forest, Graph, Health, Run, Tree, blast_radius, radar},
};
use fondaco_protocol::Error;
use serde_json::{Value, json};

use super::{Desk, Operator, aside, index::execution_number, task_rows::MOST_RECORDS};

const MOST_LISTED: usize = 200;
const MOST_SPANS: usize = 500;

/// What is known of applications besides their tasks in the store.
#[derive(Clone, Debug, Default)]
pub struct Federation {
    /// Snapshots. Of several with one name, the last counts.
    pub applications: Vec<Application>,
    /// Execution records. Of several with one id, the last counts, and the store's own above all.
    pub records: Vec<Record>,
}

impl Operator {
    /// The graph, health, the newest execution trees, the Blast Radius and the Radar. The tree that has the run
    /// `execution` is among them, however old.
    pub async fn mesh(&self, federation: Arc<Federation>, execution: Option<String>) -> Result<Value, Error> {
        self.attend().tasks.catch_up().await?;
        let desk = self.0.clone();
        aside(move || mesh(&desk, &federation, execution.as_deref())).await
    }
}

fn mesh(desk: &Desk, federation: &Federation, execution: Option<&str>) -> Value {
    let (rows, groups) = (desk.tasks.rows(), desk.tasks.source.groups.all());
    let mut of_files = HashMap::from_iter(federation.records.iter().map(|record| (&*record.execution_id, record)));
    let in_files = HashSet::from_iter(of_files.keys().filter_map(|id| execution_number(id)));
    let agents = Vec::from_iter(HashSet::from_iter(groups.iter().map(|group| &*group.agent)));
    let numbers = HashMap::from_iter(agents.iter().zip(0_usize..));
    let agent_of = Vec::from_iter(groups.iter().map(|group| numbers[&&*group.agent]));

    let (mut of_agents, mut in_mesh) = (vec![None::<Health>; agents.len()], Vec::new());
    for row in rows.iter() {
        of_agents[agent_of[row.group as usize]].get_or_insert_default().add(row.run(&groups[row.group as usize]));
        in_mesh.extend((row.is_in_mesh && in_mesh.len() <= MOST_RECORDS).then_some(row.id));
        if !in_files.is_empty() && in_files.contains(&row.execution) {
            of_files.remove(&*format!("{:016x}", row.execution));
        }
    }
    let mut health = BTreeMap::from_iter(agents.iter().zip(of_agents).filter_map(|(name, it)| Some((*name, it?))));
    for record in of_files.values() {
        health.entry(&record.application).or_default().add(Run::from(*record));
    }
    let own = {
        let kept = desk.tasks.source.records.lock();
        Vec::from_iter(in_mesh.iter().filter_map(|id| kept.get(id).cloned()))
    };
    let records = Vec::from_iter(own.iter().map(|record| &**record).chain(of_files.into_values()));

    let setup = desk.engine.as_ref().map(|engine| engine.hold_setup());
    let served = setup.iter().flat_map(|setup| &setup.agents).map(|agent| &agent.contracts);
    let newest = BTreeMap::from_iter(federation.applications.iter().chain(served).map(|it| (&it.name, it)));
    let applications = Vec::from_iter(newest.into_values().cloned());

    let (graph, mut report) =
        (Graph::new(&applications, &records, health.keys().copied()), check(&applications, &[], false));
    // A console often has only some of the snapshots, which breaks nothing.
    report.problems.iter_mut().for_each(|problem| problem.is_warning |= problem.code == Code::MissingSnapshot);
    report.problems.sort_by_key(|problem| problem.is_warning);
    let impacts = report.problems.iter().take(MOST_LISTED).map(|problem| {
        let reached = blast_radius(problem, &graph).reached;
        json!({"problem": problem, "count": reached.len(), "reached": reached[..reached.len().min(MOST_LISTED / 2)]})
    });
    let (trees, blips) = (Forest::new(&records).trees, radar(&records));
    let is_asked = |tree: &Tree| execution.is_some() && tree.spans.iter().any(|span| span.execution_id == execution);
    let listed = trees.iter().enumerate().filter(|(at, tree)| at + MOST_LISTED >= trees.len() || is_asked(tree));
    let listed =
        listed.map(|(_, Tree { spans })| json!({"count": spans.len(), "spans": spans[..spans.len().min(MOST_SPANS)]}));
    json!({
        "graph": graph, "health": health, "trees": Vec::from_iter(listed), "treeCount": trees.len(),
        "impacts": Vec::from_iter(impacts), "problemCount": report.problems.len(), "contracts": report.contracts,
        "radar": blips[..blips.len().min(MOST_LISTED)], "local": agents,
        "newestOnly": (in_mesh.len() > MOST_RECORDS).then_some(MOST_RECORDS), "isPartial": rows.is_partial,
    })
}
