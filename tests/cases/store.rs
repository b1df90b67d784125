//! What every store must do, through its own interface.

use std::sync::Arc;

use fondaco::protocol::{Artifact, Event, Micros, TaskState, TaskState::*};
use fondaco_store::*;
use fondaco_tests::Place;
use rand::{RngExt, SeedableRng, rngs::StdRng, seq::IndexedRandom};

on_each_store!(
    a_write_applies_only_where_its_condition_holds,
    a_task_is_invisible_outside_its_scope,
    a_claim_has_one_holder_until_it_expires,
    a_long_log_reads_back_whole_and_in_part,
    lists_agree_with_a_model,
    each_payment_is_kept_once_and_found_by_its_id_and_its_time,
    purging_takes_only_what_has_expired,
    only_the_active_tasks_of_a_closed_server_are_orphans,
);

pub(crate) async fn open(place: &Place) -> Arc<dyn Store> {
    place
        .store
        .parse::<Location>()
        .unwrap()
        .open(Access::Server { lease: std::time::Duration::from_secs(60) })
        .await
        .unwrap()
}

pub(crate) fn scope(tenant: &str, owner: &str) -> Arc<Scope> {
    Arc::new(Scope { agent: "agent".into(), tenant: tenant.into(), owner: owner.into() })
}

pub(crate) fn task(scope: &Arc<Scope>, born: Micros) -> Arc<Identity> {
    let context = time_ordered_id(born).to_string();
    Arc::new(Identity { id: TaskId::new(born), scope: scope.clone(), skill: "skill".into(), context })
}

pub(crate) fn write(store: &dyn Store, task: &Arc<Identity>, after: After, state: TaskState, at: Micros) -> Write {
    let mut events = Segment::default();
    events.push(&Event::Status { at, state, message: None, saved: None });
    let head = Head { state, replied: false, updated: at };
    Write {
        task: task.clone(),
        after,
        events,
        head,
        claim: None,
        is_offer: false,
        posting: None,
        lease: store.lease(),
        stamp: rand::random(),
    }
}

pub(crate) async fn commit(store: &dyn Store, write: Write) -> Outcome {
    store.commit(Arc::new(vec![write])).await.unwrap()[0]
}

async fn a_write_applies_only_where_its_condition_holds(place: Place) {
    let (store, now) = (&*open(&place).await, Micros::now());
    let task = task(&scope("t", "o"), now);
    for (after, state, outcome) in [
        (After::Seq(1), Working, Outcome::Conflict),
        (After::Nothing, Working, Outcome::Applied),
        (After::Seq(2), Completed, Outcome::Conflict),
        (After::Seq(1), InputRequired, Outcome::Applied),
        (After::Seq(1), Completed, Outcome::Conflict),
        (After::AnyOpenState, Canceled, Outcome::Applied),
        (After::AnyOpenState, Canceled, Outcome::Conflict),
        (After::Seq(3), Working, Outcome::Conflict),
    ] {
        assert_eq!(commit(store, write(store, &task, after, state, now)).await, outcome, "{after:?} {state:?}");
    }
    let record = store.load(&task.scope, task.id).await.unwrap().unwrap();
    assert_eq!(store.lengths(vec![TaskId::new(now), task.id]).await.unwrap(), [0, 3]);
    assert_eq!((&record.identity, record.head.state, record.seq), (&*task, Canceled, 3));
    let states = record.opening.entries(3, true).map(|entry| entry.unwrap().event.transition().unwrap().0);
    assert_eq!(states.collect::<Vec<_>>(), [Working, InputRequired, Canceled]);
}

async fn a_task_is_invisible_outside_its_scope(place: Place) {
    let (store, now) = (&*open(&place).await, Micros::now());
    let task = task(&scope("t", "o"), now);
    commit(store, write(store, &task, After::Nothing, InputRequired, now)).await;
    let other_agent = Arc::new(Scope { agent: "other".into(), ..(*task.scope).clone() });
    for scope in [scope("t", "other"), scope("other", "o"), scope("", ""), scope("to", ""), other_agent] {
        assert_eq!(store.load(&scope, task.id).await.unwrap(), None);
        let forged = Arc::new(Identity { scope: scope.clone(), ..(*task).clone() });
        assert_eq!(commit(store, write(store, &forged, After::AnyOpenState, Canceled, now)).await, Outcome::Conflict);
        for context in [None, Some(task.context.clone())] {
            let query = Query { scope: scope.clone(), context, limit: 5, with_total: true, ..Query::default() };
            let page = store.list(query).await.unwrap();
            assert_eq!((page.records.len(), page.total), (0, 0));
        }
    }
}

