//! The read-only views as one page, which loads nothing and holds no id that opens anything.

use anyhow::{Result, ensure};
use base64::{Engine, engine::general_purpose::STANDARD};
use fondaco::protocol::{ErrorKind, Micros, Timestamp};
use fondaco_store::TaskId;
use serde_json::{Map, Value, json};

use super::{api::Console, assets};

const MOST_BYTES: usize = 16_000_000;
/// What is left of that for views, beside the page's own code.
const VIEW_BYTES: usize = MOST_BYTES - 500_000;
/// How many pages of tasks and of payments it has.
const PAGES: usize = 4;
const ID_LENGTH: usize = 36;

pub(super) async fn page(console: &Console) -> Result<String> {
    console.operator.read_all().await?;
    let about = json!({
        "exportedAt": Timestamp::from(Micros::now()), "notices": console.notices, "hasStore": console.has_store,
    });
    let mut views = Map::from_iter([("about".into(), about), ("mesh".into(), console.view("mesh", "").await?)]);
    for query in ["range=hour", "range=day", "range=week", "range=month"] {
        views.insert(format!("overview?{query}"), console.view("overview", query).await?);
    }
    let (tasks, mut ledger) = (pages(console, "tasks", "tasks").await?, pages(console, "ledger", "payments").await?);
    // An anonymous caller's order is opened by its id.
    let orders =
        ledger["payments"].as_array_mut().into_iter().flatten().filter(|it| it["task"] == "" && it["owner"] == "");
    orders.for_each(|order| order["id"] = "".into());
    let ids = Vec::from_iter(
        tasks["tasks"].as_array().into_iter().flatten().filter_map(|it| it["id"].as_str().map(String::from)),
    );
    views.extend([("tasks".into(), tasks), ("ledger".into(), ledger)]);

    let mut size: usize = views.values().map(|view| embedded(view).len()).sum();
    ensure!(size <= VIEW_BYTES, "the page would be larger than 16 MB; name fewer records");
    for id in ids {
        let task = match console.operator.task(&id, 0).await {
            Err(error) if error.kind == ErrorKind::TaskNotFound => continue,
            task => task?,
        };
        let (key, weight) = (format!("task?id={id}"), embedded(&task).len() + 32);
        if size + weight <= VIEW_BYTES {
            size += weight;
            views.insert(key, task);
        }
    }
    Ok(assets::document(&head(&embedded(&views.into()))))
}

/// The first pages of a view as one, whose `next` says only whether there is more.
async fn pages(console: &Console, view: &str, list: &str) -> Result<Value> {
    let mut all = console.view(view, "").await?;
    for _ in 1..PAGES {
        let Some(cursor) = all["next"].as_str() else { break };
        let mut page = console.view(view, &format!("cursor={cursor}")).await?;
        if let (Some(items), Some(more)) = (all[list].as_array_mut(), page[list].as_array_mut()) {
            items.append(more);
        }
        all["next"] = page["next"].take();
    }
    Ok(all)
}

/// JSON that cannot end its `<script>`.
fn embedded(view: &Value) -> String {
    without_ids(view).to_string().replace('<', "\\u003c")
}

fn without_ids(value: &Value) -> Value {
    match value {
        Value::String(text) => hash_ids(text).into(),
        Value::Array(items) => items.iter().map(without_ids).collect(),
        Value::Object(members) => members.iter().map(|(key, value)| (hash_ids(key), without_ids(value))).collect(),
        other => other.clone(),
    }
}

/// Callers and agents can quote ids of tasks and contexts, so all that looks like one becomes its hash, which for a task
/// is its execution id.
fn hash_ids(text: &str) -> String {
    let (mut kept, mut copied) = (String::with_capacity(text.len()), 0);
    for start in text.match_indices('-').filter_map(|(dash, _)| dash.checked_sub(8)) {
        if let Some(id) = text.get(start..start + ID_LENGTH).filter(|_| start >= copied).and_then(TaskId::parse) {
            kept.extend([&text[copied..start], &id.execution_id()]);
            copied = start + ID_LENGTH;
        }
    }
    kept + &text[copied..]
}

/// Modules come from `data:` URLs, where only an import map can say what their names mean.
fn head(views: &str) -> String {
    let nonce = format!("{:032x}", rand::random::<u128>());
    let imports = Map::from_iter(assets::MODULES.iter().map(|(name, code)| {
        let code = STANDARD.encode(code.replace(" from \"./", " from \"page/"));
        (format!("page/{name}"), format!("data:text/javascript;charset=utf-8;base64,{code}").into())
    }));
    let (styles, map) = (String::from_iter(assets::STYLES.iter().map(|file| file.1)), json!({"imports": imports}));
    let policy = format!("{}; script-src 'nonce-{nonce}'; style-src 'nonce-{nonce}'", assets::POLICY);
    format!(
        r#"<meta http-equiv="Content-Security-Policy" content="{policy}">
<style nonce="{nonce}">{styles}</style>
<script type="application/json" id="views">{views}</script>
<script type="importmap" nonce="{nonce}">{map}</script>
<script type="module" nonce="{nonce}">import "page/main.js";</script>
"#
    )
}
