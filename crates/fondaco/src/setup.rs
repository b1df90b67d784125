//! A server's agents and settings, once they have been checked. A reload replaces all of it in one step.

use std::{sync::Arc, time::SystemTime};

use foldhash::HashMap;
use fondaco_client::Outbound;
use fondaco_store::{Identity, Location};
use tokio_rustls::TlsAcceptor;

use crate::{
    Limits, Retention, Skill, StartError,
    agent::Served,
    auth::Auth,
    http::{Guard, Signatures},
    mesh::Links,
    pay::{Payments, Tills},
};

pub(crate) struct Setup {
    /// In the order that they were added.
    pub(crate) agents: Vec<Served>,
    /// By id and by DID.
    pub(crate) places_by_name: HashMap<String, usize>,
    pub(crate) auth: Auth,
    pub(crate) payments: Payments,
    pub(crate) mesh: Links,
    pub(crate) tracer: Option<opentelemetry::global::BoxedTracer>,
    pub(crate) signatures: Signatures,
    pub(crate) limits: Limits,
    pub(crate) retention: Retention,
    pub(crate) outbound: Arc<Outbound>,
    pub(crate) guard: Guard,
    pub(crate) tls: Option<TlsAcceptor>,
    /// With the endpoint's private key.
    #[cfg(feature = "iroh")]
    pub(crate) iroh: Option<(crate::Iroh, [u8; 32])>,
    pub(crate) location: Location,
    pub(crate) made: SystemTime,
}

impl Setup {
    /// The agent with this id or DID.
    pub(crate) fn agent(&self, name: &str) -> Option<&Served> {
        let agent = &self.agents[*self.places_by_name.get(name)?];
        (agent.id == name || agent.identity.dids().any(|did| did == name)).then_some(agent)
    }

    pub(crate) fn skill_of(&self, task: &Identity) -> Option<Arc<Skill>> {
        self.agent(&task.scope.agent)?.skill(&task.skill).cloned()
    }

    /// Its rails, checked against their chains and facilitators as far as those answer.
    pub(crate) async fn open_tills(&self) -> Result<Tills, StartError> {
        let tills = Tills::new(&self.payments);
        tills.check(self.location != Location::Memory).await.map(|()| tills).map_err(StartError::Payments)
    }

    /// The setting in which `next` differs and which only a restart can change, if there is one.
    pub(crate) fn obstacle_to(&self, next: &Self) -> Option<&'static str> {
        [
            ("store", self.location == next.location),
            ("payments", self.payments == next.payments),
            ("limits.lease", self.limits.lease == next.limits.lease),
            #[cfg(feature = "iroh")]
            ("iroh, but for whom it allows", self.iroh.as_ref().map(|it| &it.0) == next.iroh.as_ref().map(|it| &it.0)),
            ("whether tls is on", self.tls.is_some() == next.tls.is_some()),
        ]
        .into_iter()
        .find_map(|(name, is_same)| (!is_same).then_some(name))
    }

    /// Has the turns that began under `earlier` count towards the concurrency of the same skills here.
    pub(crate) fn follow_on(&mut self, earlier: &Self) {
        for agent in &mut self.agents {
            let Some(predecessor) = earlier.agent(&agent.id) else { continue };
            for skill in agent.skills.iter_mut().filter_map(Arc::get_mut) {
                let before = predecessor.skill(&skill.id).and_then(|skill| skill.places.as_ref());
                if let (Some(places), Some(before)) = (&mut skill.places, before) {
                    before.resize(places.count());
                    *places = before.clone();
                }
            }
        }
    }
}
