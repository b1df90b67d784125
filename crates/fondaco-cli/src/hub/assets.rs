//! The console's page, which is part of the binary.

use axum::{
    extract::Path,
    http::{
        StatusCode,
        header::{CONTENT_SECURITY_POLICY, CONTENT_TYPE},
    },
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

/// The content security policy that the live and the exported page share.
pub(super) const POLICY: &str =
    "default-src 'none'; img-src data:; base-uri 'none'; form-action 'none'; require-trusted-types-for 'script'";

/// The page, with this at the end of its head.
pub(super) fn document(head: &str) -> String {
    include_str!("../../page/index.html").replacen("</head>", &format!("{head}</head>"), 1)
}

pub(super) async fn index() -> impl IntoResponse {
    let styles =
        String::from_iter(STYLES.iter().map(|(name, _)| format!(r#"<link rel="stylesheet" href="page/{name}">"#)));
    let page = document(&format!(r#"{styles}<script type="module" src="page/main.js"></script>"#));
    let policy = format!("{POLICY}; script-src 'self'; style-src 'self'; connect-src 'self'; frame-ancestors 'none'");
    ([(CONTENT_SECURITY_POLICY, policy)], Html(page))
}

pub(super) async fn file(Path(name): Path<String>) -> Response {
    let kinds = [(STYLES, "text/css; charset=utf-8"), (MODULES, "text/javascript; charset=utf-8")];
    let found = kinds.into_iter().find_map(|(files, kind)| Some((kind, files.iter().find(|file| file.0 == name)?.1)));
    found.map_or(StatusCode::NOT_FOUND.into_response(), |(kind, text)| ([(CONTENT_TYPE, kind)], text).into_response())
}