async fn a_claim_has_one_holder_until_it_expires(place: Place) {
    let (mut store, now) = (open(&place).await, Micros::now());
    let claiming = |store: &dyn Store, fingerprint, expires| Write {
        claim: Some(Claim { fingerprint, expires: Micros(expires) }),
        ..write(store, &task(&scope("t", "o"), now), After::Nothing, Completed, now)
    };
    let writes =
        [(u64::MAX, i64::MAX), (u64::MAX, i64::MAX), (2, 1)].map(|(print, until)| claiming(&*store, print, until));
    let (holder, loser) = (writes[0].task.id, writes[1].task.clone());
    let outcomes = store.commit(Arc::new(writes.into())).await.unwrap();
    assert_eq!(outcomes, [Outcome::Applied, Outcome::Duplicate(holder), Outcome::Applied]);
    assert_eq!(store.load(&loser.scope, loser.id).await.unwrap(), None);

    // A write that is refused takes no claim.
    assert_eq!(
        commit(&*store, Write { after: After::Seq(1), ..claiming(&*store, 3, i64::MAX) }).await,
        Outcome::Conflict
    );
    for _ in ["as it is", "reopened"] {
        assert_eq!(store.claimant(u64::MAX).await.unwrap(), Some(holder));
        assert_eq!((store.claimant(2).await.unwrap(), store.claimant(3).await.unwrap()), (None, None));
        let late = claiming(&*store, u64::MAX, i64::MAX);
        assert!(!store.reserve(late.claim, late.task.id));
        assert_eq!(commit(&*store, late).await, Outcome::Duplicate(holder));
        assert_eq!(commit(&*store, claiming(&*store, 2, 1)).await, Outcome::Applied);
        store.close().await;
        store = open(&place).await;
    }
}

async fn a_long_log_reads_back_whole_and_in_part(place: Place) {
    let (store, now) = (&*open(&place).await, Micros::now());
    let task = task(&scope("", ""), now);
    let mut written = Vec::new();
    for size in [10, 10, 700_000, 10, 700_000, 700_000, 10] {
        let after = if written.is_empty() { After::Nothing } else { After::Seq(written.len() as u64) };
        let mut next = Write { events: Segment::default(), ..write(store, &task, after, Working, now) };
        for text in ["\0\n'\"é".into(), "x".repeat(size)] {
            written.push(Event::Output { artifact: Artifact::new("a", vec![text.into()]), append: true, last: false });
            next.events.push(written.last().unwrap());
        }
        assert_eq!(commit(store, next).await, Outcome::Applied);
    }
    commit(store, write(store, &task, After::Seq(14), Completed, now)).await;

    let record = store.load(&task.scope, task.id).await.unwrap().unwrap();
    let mut read: Vec<_> =
        record.opening.entries(record.opening.count(), true).map(|entry| entry.unwrap().event).collect();
    let span = |after, through, with_outputs| Span { id: task.id, after, through, with_outputs };
    while read.len() < 14 {
        let segments = store.segments(span(read.len() as u64, 14, true)).await.unwrap();
        assert!(segments.iter().map(|(_, segment)| segment.size()).sum::<usize>() < 2 << 20);
        read.extend(
            segments.iter().flat_map(|(last, segment)| segment.entries(*last, true)).map(|it| it.unwrap().event),
        );
    }
    assert!(read == written);
    let ends = async |span| store.segments(span).await.unwrap().into_iter().map(|(last, _)| last).collect::<Vec<_>>();
    assert_eq!(ends(span(7, 9, true)).await, [8, 10]);
    assert_eq!(ends(span(4, 15, false)).await, [15]);
}

