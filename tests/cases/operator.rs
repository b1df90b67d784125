//! What an operator is shown of a store. The console itself is tested in `tests/sdk/console`.

use std::{collections::HashSet, sync::Arc, time::Duration};

use fondaco::{
    Message, TaskState,
    operator::{Filter, Operator},
    protocol::{Event, Micros, TurnRequest},
};
use fondaco_store::{After, Identity, Segment, Store, Write};
use fondaco_tests::*;
use serde_json::{Value, json};

use crate::store::{commit, open, scope, task, write};

on_each_store!(the_index_follows_all_that_a_store_does, a_long_log_comes_in_pages_and_is_searched_across_chunks);

fn filter(fields: Value) -> Filter {
    serde_json::from_value(fields).unwrap()
}

/// A task that took 40 ms to get to `state`.
fn whole(store: &dyn Store, task: &Arc<Identity>, text: &str, state: TaskState) -> Write {
    let (at, message) = (task.id.made(), Message::user("m", vec![text.into()]));
    let (mut events, ended) = (Segment::default(), at.plus(Duration::from_millis(40)));
    events.push(&Event::Received(Box::new(TurnRequest { at, message, ..TurnRequest::default() })));
    events.push(&Event::Status { at: ended, state, message: None, saved: None });
    Write { events, ..write(store, task, After::Nothing, state, ended) }
}

async fn all_pages(operator: &Operator, mut fields: Value) -> Vec<Value> {
    let mut found = Vec::new();
    loop {
        let page = operator.tasks(filter(fields.clone())).await.unwrap();
        found.extend(page["tasks"].as_array().unwrap().iter().cloned());
        fields["cursor"] = page["next"].clone();
        if page["next"].is_null() {
            return found;
        }
    }
}

async fn the_index_follows_all_that_a_store_does(place: Place) {
    let (store, start) = (&*open(&place).await, Micros::now().minus(Duration::from_hours(5)));
    // One millisecond has more tasks than a block of the index.
    let born = |number: u64| start.plus(Duration::from_secs(number.clamp(0, 1000) + number.saturating_sub(2100)));
    let owner = |number| if number % 3 == 0 { scope("acme", "ann") } else { scope("", "bob") };
    let tasks = Vec::from_iter((0..3000).map(|number| task(&owner(number), born(number))));
    let state = |number| match number % 100 {
        0 => TaskState::InputRequired,
        1..10 => TaskState::Failed,
        _ => TaskState::Completed,
    };
    let writes = tasks.iter().zip(0..).map(|(task, at)| whole(store, task, &format!("number {at}."), state(at)));
    store.commit(Arc::new(writes.collect())).await.unwrap();

    let operator = Operator::open(&place.store).await.unwrap();
    let overview = async |fields| operator.overview(filter(fields)).await.unwrap();
    let newest = operator.tasks(Filter::default()).await.unwrap();
    assert_eq!(newest["tasks"][0]["preview"], "number 2999.");
    let all =
        eventually("the rest", async || Some(overview(json!({})).await).filter(|it| it["isPartial"] == false)).await;
    assert_eq!(all["states"], json!({"completed": 2700, "failed": 270, "input-required": 30}));
    assert_eq!((&all["total"]["p95Ms"], &all["tenants"][1]["tasks"]), (&json!(40), &json!(1000)));
    assert_eq!(overview(json!({"range": "hour"})).await["total"]["tasks"], 0);
    assert_eq!(overview(json!({"tenant": ""})).await["total"]["tasks"], 2000);

    let failed = all_pages(&operator, json!({"state": "failed", "owner": "bob"})).await;
    assert_eq!((failed.len(), failed.iter().map(|it| it["id"].as_str()).collect::<HashSet<_>>().len()), (180, 180));
    assert!(failed.is_sorted_by(|one, next| one["startedAt"].as_str() >= next["startedAt"].as_str()));
    for search in ["NUMBER 7.".into(), tasks[7].id.execution_id(), tasks[7].id.reveal()] {
        let found = all_pages(&operator, json!({"search": search})).await;
        assert_eq!(Vec::from_iter(found.iter().map(|it| &it["id"])), [&json!(tasks[7].id.execution_id())]);
    }

    // An old task ends, one is committed long after its time, and a new one comes.
    commit(store, write(store, &tasks[0], After::AnyOpenState, TaskState::Canceled, Micros::now())).await;
    for time in [born(500), Micros::now()] {
        commit(store, whole(store, &task(&owner(0), time), "", TaskState::Rejected)).await;
    }
    let states = async |expected| (overview(json!({})).await["states"] == expected).then_some(());
    let changed = json!({"completed": 2700, "failed": 270, "input-required": 29, "canceled": 1, "rejected": 2});
    eventually("the changes", async || states(changed.clone()).await).await;
    while !store.purge(born(4000), Micros(0), Micros(0)).await.unwrap().is_empty() {}
    eventually("the purge", async || states(json!({"input-required": 29, "canceled": 1, "rejected": 1})).await).await;
    assert!(operator.task(&tasks[7].id.execution_id(), 0).await.is_err());
}

