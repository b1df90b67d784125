//! The PostgreSQL store: formats, leases and TLS.

use std::sync::Arc;

use fondaco::protocol::{Micros, TaskState};
use fondaco_store::{Access, After, Location, News, Outcome, Write};
use fondaco_tests::*;
use futures_util::future::join_all;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use serde_json::json;

use crate::{
    config::refusal_of,
    store::{commit, open, scope, task, write},
};

fn refusal_to_serve(place: &Place) -> String {
    refusal_of(place.command("fondaco").args([
        "serve",
        "--listen",
        "127.0.0.1:0",
        "--store",
        &place.store,
        "--",
        "cat",
    ]))
}

#[tokio::test(flavor = "multi_thread")]
async fn servers_that_start_together_migrate_once_and_only_one_purges() {
    let place = Place::postgres();
    let stores = join_all((0..8).map(|_| open(&place))).await;
    assert_eq!(
        Cluster::sql(&place.store, "SELECT version, (SELECT count(*) FROM fondaco.leases) FROM fondaco.format"),
        "1|8"
    );

    // Each has renewed by now, and so has seen the others.
    tokio::time::sleep(std::time::Duration::from_secs(2)).await;
    let mut purgers = Vec::new();
    for store in &stores {
        commit(
            &**store,
            write(&**store, &task(&scope("", ""), Micros(1)), After::Nothing, TaskState::Failed, Micros(1)),
        )
        .await;
        purgers.extend(store.purge(Micros(2), Micros(2), Micros(2)).await.unwrap().first().map(|_| store));
    }
    assert_eq!(purgers.len(), 1);
    purgers[0].close().await;
    let others: Vec<_> = stores.iter().filter(|store| !Arc::ptr_eq(store, purgers[0])).collect();
    commit(
        &**others[0],
        write(&**others[0], &task(&scope("", ""), Micros(1)), After::Nothing, TaskState::Failed, Micros(1)),
    )
    .await;
    let purge = async || join_all(others.iter().map(|store| store.purge(Micros(2), Micros(2), Micros(2)))).await;
    eventually("another to take over", async || purge().await.into_iter().flatten().flatten().next()).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_revoked_lease_can_write_nothing_and_a_repeated_write_is_known() {
    let place = Place::postgres();
    let (store, now) = (&*open(&place).await, Micros::now());
    let running = task(&scope("t", "o"), now);
    for after in [After::Nothing, After::Seq(1)] {
        let write = write(store, &running, after, TaskState::Working, now);
        assert_eq!([commit(store, write.clone()).await, commit(store, write).await], [Outcome::Applied; 2]);
    }
    let writes =
        [(&running, After::Seq(2)), (&running, After::AnyOpenState), (&task(&running.scope, now), After::Nothing)];
    let writes = writes.map(|(task, after)| write(store, task, after, TaskState::Canceled, now));
    Cluster::sql(&place.store, "DELETE FROM fondaco.leases");
    for write in writes.clone() {
        assert_eq!(commit(store, write).await, Outcome::Fenced);
    }
    assert_eq!(store.orphans(9).await.unwrap().iter().map(|record| record.seq).collect::<Vec<_>>(), [2]);
    eventually("a new lease", async || (store.lease() != writes[0].lease).then_some(())).await;
    assert_eq!(commit(store, Write { lease: store.lease(), ..writes[0].clone() }).await, Outcome::Applied);
}

#[tokio::test(flavor = "multi_thread")]
async fn one_server_hears_of_anothers_write() {
    let place = Place::postgres();
    let (writer, listener, now) = (&*open(&place).await, open(&place).await, Micros::now());
    let (task, mut seq) = (task(&scope("", ""), now), 0);
    commit(writer, write(writer, &task, After::Nothing, TaskState::Working, now)).await;
    eventually("a hint", async || {
        seq += 1;
        commit(writer, write(writer, &task, After::Seq(seq), TaskState::Working, now)).await;
        (listener.news().await == News::Changed(vec![task.id])).then_some(())
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_newer_or_foreign_database_is_refused_untouched() {
    let place = Place::postgres();
    assert!(
        refusal_of(place.command("fondaco").args(["store", "info", "--store", &place.store])).contains("no store here")
    );
    let running = place.spawn(&json!({}));
    running.client.send(message("say a")).await;
    Cluster::sql(&place.store, "UPDATE fondaco.format SET version = 99; DELETE FROM fondaco.leases");
    let last_change =
        || Cluster::sql(&place.store, "SELECT xmin FROM fondaco.format UNION ALL SELECT xmin FROM fondaco.tasks");
    let before = last_change();
    assert!(refusal_to_serve(&place).contains("has format 99"));
    eventually("the older server to give up", async || (running.client.health().await == 503).then_some(())).await;
    assert_eq!(running.client.try_send(message("say b")).await.unwrap_err().status, 503);
    assert_eq!((last_change(), Cluster::sql(&place.store, "TABLE fondaco.leases").as_str()), (before, ""));

    let place = Place::postgres();
    Cluster::sql(&place.store, "CREATE SCHEMA fondaco; CREATE TABLE fondaco.recipes (name text)");
    assert!(refusal_to_serve(&place).contains("not a Fondaco store"));
    let (server, name) = place.store.rsplit_once('/').unwrap();
    Cluster::sql(server, &format!("CREATE DATABASE {name}_latin ENCODING LATIN1 TEMPLATE template0"));
    assert!(refusal_to_serve(&Place::at(format!("{}_latin", place.store))).contains("must be UTF8"));
    assert!(!refusal_to_serve(&Place::at("host=db password=hunter2".into())).contains("hunter2"));
    let missing = Place::at(place.store.replace("postgres@", "postgres:hunter2@") + "_missing");
    let said = refusal_to_serve(&missing);
    assert!(said.contains("does not exist") && !said.contains("hunter2"), "{said}");
}

#[tokio::test(flavor = "multi_thread")]
async fn owning_the_schema_is_enough_and_commits_are_synced_even_where_the_database_would_not() {
    let place = Place::postgres();
    let name = place.store.rsplit('/').next().unwrap().to_owned();
    Cluster::sql(&place.store, &format!("CREATE ROLE {name} LOGIN; CREATE SCHEMA fondaco AUTHORIZATION {name}"));
    let owner = Place::at(place.store.replace("postgres@", &format!("{name}@")));
    open(&owner).await.close().await;
    let check = "ALTER TABLE fondaco.tasks ADD CHECK (current_setting('synchronous_commit') = 'on')";
    Cluster::sql(&place.store, &format!("ALTER DATABASE {name} SET synchronous_commit = off; {check}"));
    assert_eq!(text(&owner.serve(|server| server).await.1.send(message("say a")).await), "a");
}

#[tokio::test(flavor = "multi_thread")]
async fn each_sslmode_checks_what_it_says() {
    let named = |name: &str| {
        let mut params = CertificateParams::new([name.into()]).unwrap();
        params.distinguished_name.push(DnType::CommonName, name);
        params
    };
    let [authority, stranger] = ["authority", "stranger"].map(|name| {
        let mut params = named(name);
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap()
    });
    let [server, client] = ["localhost", "postgres"].map(|name| {
        let key = KeyPair::generate().unwrap();
        named(name).signed_by(&key, &authority).unwrap().pem() + &key.serialize_pem()
    });
    let settings = "ssl = on\nssl_cert_file = 'server.pem'\nssl_key_file = 'server.pem'\nssl_ca_file = 'ca.pem'\nhba_file = 'data/tls.conf'";
    let rules = "host postgres all all trust\nhostssl all all all cert\n";
    let files =
        [("postgresql.conf", settings), ("server.pem", &server), ("ca.pem", &authority.pem()), ("tls.conf", rules)];
    let cluster = Cluster::with_files(&files);
    let place = Place::at(cluster.new_database());
    for (name, pem) in [("ca", authority.pem()), ("stranger", stranger.pem()), ("client", client)] {
        place.write(name, pem);
    }
    let (ca, stranger, client) = (place.path("ca"), place.path("stranger"), place.path("client"));
    for (host, options, refusal) in [
        ("localhost", format!("sslrootcert={ca}"), None),
        ("127.0.0.1", format!("sslrootcert={ca}"), Some("not valid for name")),
        ("127.0.0.1", format!("sslmode=verify-ca&sslrootcert={ca}"), None),
        ("localhost", format!("sslmode=verify-ca&sslrootcert={stranger}"), Some("UnknownIssuer")),
        ("localhost", "sslmode=verify-full".into(), Some("sslrootcert=FILE")),
        ("127.0.0.1", "sslmode=require".into(), None),
        ("127.0.0.1", "sslmode=disable".into(), Some("no encryption")),
    ] {
        let url = format!("{}?{options}&sslcert={client}&sslkey={client}", place.store.replace("127.0.0.1", host));
        let opened =
            url.parse::<Location>().unwrap().open(Access::Server { lease: std::time::Duration::from_secs(9) }).await;
        match (opened.map(drop).map_err(|error| error.to_string()), refusal) {
            (Err(error), Some(cause)) => assert!(error.contains(cause), "{options}: {error}"),
            (opened, _) => assert!(opened.is_ok() && refusal.is_none(), "{options}: {opened:?}"),
        }
    }
}
