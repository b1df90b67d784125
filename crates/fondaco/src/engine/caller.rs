//! Who is calling, and whether they may. Every call is let in here, whatever its binding.

use std::{net::IpAddr, sync::Arc};

use fondaco_identity::envelope::{self, Envelope};
use fondaco_mesh::{Arrival, SKILLS_EXTENSION};
use fondaco_protocol::{Call, Error, ErrorKind, Micros, Version};
use fondaco_store::{Identity, Record, Scope, TaskId};
use serde_json::Value;

use super::{Engine, Meter, store_failed, task_id};
use crate::{
    Principal, Right, Senders, Skill,
    agent::Served,
    auth::{Knock, Verifier},
    setup::Setup,
};

/// Who has knocked, whichever agent they want.
#[derive(Clone)]
pub(crate) struct Visitor {
    principal: Option<Arc<Principal>>,
    pub(crate) address: Option<IpAddr>,
    pub(crate) meter: Arc<Meter>,
}

/// Who is calling which agent. Every operation takes one, and sees only the tasks of its scope.
pub(crate) struct Caller<'a> {
    pub(crate) setup: &'a Setup,
    pub(crate) agent: &'a Served,
    pub(crate) visitor: Visitor,
    pub(super) scope: Arc<Scope>,
    pub(crate) version: Version,
    /// URIs of the agent's extensions that the caller has activated.
    pub(crate) extensions: Vec<String>,
    pub(crate) cover: Cover,
    /// The mesh envelope, once it has been let in.
    pub(super) arrival: Option<Box<Arrival>>,
    pub(super) unflushed_nonce: Option<u64>,
}

/// What came beside a message, and not in it.
#[derive(Default)]
pub(crate) struct Cover {
    /// A mesh envelope, and the hash of the request that it came with.
    pub(crate) envelope: Option<(String, String)>,
    pub(crate) trace_parent: Option<String>,
    pub(crate) idempotency_key: Option<String>,
    /// Whether the binding lets a message come with no id.
    pub(crate) needs_no_id: bool,
    /// Whether the binding knows only an input and an output. The message is then one data part, a payment comes with
    /// it or not at all, and the answer is always a task.
    pub(crate) is_plain: bool,
}

/// What a binding found of a request's signature.
pub(crate) enum Signature {
    /// The binding has no way to carry one.
    Impossible,
    Absent,
    Malformed(fondaco_identity::Error),
    Present(Box<Envelope>),
}

fn forbidden(cause: impl Into<String>) -> Error {
    Error::new(ErrorKind::CallerForbidden, cause.into())
}

impl Visitor {
    pub(crate) fn principal(&self) -> Option<&Principal> {
        self.principal.as_deref()
    }

    fn has_right_to(&self, agent: &Served, skill: &str) -> bool {
        self.principal().is_none_or(|it| it.rights.has_skill(&agent.id, skill))
    }

    /// Whether the agent is there for them at all.
    pub(crate) fn may_call(&self, agent: &Served) -> bool {
        let tenant = self.principal().map_or("", |it| &it.tenant);
        agent.tenants.as_ref().is_none_or(|tenants| tenants.contains(tenant))
            && self.principal().is_none_or(|it| it.rights.has_agent(&agent.id))
            && agent.skills.iter().any(|skill| self.has_right_to(agent, &skill.id))
    }
}

impl<'a> Caller<'a> {
    pub(crate) fn new(setup: &'a Setup, agent: &'a Served, visitor: Visitor) -> Result<Self, Error> {
        if !visitor.may_call(agent) {
            return Err(match visitor.principal {
                None if setup.auth.takes_credentials() => {
                    crate::Denial::unauthenticated("This agent needs credentials", "Bearer").0
                }
                _ => forbidden("The caller may not use this agent"),
            });
        }
        let scope = match visitor.principal() {
            Some(it) => Arc::new(Scope { agent: agent.id.clone(), tenant: it.tenant.clone(), owner: it.owner.clone() }),
            None => agent.common_scope.clone(),
        };
        Ok(Self {
            setup,
            agent,
            visitor,
            scope,
            version: Version::Current,
            extensions: Vec::new(),
            cover: Cover::default(),
            arrival: None,
            unflushed_nonce: None,
        })
    }

    pub(crate) fn meter(&self) -> &Arc<Meter> {
        &self.visitor.meter
    }