async fn a_long_log_comes_in_pages_and_is_searched_across_chunks(place: Place) {
    let (_server, client) = place.serve(|server| server).await;
    let sent = client.send(message("count 30000 1000")).await;
    let (id, operator) = (sent["id"].as_str().unwrap(), Operator::open(&place.store).await.unwrap());
    let (mut text, mut after, mut pages) = (String::new(), 0, 0);
    loop {
        let page = operator.task(id, after).await.unwrap();
        assert!(!page.to_string().contains(id) && !page.to_string().contains(sent["contextId"].as_str().unwrap()));
        let outputs = page["events"].as_array().unwrap().iter().filter(|event| event["kind"] == "artifact");
        text.extend(outputs.map(|event| event["parts"][0]["text"].as_str().unwrap()));
        (after, pages) = (page["through"].as_u64().unwrap(), pages + 1);
        if page["length"] == after {
            break;
        }
    }
    assert!(pages > 1 && text == counted(30_000), "{pages} pages, {} bytes", text.len());
    assert_eq!(all_pages(&operator, json!({"search": "998,999,1000,1001"})).await.len(), 1);
    let order = new_id();
    let pieces = format!("say {}; progress busy; say {}", &order[..20], &order[20..]);
    let split = client.send(message(pieces)).await;
    assert!(operator.task(split["id"].as_str().unwrap(), 0).await.unwrap().to_string().contains(&order));
    let escaped = json!({"message": with(message("@mirror"), "parts", json!([{"data": "CITY"}]))});
    let body = crate::doors::rpc("SendMessage", escaped).to_string().replace("CITY", "Z\\u00fcrich");
    Client::answer(client.post().body(body)).await.unwrap();
    for search in [&order, "zürich"] {
        assert_eq!(all_pages(&operator, json!({"search": search})).await.len(), 1, "{search}");
    }
    assert!(!operator.cancel(id).await.unwrap(), "only a store's server may write to its tasks");
}

#[tokio::test]
async fn a_damaged_task_is_listed_as_such_beside_the_rest() {
    let place = Place::sqlite();
    let (store, owner) = (&*open(&place).await, scope("", "ann"));
    commit(store, whole(store, &task(&owner, Micros::now()), "sound", TaskState::Completed)).await;
    // No log can begin with its end.
    commit(store, write(store, &task(&owner, Micros(1)), After::Nothing, TaskState::Completed, Micros(1))).await;
    let listed = all_pages(&Operator::open(&place.store).await.unwrap(), json!({})).await;
    assert_eq!(Vec::from_iter(listed.iter().map(|it| &it["state"])), ["completed", "unreadable"]);
}

#[test]
fn the_operators_port_is_loopback_only_and_its_token_is_not_short() {
    let place = Place::sqlite();
    for (line, fault) in [
        (r#"listen = "0.0.0.0:3012""#, "fondaco.toml:2: operator.listen: expected a loopback address"),
        (r#"token = "hunter2""#, "fondaco.toml:2: operator.token: expected at least 16"),
        (r#"token = "env:NO_SUCH_TOKEN""#, "fondaco.toml:2: operator.token: the variable NO_SUCH_TOKEN is not set"),
    ] {
        place.write("fondaco.toml", format!("[operator]\n{line}\n[agents.a.skills.b]\ncommand = [\"cat\"]"));
        let said = String::from_utf8(place.command("fondaco").arg("check").output().unwrap().stderr).unwrap();
        assert!(said.contains(fault), "{said}");
    }
}