async fn lists_agree_with_a_model(place: Place) {
    let (store, mut random) = (&*open(&place).await, StdRng::seed_from_u64(1));
    let scopes = [scope("a", "x"), scope("a", "y"), scope("", "")];
    let mut model: Vec<(Arc<Identity>, Head)> = Vec::new();
    let moment = |random: &mut StdRng| Micros(1_000_000 + random.random_range(0..20) * 400);
    for _ in 0..300 {
        let (born, state) = (moment(&mut random), *TaskState::ALL[1..].choose(&mut random).unwrap());
        let mut new = (*task(scopes.choose(&mut random).unwrap(), born)).clone();
        match random.random_range(0..4) {
            0 => new.context = "named".into(),
            1 if !model.is_empty() => {
                new.context.clone_from(&model[random.random_range(0..model.len().min(5))].0.context)
            }
            _ => {}
        }
        let new = Arc::new(new);
        let mut last = write(store, &new, After::Nothing, state, moment(&mut random));
        last.head.replied = state == Completed && random.random_bool(0.3);
        if random.random_bool(0.5) {
            commit(store, write(store, &new, After::Nothing, Working, born)).await;
            last.after = After::Seq(1);
        }
        model.push((new, last.head));
        assert_eq!(commit(store, last).await, Outcome::Applied);
    }
    model.sort_by_key(|(task, head)| std::cmp::Reverse((head.updated, task.id)));

    for _ in 0..150 {
        let sample = &model.choose(&mut random).unwrap().0;
        let mut query = Query {
            scope: sample.scope.clone(),
            context: (sample.scope.is_anonymous() || random.random()).then(|| sample.context.clone()),
            states: if random.random_bool(0.4) {
                TaskState::ALL[1..].iter().copied().filter(|_| random.random_bool(0.3)).collect()
            } else {
                Vec::new()
            },
            since: if random.random() { moment(&mut random) } else { Micros(0) },
            limit: random.random_range(1..30),
            with_replies: random.random_bool(0.2),
            with_total: true,
            after: None,
            oldest_first_from: None,
        };
        let matches = |(task, head): &&(Arc<Identity>, Head)| {
            task.scope == query.scope
                && query.context.as_ref().is_none_or(|context| *context == task.context)
                && (query.states.is_empty() || query.states.contains(&head.state))
                && head.updated >= query.since
                && (!head.replied || (query.with_replies && query.states.is_empty()))
        };
        let expected: Vec<_> = model.iter().filter(matches).map(|(task, head)| (task.id, *head)).collect();
        let skipped = random.random_range(0..20);
        let turned = store.list(Query { oldest_first_from: Some(skipped), ..query.clone() }).await.unwrap().records;
        let oldest = expected.iter().rev().skip(skipped).take(query.limit).map(|it| it.0);
        assert!(turned.iter().map(|record| record.identity.id).eq(oldest), "{query:?}");
        let mut listed = Vec::new();
        loop {
            let page = store.list(query.clone()).await.unwrap();
            assert_eq!(page.total, expected.len() as u64, "{query:?}");
            assert!(page.records.len() <= query.limit);
            listed.extend(page.records.iter().map(|record| (record.identity.id, record.head)));
            let Some(last) = page.records.last() else { break };
            query.after = Some(last.into());
        }
        assert_eq!(listed, expected, "{query:?}");
    }
}

async fn purging_takes_only_what_has_expired(place: Place) {
    let (store, scope) = (&*open(&place).await, scope("t", "o"));
    let mut expired = Vec::new();
    let cases = [(Completed, 29, true), (Failed, 30, false), (AuthRequired, 69, true), (InputRequired, 70, false)];
    for (state, second, expires) in cases.into_iter().chain([(Working, 1, false), (Submitted, 1, false)]) {
        let task = task(&scope, Micros(1_000_000));
        let mut write = write(store, &task, After::Nothing, state, Micros(second * 1_000_000));
        write.events.push(&Event::status(state, Some("x".repeat(10_000).into())));
        commit(store, write).await;
        expired.extend(expires.then_some(task.id));
    }
    let mut purged = store.purge(Micros(30_000_000), Micros(70_000_000), Micros(0)).await.unwrap();
    purged.sort();
    expired.sort();
    assert_eq!(purged, expired);
    for id in expired {
        assert_eq!(store.load(&scope, id).await.unwrap(), None);
        assert_eq!(store.segments(Span { id, after: 0, through: 9, with_outputs: true }).await.unwrap(), []);
    }
    assert_eq!(store.list(Query { scope, limit: 1, with_total: true, ..Query::default() }).await.unwrap().total, 4);
    let left = [(Submitted, 1), (Working, 1), (Failed, 1), (InputRequired, 1)];
    assert_eq!(store.summary().await.unwrap().tasks, left.into());
}

async fn only_the_active_tasks_of_a_closed_server_are_orphans(place: Place) {
    let (first, now) = (open(&place).await, Micros::now());
    let tasks = [Working, InputRequired, Completed].map(|state| (task(&scope("", ""), now), state));
    for (task, state) in &tasks {
        commit(&*first, write(&*first, task, After::Nothing, *state, now)).await;
    }
    assert_eq!(first.orphans(10).await.unwrap(), []);
    first.close().await;

    let (second, orphan) = (&*open(&place).await, &tasks[0].0);
    let found = second.orphans(10).await.unwrap();
    assert_eq!(found.iter().map(|record| &record.identity).collect::<Vec<_>>(), [&**orphan]);
    assert_eq!(commit(second, write(second, orphan, After::Seq(1), Working, now)).await, Outcome::Applied);
    assert_eq!(second.orphans(10).await.unwrap(), []);
}