    /// Whether the skill is shown to this caller. One that is not shown cannot be called either.
    pub(crate) fn sees(&self, skill: &Skill) -> bool {
        self.has_right_to(&skill.id) && !(skill.extended_only && self.scope.is_anonymous())
    }

    pub(super) fn has_right_to(&self, skill: &str) -> bool {
        self.visitor.has_right_to(self.agent, skill)
    }

    pub(super) fn may_read(&self) -> bool {
        self.visitor.principal().is_none_or(|it| it.rights.has(Right::Read))
    }

    pub(super) fn owns(&self, task: &Identity) -> bool {
        task.scope == self.scope && self.has_right_to(&task.skill)
    }

    /// The skill that a message asks for.
    pub(super) fn skill_for(&self, message: &fondaco_protocol::Message) -> Result<&'a Arc<Skill>, Error> {
        let shown = || Vec::from_iter(self.agent.skills.iter().filter(|it| self.sees(it)).map(|it| &*it.id)).join(", ");
        let named = message.metadata.get("skill").map(|named| named.parse::<String>().unwrap_or_default());
        let agboss = || Some(message.metadata.get(SKILLS_EXTENSION)?.parse::<Value>().ok()?["skill"].as_str()?.into());
        let named = named.or_else(agboss);
        match named.map_or(self.agent.skills.first(), |id| self.agent.skill(&id)) {
            Some(skill) if self.sees(skill) => Ok(skill),
            Some(skill) if !skill.extended_only => {
                Err(forbidden(format!("The caller may not use the skill {}; it may use: {}", skill.id, shown())))
            }
            _ => Err(Error::invalid("message.metadata.skill", format!("no such skill; this agent has: {}", shown()))),
        }
    }

    fn check_rights(&self, call: &Call) -> Result<(), Error> {
        let needed = match call {
            Call::Send(request) | Call::Stream(request) => [
                Some(if request.message.task_id.is_some() { Right::Answer } else { Right::Send }),
                request.configuration.task_push_notification_config.as_ref().map(|_| Right::Webhooks),
            ],
            Call::Get(_) | Call::List(_) | Call::Subscribe(_) => [Some(Right::Read), None],
            Call::Cancel(_) => [Some(Right::Cancel), None],
            Call::CreatePushConfig(_)
            | Call::GetPushConfig(_)
            | Call::ListPushConfigs(_)
            | Call::DeletePushConfig(_) => [Some(Right::Webhooks), None],
            Call::GetExtendedCard => [None, None],
        };
        needed.into_iter().flatten().try_for_each(|right| self.check_right(right))
    }

    pub(crate) fn check_right(&self, right: Right) -> Result<(), Error> {
        match self.visitor.principal().is_none_or(|it| it.rights.has(right)) {
            true => Ok(()),
            false => Err(forbidden(format!("The caller lacks the right `{}`", right.name()))),
        }
    }
}

impl Engine {
    /// Finds out who has knocked. It does not yet count the request.
    pub(crate) async fn identify(&self, setup: &Setup, knock: Knock<'_>) -> Result<Visitor, Error> {
        if let Some((key, senders)) = knock.endpoint.zip(setup.auth.endpoints.as_ref()) {
            if matches!(senders, Senders::Listed(keys) if !keys.contains(key)) {
                return Err(forbidden(format!("The key {key} may not call this agent")));
            }
            if !(setup.auth.takes_credentials() && knock.head.headers.contains_key("authorization")) {
                // Anyone can make a key, so a new one must bring no new allowance.
                let meter = match senders {
                    Senders::Any => self.meters.of_address(knock.address, setup),
                    Senders::Listed(_) => self.meters.of_account("", key, setup),
                };
                return Ok(Visitor { principal: Some(Arc::new(Principal::new(key))), address: knock.address, meter });
            }
        }
        let principal = match setup.auth.takes_credentials() {
            true => setup.auth.resolve(knock, &*self.store).await?,
            false => None,
        };
        Ok(self.visitor(setup, principal, knock.address))
    }

    pub(crate) fn visitor(&self, setup: &Setup, principal: Option<Arc<Principal>>, address: Option<IpAddr>) -> Visitor {
        let meter = match &principal {
            Some(known) if !known.is_anonymous => self.meters.of_account(&known.tenant, &known.owner, setup),
            None if !setup.auth.is_chosen() || setup.auth.callers == Some(crate::Callers::Trusted) => {
                self.meters.whole.clone()
            }
            _ => self.meters.of_address(address, setup),
        };
        Visitor { principal, address, meter }
    }

