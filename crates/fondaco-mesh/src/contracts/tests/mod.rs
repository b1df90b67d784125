mod cards;
mod federation;
mod generate;
mod recursion;
mod rules;
mod snapshots;
mod soundness;

use serde_json::Value;

use super::{Application, Exported, Imported, compare::Comparer};

/// The path of each flaw, with `?` before an unjudged one.
fn flaws(sender: &Value, receiver: &Value) -> Vec<String> {
    let mut comparer = Comparer::default();
    let flaws = comparer.flaws(sender, receiver).iter();
    flaws.map(|it| format!("{}{}", if it.is_unjudged { "?" } else { "" }, it.path())).collect()
}

/// `billing`, which serves `invoice`.
fn producer(input: Option<&Value>, output: Option<&Value>) -> Application {
    let mut application = Application { file: "billing.json".into(), ..Application::new("billing", "1.0.0") };
    let exported = Exported { expose: "public", version: "1", skill: "invoice", input, output, ..Exported::default() };
    application.add_export(exported);
    application
}

/// An application whose skill `checkout` calls the [`producer`].
fn consumer(name: &str, input: Option<&Value>, output: Option<&Value>) -> Application {
    let mut application = Application { file: format!("{name}.json"), ..Application::new(name, "2.0.0") };
    application.add_import(Imported {
        client: "bills",
        application: "billing",
        skill: "invoice",
        used_by: vec!["checkout".into()],
        input,
        output,
        price: Some(0.25),
        ..Imported::default()
    });
    application
}
