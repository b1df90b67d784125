//! Fondaco, tested from outside.

/// Makes a test of each function for each store.
macro_rules! on_each_store {
    ($($case:ident),* $(,)?) => {
        on_each_store!(sqlite: $($case),*);
        on_each_store!(postgres: $($case),*);
    };
    ($store:ident: $($case:ident),*) => {
        mod $store {$(
            #[tokio::test(flavor = "multi_thread", worker_threads = 2)]
            async fn $case() {
                super::$case(fondaco_tests::Place::$store()).await;
            }
        )*}
    };
}

mod bad_input;
mod bindings;
mod callers;
mod calling;
mod card;
mod chaos;
mod client;
mod command;
mod config;
mod copying;
mod crashes;
mod doors;
mod duplicates;
mod endpoints;
mod endurance;
mod examples;
mod fronting;
mod fuzz;
mod guides;
mod identities;
mod isolation;
mod listing;
mod mesh;
mod operator;
mod outages;
mod outbound;
mod payments;
mod postgres_database;
mod quotas;
mod released;
mod reloading;
mod replicas;
mod saved_files;
mod signed_requests;
mod sqlite_file;
mod store;
mod strangers;
mod streams;
mod tokens;
mod turns;
mod typed;
mod upstreams;
mod watching;
mod webhooks;
mod witnesses;
mod workers;