    /// The meter of somebody who was not let in.
    pub(crate) fn stranger_at(&self, setup: &Setup, address: Option<IpAddr>) -> Arc<Meter> {
        self.meters.of_address(address, setup)
    }

    /// Refuses a call that its caller may not make, and otherwise settles whose tasks it is about.
    pub(super) async fn permit(
        &self,
        caller: &mut Caller<'_>,
        call: &mut Call,
        signature: Signature,
    ) -> Result<(), Error> {
        caller.check_rights(call)?;
        if let Some(verifier) = &caller.setup.auth.signed {
            Box::pin(self.check_signature(verifier, caller, call, signature)).await?;
        }
        self.let_envelope_in(caller, call).await
    }

    /// The same for the `payments/*` methods, which need the right to read or else that to send.
    pub(super) async fn permit_payments(
        &self,
        caller: &mut Caller<'_>,
        only_reads: bool,
        signature: Signature,
    ) -> Result<(), Error> {
        caller.check_right(if only_reads { Right::Read } else { Right::Send })?;
        // Like this call, they are about no task.
        self.permit(caller, &mut Call::GetExtendedCard, signature).await
    }

    async fn check_signature(
        &self,
        verifier: &Verifier,
        caller: &mut Caller<'_>,
        call: &mut Call,
        signature: Signature,
    ) -> Result<(), Error> {
        let refuse = |cause: &dyn std::fmt::Display| Err(verifier.refusal(cause, &caller.agent.identity));
        let read = match call {
            Call::Get(request) => Some(&request.id),
            Call::Subscribe(request) => Some(&request.id),
            _ => None,
        };
        let envelope = match (signature, read.filter(|_| !verifier.settings.reads)) {
            (Signature::Present(envelope), _) => envelope,
            (Signature::Malformed(fault), _) => return refuse(&fault),
            (_, Some(id)) => return self.open_by_id(caller, task_id(id)?).await,
            (Signature::Absent, None) => return refuse(&"This request needs a DID envelope"),
            (Signature::Impossible, None) => {
                return refuse(&"This request needs a DID envelope, which only JSON-RPC carries");
            }
        };
        verifier.check(&envelope, &caller.agent.identity).await?;
        if caller.visitor.principal.is_none() && matches!(verifier.settings.senders, Senders::Listed(_)) {
            caller.meter().uncount_request();
            caller.visitor.meter = self.meters.of_account("", &envelope.sender, caller.setup);
            caller.meter().count_request()?;
        }
        // Last, so that forgeries take no room.
        let nonce = ["nonce", &envelope.sender, &envelope.nonce.to_ascii_lowercase()].join(" ");
        // Until it can no longer be fresh, even by a replica's clock that is as far behind as a sender's may be.
        let expires = Micros((envelope.timestamp + 2 * envelope::SKEW_MILLIS) * 1000);
        if !self.claim_nonce(caller, call, &nonce, expires).await? {
            return refuse(&"The envelope's nonce has been used before");
        }
        // An owner without a tenant stands for one, so that a new DID brings it no new storage.
        let (agent, tenant) = (caller.scope.agent.clone(), caller.scope.account().into());
        caller.scope = Arc::new(Scope { agent, tenant, owner: envelope.sender });
        if let Call::Send(request) | Call::Stream(request) = call {
            request.message.metadata.retain(|key, _| !key.starts_with(envelope::PREFIX));
        }
        Ok(())
    }

    /// For a read with no signature: the secret id opens a signed task that no credential came with.
    async fn open_by_id(&self, caller: &mut Caller<'_>, id: TaskId) -> Result<(), Error> {
        let scope = self.store.find(id).await.map_err(store_failed)?.map(|record| record.identity.scope);
        let is_open = |it: &Arc<Scope>| {
            (&it.agent, &it.tenant) == (&caller.scope.agent, &caller.scope.tenant) && it.owner.starts_with("did:")
        };
        caller.scope = scope.filter(is_open).ok_or_else(Error::task_not_found)?;
        Ok(())
    }

    /// The task, if it is the caller's and of a skill that they have a right to.
    pub(super) async fn load_for(&self, caller: &Caller<'_>, id: TaskId) -> Result<Record, Error> {
        let record = self.store.find(id).await.map_err(store_failed)?;
        record.filter(|record| caller.owns(&record.identity)).ok_or_else(Error::task_not_found)
    }
}