/// These bytes are format 1. Stores that people have hold them, so they must read the same for ever.
#[tokio::test]
async fn the_stored_form_of_every_event_stays_as_it_is() {
    use fondaco::protocol::{Message, TurnRequest};
    use serde_json::{from_value, json};

    let parts = json!([
        {"text": "é", "metadata": {"p": 1}}, {"raw": "/wA=", "filename": "f", "mediaType": "a/b"}, {"url": "u"}, {"data": [2]}
    ]);
    let message = |role: u8| -> Message {
        let fields = json!({
            "messageId": "m", "contextId": "c", "taskId": "t", "role": role, "parts": parts,
            "metadata": {"k": null}, "extensions": ["e"], "referenceTaskIds": ["r"]
        });
        from_value(fields).unwrap()
    };
    let artifact = json!({"artifactId": "a", "name": "n", "description": "d", "parts": parts, "metadata": {"k": 3}, "extensions": ["e"]});
    let (at, metadata, accepted_output_modes) = (Micros(300), message(1).metadata, vec!["x/y".into()]);
    let events = [
        Event::Received(Box::new(TurnRequest {
            at,
            message: message(1),
            metadata,
            accepted_output_modes,
            extensions: vec!["u".into()],
            caller_values: message(1).metadata,
            from_trusted_peer: true,
            note: Some("{}".parse().unwrap()),
            wants_task: false,
        })),
        Event::Status { at, state: AuthRequired, message: Some(Box::new(message(2))), saved: Some(json!(null).into()) },
        Event::Output { artifact: from_value(artifact).unwrap(), append: true, last: false },
        Event::Replied { at, message: Box::new(message(2)) },
        Event::Restarted { at },
        Event::Noted("[1]".parse().unwrap()),
    ];
    let place = Place::sqlite();
    let (store, task) = (&*open(&place).await, task(&scope("t", "o"), at));
    let mut write = Write { events: Segment::default(), ..write(store, &task, After::Nothing, Completed, at) };
    for event in &events {
        write.events.push(event);
    }
    commit(store, write).await;

    let file = rusqlite::Connection::open(&place.store).unwrap();
    let stored: String = file.query_one("SELECT hex(opening) FROM tasks", [], |row| row.get(0)).unwrap();
    let parts = "040002C3A900000101700131\
                 0102FF000101660103612F6200\
                 020175000000\
                 03035B325D000000";
    let message = |from_agent: &str| format!("016D010163010174{from_agent}{parts}01016B046E756C6C010165010172");
    let expected = [
        format!("00D804{}01016B046E756C6C0103782F7901017501016B046E756C6C0101027B7D", message("00")),
        format!("01D8040801{}01046E756C6C", message("01")),
        format!("02016101016E010164{parts}01016B01330101650100"),
        format!("03D804{}", message("01")),
        "04D804".into(),
        "06035B315D".into(),
    ];
    assert_eq!(stored, expected.concat());
    let opening = store.load(&task.scope, task.id).await.unwrap().unwrap().opening;
    assert_eq!(opening.entries(5, true).map(|entry| entry.unwrap().event).collect::<Vec<_>>(), events);
}

async fn each_payment_is_kept_once_and_found_by_its_id_and_its_time(place: Place) {
    let (store, mut random, start) = (open(&place).await, StdRng::seed_from_u64(1), Micros::now().0);
    let mut posting = |number: usize| {
        // Many share a microsecond, and every other id begins with its own.
        let (created, rest) = (start + random.random_range(0..300), random.random::<u64>());
        let payment = format!("{:014x}{rest:018x}", if number.is_multiple_of(2) { created } else { start - 1 });
        let (due, number, alias, transfer, task, body, moves) = Default::default();
        Posting {
            payment,
            after: 0,
            step: 1,
            due,
            created: Micros(created),
            number,
            alias,
            transfer,
            task,
            body,
            moves,
        }
    };
    let mut all = Vec::from_iter((0..2500).map(&mut posting));
    for is_new in [true, false] {
        assert_eq!(store.post(all.clone()).await.unwrap(), [is_new; 2500]);
    }
    for first in &all[..20] {
        let next = Posting { after: 1, step: 2, body: "next".into(), ..first.clone() };
        assert_eq!(store.post(vec![next]).await.unwrap(), [true]);
        assert_eq!(store.postings(Lookup::Payment(first.payment.clone())).await.unwrap()[0].body, "next");
    }
    assert_eq!(store.postings(Lookup::Payment(posting(0).payment)).await.unwrap(), []);
    let (mut paged, mut after) = (Vec::new(), Lookup::CreatedAfter(Micros(0), String::new()));
    while let page @ [.., last] = &store.postings(after).await.unwrap()[..] {
        paged.extend(page.iter().map(|it| it.payment.clone()));
        after = Lookup::CreatedAfter(last.created, last.payment.clone());
    }
    all.sort_by_key(|it| (it.created, it.payment.clone()));
    assert!(paged.iter().eq(all.iter().map(|it| &it.payment)));
}
