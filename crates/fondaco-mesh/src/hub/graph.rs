//! Who says that it calls whom, and who has been seen to.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::HashMap;
use serde::Serialize;

use crate::{Record, contracts::Application};

/// Anyone can send an envelope under any name, so only so many such names are shown.
const MOST_STRANGERS: usize = 20;

/// Every application that is named anywhere, and the calls between them.
#[derive(Clone, Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Graph<'a> {
    /// By name.
    pub nodes: Vec<Node<'a>>,
    /// By caller, and then by callee.
    pub edges: Vec<Edge<'a>>,
    /// How many names of strangers are left out.
    pub omitted: usize,
    #[serde(skip)]
    pub(super) links: BTreeSet<Link<'a>>,
}

/// An application.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Node<'a> {
    /// Its name.
    pub name: &'a str,
    /// That of its snapshot, if there is one.
    pub version: Option<&'a str>,
    /// The skills that it exports.
    pub skills: Vec<&'a str>,
    /// Whether only envelopes that no peer signed name it.
    pub is_stranger: bool,
}

/// All calls from one application to another.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Edge<'a> {
    /// The caller.
    pub from: &'a str,
    /// The callee.
    pub to: &'a str,
    /// Whether the caller imports from the callee.
    pub is_declared: bool,
    /// Whether it does, and the callee has no snapshot.
    pub is_dangling: bool,
    /// How many were seen. Each idempotency key counts once.
    pub calls: u64,
    /// How many of those rest on a stranger's word alone.
    pub unverified: u64,
    /// The skills that call.
    pub workflows: BTreeSet<&'a str>,
    /// Their names for the callee.
    pub tools: BTreeSet<&'a str>,
}

/// One skill's call to another, each with its application. A skill that is not known is empty.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Link<'a> {
    pub(super) to: (&'a str, &'a str),
    pub(super) from: (&'a str, &'a str),
    pub(super) tool: &'a str,
}

impl<'a> Graph<'a> {
    /// That of these snapshots and records. `others` are applications that are known to exist.
    pub fn new(applications: &'a [Application], records: &[&'a Record], others: impl Iterator<Item = &'a str>) -> Self {
        let snapshots = HashMap::from_iter(applications.iter().map(|it| (it.name.as_str(), it)));
        // An import names a skill, and a record the workflow that runs it.
        let callee = |application: &'a str, skill: &'a str| {
            let export = snapshots.get(application).and_then(|it| it.exports.iter().find(|it| it.skill == skill));
            (application, export.map_or(skill, |it| it.workflow.as_str()))
        };
        let mut drawing = Drawing::default();
        for (consumer, import) in applications.iter().flat_map(|it| it.imports.iter().map(move |import| (it, import))) {
            let name = if import.target.application.is_empty() { &import.client } else { &import.target.application };
            let users = import.used_by.iter().map(|it| (it.workflow.as_str(), it.tool.as_str()));
            for (workflow, tool) in users.chain(import.used_by.is_empty().then_some(("", import.client.as_str()))) {
                let link = Link { from: (&consumer.name, workflow), to: callee(name, &import.target.skill), tool };
                let edge = drawing.draw(link, true);
                (edge.is_declared, edge.is_dangling) = (true, !snapshots.contains_key(name.as_str()));
            }
        }
        let mut seen = HashMap::<_, bool>::default();
        for record in records {
            let own = (record.application.as_str(), record.workflow.as_str());
            let made = record.calls.iter().map(|call| {
                let link = Link { from: own, to: callee(&call.application, &call.start), tool: &call.client };
                (link, &call.idempotency_key, true)
            });
            let taken = record.origin.iter().map(|it| {
                let (from, step) = ((it.application.as_str(), it.origin.workflow.name.as_str()), &it.origin.step);
                (Link { from, to: own, tool: &step.component }, &step.idempotency_key, it.verified)
            });
            for (link, key, is_vouched) in made.chain(taken) {
                drawing.draw(link, is_vouched);
                *seen.entry(((link.from.0, link.to.0), key)).or_default() |= is_vouched;
            }
        }
        for ((ends, _), is_vouched) in seen {
            drawing.edges.entry(ends).and_modify(|edge| {
                edge.calls += 1;
                edge.unverified += u64::from(!is_vouched);
            });
        }
        let named = snapshots.keys().copied().chain(records.iter().map(|it| it.application.as_str())).chain(others);
        drawing.finish(named, &snapshots)
    }
}

#[derive(Default)]
struct Drawing<'a> {
    edges: BTreeMap<(&'a str, &'a str), Edge<'a>>,
    links: BTreeSet<Link<'a>>,
}

impl<'a> Drawing<'a> {
    fn draw(&mut self, link: Link<'a>, is_vouched: bool) -> &mut Edge<'a> {
        let (from, to) = (link.from.0, link.to.0);
        let edge = self.edges.entry((from, to)).or_insert_with(|| Edge { from, to, ..Edge::default() });
        if is_vouched && self.links.insert(link) {
            edge.workflows.extend(Some(link.from.1).filter(|it| !it.is_empty()));
            edge.tools.insert(link.tool);
        }
        edge
    }

    fn finish(self, named: impl Iterator<Item = &'a str>, snapshots: &HashMap<&str, &'a Application>) -> Graph<'a> {
        let Self { edges, links } = self;
        let mut known = BTreeSet::new();
        known.extend(named.chain(links.iter().flat_map(|link| [link.from.0, link.to.0])));
        let mut strangers = BTreeMap::<_, u64>::new();
        for edge in edges.values().filter(|edge| !known.contains(edge.from)) {
            *strangers.entry(edge.from).or_default() += edge.calls;
        }
        let mut strangers = Vec::from_iter(strangers);
        strangers.sort_by_key(|(_, calls)| std::cmp::Reverse(*calls));
        let omitted = strangers.len().saturating_sub(MOST_STRANGERS);
        let mut shown = known.clone();
        shown.extend(strangers.iter().take(MOST_STRANGERS).map(|(name, _)| *name));
        let node = |name: &&'a str| Node {
            name,
            version: snapshots.get(name).map(|it| it.version.as_str()),
            skills: snapshots.get(name).iter().flat_map(|it| &it.exports).map(|it| it.skill.as_str()).collect(),
            is_stranger: !known.contains(name),
        };
        let edges = edges.into_values().filter(|edge| shown.contains(edge.from)).collect();
        Graph { nodes: shown.iter().map(node).collect(), edges, omitted, links }
    }
}
