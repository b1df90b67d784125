//! Sound inputs that use all of their fields.

use fondaco::{
    Identity,
    identity::Algorithm,
    pay::{Rail, Signer, Terms, evm::Key},
};
use fondaco_tests::*;
use serde_json::{Value, json};

pub(super) fn message_of_all_parts() -> Value {
    let file = json!({"raw": "aGk=", "filename": "a.txt", "mediaType": "text/plain; charset=utf-8"});
    json!({
        "messageId": new_id(), "role": "ROLE_USER", "contextId": new_id(), "extensions": ["urn:x"], "referenceTaskIds": [new_id()],
        "parts": [{"text": "hi", "metadata": {"a": 1}}, {"data": {"n": [1.5, null]}}, file, {"url": "https://a.example/b"}],
        "metadata": {"skill": "mirror"},
    })
}

fn older_message() -> Value {
    let parts = json!([{"kind": "text", "text": "hi"}, {"kind": "data", "data": {"n": 1}}, {"kind": "file", "file": {"bytes": "aGk=", "name": "a"}}]);
    json!({"kind": "message", "messageId": new_id(), "role": "user", "parts": parts, "metadata": {"skill": "mirror"}})
}

/// Methods and their parameters.
pub(super) fn calls(task: &Value) -> Vec<(&'static str, Value)> {
    let webhook = json!({"taskId": task, "id": "w", "url": "https://a.example", "token": "t", "authentication": {"scheme": "Bearer", "credentials": "c"}});
    let configuration = json!({"acceptedOutputModes": ["text/plain"], "historyLength": 2, "returnImmediately": false});
    let list = json!({"pageSize": 2, "pageToken": "", "status": "TASK_STATE_COMPLETED", "statusTimestampAfter": "2020-01-01T00:00:00.5+01:00", "includeArtifacts": true});
    vec![
        (
            "SendMessage",
            json!({"message": message_of_all_parts(), "configuration": configuration, "metadata": {"a": 1}}),
        ),
        ("SendStreamingMessage", json!({"message": message_of_all_parts()})),
        ("message/send", json!({"message": older_message(), "configuration": {"blocking": true, "historyLength": 1}})),
        ("GetTask", json!({"id": task, "historyLength": 1})),
        ("ListTasks", list),
        ("CancelTask", json!({"id": task})),
        ("CreateTaskPushNotificationConfig", webhook.clone()),
        ("tasks/pushNotificationConfig/set", json!({"taskId": task, "pushNotificationConfig": webhook})),
        (
            "payments/create",
            json!({"amount": "5", "recipient": "a", "currency": "USDC", "network": "base", "memo": "m"}),
        ),
        ("payments/authorize", json!({"paymentId": "0".repeat(32), "spendingLimit": 5, "expiry": 1})),
        ("tenzro_signedAgentCardCanonicalHash", json!({"name": "a", "skills": []})),
    ]
}

pub(super) fn answers() -> Vec<Value> {
    let artifact = json!({"artifactId": "a", "name": "n", "parts": message_of_all_parts()["parts"]});
    let status = json!({"state": "TASK_STATE_COMPLETED", "timestamp": "2027-01-01T00:00:00Z", "message": message_of_all_parts()});
    let task = json!({"id": "t", "contextId": "c", "status": status, "artifacts": [artifact], "history": [message_of_all_parts()]});
    vec![
        json!({"task": task}),
        json!({"tasks": [task], "nextPageToken": "x", "pageSize": 1, "totalSize": 1}),
        json!({"statusUpdate": {"taskId": "t", "contextId": "c", "status": status}}),
        json!({"artifactUpdate": {"taskId": "t", "artifact": artifact, "append": true, "lastChunk": true}}),
        json!({"kind": "task", "id": "t", "status": {"state": "completed", "message": older_message()}, "history": [older_message()]}),
        json!({"kind": "artifact-update", "taskId": "t", "artifact": {"artifactId": "a", "parts": older_message()["parts"]}}),
        task,
    ]
}

pub(super) async fn payments() -> Vec<Value> {
    let (key, mut payments) = (Key::generate(), Vec::new());
    let rail = Rail::new("base".parse().unwrap(), key.address().to_string())
        .relayed("http://127.0.0.1:1".parse().unwrap(), key.clone());
    for scheme in ["exact", "upto"] {
        let terms: Terms = rail.terms(scheme, &rail.assets[0], 50_000, std::time::Duration::from_mins(5));
        let payload = key.sign(&terms, &key.draft(&terms).1).await.unwrap();
        let extensions = json!({"payment-identifier": {"info": {"id": "0123456789abcdef"}}});
        payments.push(json!({"x402Version": 2, "accepted": terms, "payload": payload, "extensions": extensions}));
    }
    payments.push(json!({"x402Version": 1, "scheme": "exact", "network": "base", "payload": payments[0]["payload"]}));
    payments
}

pub(super) fn constraints() -> Value {
    json!([
        {"type": "payment.budget", "currency": "USD", "max": 20.5},
        {"type": "payment.amount_range", "currency": "USD", "min": 1, "max": 500},
        {"type": "payment.agent_recurrence", "frequency": "MONTHLY", "max_occurrences": 3},
        {"type": "payment.allowed_payees", "allowed": [{"id": "shop", "name": "Shop"}]},
        {"type": "payment.execution_date", "not_before": "2020-01-01", "not_after": "2999-01-01T00:00:00Z"},
    ])
}

pub(super) fn schema() -> Value {
    let node = json!({"type": "object", "properties": {"next": {"$ref": "#/$defs/node"}, "n": {"type": "integer", "minimum": 0, "multipleOf": 2}}});
    let properties = json!({
        "tree": {"$ref": "#/$defs/node"}, "kind": {"enum": ["a", 1, null]}, "either": {"anyOf": [{"const": 1}, {"type": ["string", "null"], "maxLength": 3}]},
        "list": {"type": "array", "prefixItems": [true], "items": {"type": "number", "exclusiveMaximum": 1.5}, "minItems": 1},
    });
    json!({"type": "object", "properties": properties, "required": ["tree"], "additionalProperties": false, "$defs": {"node": node}})
}

pub(super) fn identity() -> Identity {
    Identity::generate(Algorithm::Ed25519)
}
