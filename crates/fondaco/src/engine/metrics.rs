//! Prometheus metrics. Counts are this server's since it started, and the rest is read from the store when it is asked.

use std::{collections::BTreeMap, sync::atomic::AtomicU64, time::Duration};

use fondaco_mesh::Status;
use fondaco_pay::{Entry, Money, Stage};
use fondaco_protocol::Micros;
use fondaco_store::Identity;
use prometheus_client::{
    encoding::{EncodeLabelSet, text::encode},
    metrics::{
        counter::Counter,
        family::Family,
        gauge::{ConstGauge, Gauge},
        histogram::{Histogram, exponential_buckets},
    },
    registry::Registry,
};
use tokio::time::timeout;

use super::Engine;

/// So that a scrape is answered in time while the store or a chain is down.
const PATIENCE: Duration = Duration::from_secs(3);

/// Ids have no character that a label would have to escape.
#[derive(Clone, Debug, PartialEq, Eq, Hash, EncodeLabelSet)]
struct Ending {
    agent: String,
    skill: String,
    status: &'static str,
}

#[derive(Clone)]
pub(super) struct Counts {
    endings: Family<Ending, Counter>,
    seconds: Family<Ending, Histogram, fn() -> Histogram>,
}

impl Default for Counts {
    fn default() -> Self {
        let from_a_millisecond_to_an_hour = || Histogram::new(exponential_buckets(0.001, 2.5, 18));
        Self { endings: Family::default(), seconds: Family::new_with_constructor(from_a_millisecond_to_an_hour) }
    }
}

impl Counts {
    /// `took` is `None` for an ending that no turn has led to, such as a cancel.
    pub(super) fn add(&self, task: &Identity, status: Status, took: Option<Duration>) {
        let ending = Ending { agent: task.scope.agent.clone(), skill: task.skill.to_string(), status: status.name() };
        self.endings.get_or_create(&ending).inc();
        took.inspect(|took| self.seconds.get_or_create(&ending).observe(took.as_secs_f64()));
    }
}

type Gauges = Family<Vec<(&'static str, String)>, Gauge<f64, AtomicU64>>;

fn whole_tokens(amount: Money) -> f64 {
    amount.to_string().parse().unwrap_or_default()
}

/// What an operator has written may be in a label only as these characters.
fn label(text: &str) -> String {
    text.replace(|c: char| !c.is_alphanumeric() && !".:-_".contains(c), "_")
}

impl Engine {
    /// Starts counting. Until then a turn pays nothing for it.
    pub(crate) fn keep_counts(&self) {
        self.committer.counts.get_or_init(Counts::default);
    }

    /// In the OpenMetrics text format. What cannot be read now is left out.
    pub(crate) async fn metrics(&self) -> String {
        let mut registry = Registry::with_prefix("fondaco");
        let Counts { endings, seconds } = self.committer.counts.get_or_init(Counts::default).clone();
        registry.register(
            "turns",
            "Turns that have ended, and cancels. Work that was paid for and failed has failed",
            endings,
        );
        registry.register("turn_seconds", "From a turn's message to its last commit", seconds);
        let (size, open, gas) = tokio::join!(
            timeout(PATIENCE, self.store.size()),
            timeout(PATIENCE, self.gate.ledger.open_entries()),
            self.gate.relayer_gas(PATIENCE)
        );
        let whole = &self.meters.whole;
        for (name, help, value) in [
            ("ready", "Whether new work is taken", Some(self.readiness().is_ok().into())),
            ("running_tasks", "Queued and running tasks", Some(whole.running_tasks.used())),
            ("open_streams", "Open event streams", Some(whole.streams.used())),
            ("store_bytes", "The store's size", size.ok().and_then(Result::ok)),
        ] {
            value.inspect(|value| registry.register(name, help, ConstGauge::new(*value as i64)));
        }
        if let Ok(Ok(open)) = open {
            add_payments(&mut registry, &open);
        }
        let of_relayers = Gauges::default();
        for (network, wei) in gas {
            of_relayers.get_or_create(&vec![("network", label(network.name()))]).set(wei as f64 / 1e18);
        }
        registry.register("relayer_gas", "What each relayer has of its chain's own coin", of_relayers);
        let mut text = String::new();
        encode(&mut text, &registry).expect("a String takes any write");
        text
    }
}

fn add_payments(registry: &mut Registry, open: &[Entry]) {
    let those = |test: fn(Stage) -> bool| open.iter().filter(move |entry| test(entry.stage));
    let is_owed = |stage| matches!(stage, Stage::RefundOwed | Stage::Refunding);
    for (name, help, test) in [
        ("payments_pending", "Payments whose settlement has no outcome yet", Stage::is_in_flight as fn(Stage) -> bool),
        ("payments_in_review", "Payments that wait for the operator's word", |stage| stage == Stage::Review),
        ("refunds_owed", "Payments that are to be sent back", is_owed),
    ] {
        registry.register(name, help, ConstGauge::new(those(test).count() as i64));
    }
    let oldest =
        those(Stage::is_in_flight).map(|entry| (Micros::now().0 - entry.created) as f64 / 1e6).fold(0.0, f64::max);
    registry.register(
        "oldest_pending_payment_seconds",
        "The age of the oldest pending payment",
        ConstGauge::new(oldest),
    );
    let (mut sums, owed) = (BTreeMap::<_, Money>::new(), Gauges::default());
    for entry in those(is_owed) {
        let sum = sums
            .entry(vec![("network", label(entry.terms.network.name())), ("asset", label(&entry.symbol))])
            .or_default();
        *sum = sum.plus(entry.money());
    }
    sums.into_iter().for_each(|(labels, sum)| _ = owed.get_or_create(&labels).set(whole_tokens(sum)));
    registry.register("refunds_owed_amount", "The same, in whole tokens", owed);
}
