//! Runs across services, each under the run that called it.

use foldhash::{HashMap, HashSet};
use fondaco_pay::Money;
use fondaco_protocol::Timestamp;
use serde::Serialize;

use crate::{Call, Record, Status};

/// A run, and all that it led to.
#[derive(Clone, Debug, Serialize)]
pub struct Tree<'a> {
    /// The root first, and each run before those that it called.
    pub spans: Vec<Span<'a>>,
}

/// A run in a tree.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Span<'a> {
    /// How many calls it is from the root.
    pub depth: usize,
    /// Its id, if that is known.
    pub execution_id: Option<&'a str>,
    /// Its agent.
    pub application: &'a str,
    /// Its skill.
    pub workflow: &'a str,
    /// Its caller's name for it.
    pub tool: Option<&'a str>,
    /// Where it stands. That of a caller with no record is not known.
    pub status: Option<Status>,
    /// Why it failed.
    pub code: Option<&'a str>,
    /// When it began.
    pub started_at: Option<Timestamp>,
    /// How long it took.
    pub duration_ms: Option<u64>,
    /// What it has spent with all below it, or for a stub what its caller has booked.
    pub spend: Option<Money>,
    /// Whether it has no record, and is known only from another's.
    pub is_stub: bool,
    /// Whether its place in the tree rests on a stranger's word.
    pub is_unverified: bool,
}

/// All trees that cross applications, the oldest first.
pub struct Forest<'a> {
    /// The trees.
    pub trees: Vec<Tree<'a>>,
}

enum Branch<'a> {
    Run(&'a Record, Option<&'a Call>),
    Stub(&'a Call),
}

struct Planter<'a> {
    by_id: HashMap<&'a str, &'a Record>,
    by_caller: HashMap<&'a str, Vec<&'a Record>>,
    placed: HashSet<&'a str>,
}

fn caller_of(record: &Record) -> Option<&str> {
    record.origin.as_ref().map(|it| it.origin.execution_id.as_str())
}

impl<'a> Forest<'a> {
    /// Each record is in one tree at most, whatever cycles the records claim.
    pub fn new(records: &[&'a Record]) -> Self {
        let mut records = records.to_vec();
        records.sort_by_key(|record| (record.started_at, record.origin.as_ref().map(|it| it.hops)));
        let by_id = HashMap::from_iter(records.iter().map(|record| (record.execution_id.as_str(), *record)));
        let mut planter = Planter { by_id, by_caller: HashMap::default(), placed: HashSet::default() };
        for (caller, record) in records.iter().filter_map(|record| Some((caller_of(record)?, *record))) {
            planter.by_caller.entry(caller).or_default().push(record);
        }
        // Runs whose callers have records come last, and only those in a cycle are then left.
        records.sort_by_cached_key(|record| caller_of(record).is_some_and(|id| planter.by_id.contains_key(id)));
        let crosses = |tree: &Tree| tree.spans.iter().any(|span| span.application != tree.spans[0].application);
        let mut trees = Vec::from_iter(records.into_iter().map(|root| planter.plant(root)).filter(crosses));
        trees.sort_by_key(|tree| tree.spans[0].started_at);
        Self { trees }
    }
}

impl<'a> Planter<'a> {
    fn plant(&mut self, root: &'a Record) -> Tree<'a> {
        let (mut spans, mut waiting) = (Vec::new(), vec![(Branch::Run(root, None), 0)]);
        if let Some(from) = root.origin.as_ref().filter(|it| !self.by_id.contains_key(&*it.origin.execution_id)) {
            let called = self.by_caller.remove(&*from.origin.execution_id).unwrap_or_default();
            waiting = called.into_iter().rev().map(|record| (Branch::Run(record, None), 1)).collect();
            spans.push(Span {
                execution_id: Some(&from.origin.execution_id),
                application: &from.application,
                workflow: &from.origin.workflow.name,
                started_at: Some(root.started_at),
                is_stub: true,
                is_unverified: !from.verified,
                ..Span::default()
            });
        }
        while let Some((branch, depth)) = waiting.pop() {
            match branch {
                Branch::Stub(call) => spans.push(Span { depth, ..Span::of_call(call) }),
                Branch::Run(record, call) if self.placed.insert(&record.execution_id) => {
                    spans.push(Span { depth, ..Span::of_run(record, call) });
                    waiting.extend(self.branches(record).into_iter().rev().map(|branch| (branch, depth + 1)));
                }
                Branch::Run(..) => {}
            }
        }
        Tree { spans }
    }

    /// In the order of the calls, and then the runs that name this one and match no call.
    fn branches(&mut self, record: &'a Record) -> Vec<Branch<'a>> {
        let called = self.by_caller.remove(&*record.execution_id).unwrap_or_default();
        let address = |it: &'a Record| Some((&it.origin.as_ref()?.origin.step.idempotency_key, &it.application));
        let by_key = HashMap::from_iter(called.iter().rev().filter_map(|it| Some((address(it)?, *it))));
        let of_calls = record.calls.iter().map(|call| {
            let reported = call.execution_id.as_deref().and_then(|id| self.by_id.get(id));
            let callee = reported.or(by_key.get(&(&call.idempotency_key, &call.application)));
            callee.map_or(Branch::Stub(call), |callee| Branch::Run(callee, Some(call)))
        });
        of_calls.chain(called.iter().map(|callee| Branch::Run(callee, None))).collect()
    }
}

impl<'a> Span<'a> {
    fn of_run(record: &'a Record, call: Option<&'a Call>) -> Self {
        let origin = record.origin.as_ref();
        Self {
            execution_id: Some(&record.execution_id),
            application: &record.application,
            workflow: &record.workflow,
            tool: call.map(|call| call.client.as_str()).or(origin.map(|it| it.origin.step.component.as_str())),
            status: Some(record.status),
            code: record.code.as_deref(),
            started_at: Some(record.started_at),
            duration_ms: Some(record.duration_ms),
            spend: Some(record.spend.total),
            is_unverified: origin.is_some_and(|it| !it.verified),
            ..Self::default()
        }
    }

    fn of_call(call: &'a Call) -> Self {
        Self {
            execution_id: call.execution_id.as_deref(),
            application: &call.application,
            workflow: &call.start,
            tool: Some(&call.client),
            status: Some(call.status),
            code: call.code.as_deref(),
            started_at: call.started_at,
            duration_ms: Some(call.duration_ms),
            spend: Some(call.cost),
            is_stub: true,
            ..Self::default()
        }
    }
}
