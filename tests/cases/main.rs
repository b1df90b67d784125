//! Fondaco, tested from outside.

/// Makes a test of each function for each store.
macro_rules! on_each_store {
    ($($case:ident),* $(,)?) => {
        mod sqlite {$(
            #[tokio::test(flavor = "multi_thread", worker_threads = 2)]
            async fn $case() {
                super::$case(fondaco_tests::Place::sqlite()).await;
            }
        )*}
    };
}

mod bad_input;
mod card;
mod command;
mod config;
mod crashes;
mod duplicates;
mod endurance;
mod examples;
mod listing;
mod sqlite_file;
mod store;
mod streams;
mod turns;
mod typed;
