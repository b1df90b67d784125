//! The console's page, which is part of the binary.

use axum::{
    extract::Path,
    http::{StatusCode, header::CONTENT_TYPE},
    response::{Html, IntoResponse, Response},
};

macro_rules! files {
    ($($name:literal),* $(,)?) => { &[$(($name, include_str!(concat!("../../page/", $name)))),*] };
}

pub(super) const STYLES: &[(&str, &str)] = files!["base.css", "parts.css", "views.css"];
pub(super) const MODULES: &[(&str, &str)] = files![
    "api.js",
    "charts.js",
    "command.js",
    "conversation.js",
    "dom.js",
    "form.js",
    "format.js",
    "graph.js",
    "layout.js",
    "ledger.js",
    "main.js",
    "mesh.js",
    "overview.js",
    "parts.js",
    "task.js",
    "tasks.js",
    "timeline.js",
    "trees.js",
    "try.js",
];

/// The page, with this at the end of its head.
pub(super) fn document(head: &str) -> String {
    include_str!("../../page/index.html").replacen("</head>", &format!("{head}</head>"), 1)
}

pub(super) async fn index() -> Html<String> {
    let styles =
        String::from_iter(STYLES.iter().map(|(name, _)| format!(r#"<link rel="stylesheet" href="page/{name}">"#)));
    Html(document(&format!(r#"{styles}<script type="module" src="page/main.js"></script>"#)))
}

pub(super) async fn file(Path(name): Path<String>) -> Response {
    let kinds = [(STYLES, "text/css; charset=utf-8"), (MODULES, "text/javascript; charset=utf-8")];
    let found = kinds.into_iter().find_map(|(files, kind)| Some((kind, files.iter().find(|file| file.0 == name)?.1)));
    found.map_or(StatusCode::NOT_FOUND.into_response(), |(kind, text)| ([(CONTENT_TYPE, kind)], text).into_response())
}
