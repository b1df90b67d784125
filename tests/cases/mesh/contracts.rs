//! Exports, `fondaco describe` and `fondaco check --federation`.

use serde_json::json;

use super::*;

fn fondaco(place: &Place, arguments: &[&str]) -> (i32, String) {
    let (code, output, notes) = crate::calling::run(place, arguments, b"");
    (code, String::from_utf8(output).unwrap() + &notes)
}

fn lines_of(amount: Value) -> String {
    let line = json!({"type": "object", "properties": {"amount": amount}, "required": ["amount"]});
    json!({"type": "object", "properties": {"lines": {"type": "array", "items": line}}, "required": ["lines"]})
        .to_string()
}

const BILLING: &str = "listen = '127.0.0.1:0'
[agents.billing.skills]
total = { command = ['cat'], input_schema = 'order.json' }
internal = { command = ['cat'] }
[agents.billing.exports.public]
version = '2'
skills = ['total']";

const SHOP: &str = "[agents.shop.skills]
buy = { command = ['cat'] }
browse = { command = ['cat'] }
[agents.shop.remotes.bill]
url = 'env:UNSET_URL'
application = 'billing'
skill = 'total'
input_schema = 'order.json'
price = '$0.02'
used_by = ['buy']
headers = { Authorization = 'env:UNSET_KEY' }";

#[tokio::test]
async fn a_change_that_breaks_a_consumer_is_named_with_its_field() {
    let (billing, shop) = (Place::sqlite(), Place::sqlite());
    for (place, file) in [(&billing, BILLING), (&shop, SHOP)] {
        place.write("fondaco.toml", file);
        place.write("order.json", lines_of(json!({"type": "number"})));
    }
    let snapshot = fondaco(&billing, &["describe", "--json"]).1;
    let contracts = snapshot.parse::<Value>().unwrap()["result"]["application"]["contracts"].take();
    let export = &contracts["exports"][0];
    assert_eq!([&export["expose"], &export["version"], &export["start"]], ["public", "2", "total"]);
    assert_eq!(export["input"]["schemaHash"].as_str().unwrap().len(), 64);
    assert!(!snapshot.contains("internal"));
    billing.write("all snapshots/billing.JSON", format!("\u{feff}{}", snapshot.replace('\n', "\r\n")));
    billing.write("all snapshots/shop.json", fondaco(&shop, &["describe", "--json"]).1);
    let check = ["check", "--federation", "all snapshots"];
    assert_eq!(fondaco(&billing, &check), (0, "Applications: 2. Contracts: 1. Problems: 0.\n".into()));

    billing.write("order.json", lines_of(json!({"type": "integer"})));
    let (code, report) = fondaco(&billing, &check);
    for words in
        ["lines[].amount", "federation.incompatible-schema", "affects shop/buy\n", "federation.version-not-bumped"]
    {
        assert!(code == 3 && report.contains(words), "{report}");
    }

    billing.write("released/billing.json", &snapshot);
    let (_, report) = fondaco(&billing, &[&check[..], &["--previous", "released"]].concat());
    assert!(report.matches("version-not-bumped").count() == 1 && !report.contains("duplicate"), "{report}");

    // The same, against the server that is running.
    let server = Process::serve(billing.command("fondaco").arg("serve"));
    assert!(server.client.try_send(message("@internal a")).await.unwrap_err().message.contains("no such skill"));
    let (code, report) = fondaco(&shop, &["check", "--json", "--federation", &server.client.url]);
    assert_eq!((code, &report.parse::<Value>().unwrap()["problems"][0]["path"]), (3, &json!("lines[].amount")));

    let older = billing.path("released");
    assert!(
        fondaco(&shop, &["check", "--federation", &server.client.url, "--previous", &older]).1.contains("not-bumped")
    );

    for url in [closed_url().replace("//", "//me:hunter2@"), server.client.url.clone() + "/agents/none?key=hunter2"] {
        let (code, report) = fondaco(&shop, &["check", "--federation", &url]);
        assert!(code == 3 && !report.contains("hunter2"), "{report}");
    }
    shop.write("broken.json", &snapshot[..40]);
    let (code, report) = fondaco(&shop, &["check", "--federation", "broken.json", "missing.json"]);
    let counts = ["snapshot-schema", "missing-snapshot"].map(|code| report.matches(code).count());
    assert_eq!((code, counts), (3, [2, 1]), "{report}");
    assert!(fondaco(&shop, &["check"]).1.contains("fondaco.toml:5: agents.shop.remotes.bill.url"));
}
