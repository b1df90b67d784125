//! Blast Radius: who is affected by a broken contract, however indirectly.

use foldhash::HashSet;
use serde::Serialize;

use super::{Graph, graph::Link};
use crate::contracts::Problem;

/// A problem, and all that it reaches.
#[derive(Clone, Debug, Serialize)]
pub struct Impact<'a> {
    /// What is wrong.
    pub problem: &'a Problem,
    /// The nearest first.
    pub reached: Vec<Reached<'a>>,
}

/// A skill that a problem affects.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct Reached<'a> {
    /// Its application.
    pub application: &'a str,
    /// The skill. It is empty if an import does not say who uses it, and all are then taken to.
    pub workflow: &'a str,
    /// Its name for what it calls.
    pub tool: &'a str,
    /// How many calls it is from the problem. Direct callers have 1.
    pub distance: usize,
}

/// Follows the callers of `problem`, declared or observed, and their callers in turn. A stranger's word adds none.
pub fn blast_radius<'a>(problem: &'a Problem, graph: &Graph<'a>) -> Impact<'a> {
    let mut seen = HashSet::default();
    let mut is_new = |it: &Reached<'a>| seen.insert((it.application, it.workflow));
    let direct = problem.blast_radius.iter();
    let direct =
        direct.map(|it| Reached { application: &it.application, workflow: &it.workflow, tool: &it.tool, distance: 1 });
    let (mut reached, mut next) = (Vec::from_iter(direct.filter(&mut is_new)), 0);
    while let Some(&Reached { application, workflow, distance, .. }) = reached.get(next) {
        let first = Link { to: (application, workflow), from: ("", ""), tool: "" };
        let leads_here = |link: &&Link| link.to.0 == application && (workflow.is_empty() || link.to.1 == workflow);
        let callers = graph.links.range(first..).take_while(leads_here).map(|link| Reached {
            application: link.from.0,
            workflow: link.from.1,
            tool: link.tool,
            distance: distance + 1,
        });
        reached.extend(callers.filter(&mut is_new));
        next += 1;
    }
    Impact { problem, reached }
}
