//! Files as people save them.

use fondaco::{Agent, Skill, testing::TestServer};
use fondaco_tests::*;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use serde_json::json;

use crate::config::refusal_of;

const CAT: &str = "listen = '127.0.0.1:0'\nagents.a.skills.s.command = ['cat']\n";

fn output_of(command: &mut std::process::Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

#[tokio::test]
async fn no_certificate_is_lost_to_a_byte_order_mark_or_a_missing_line_break() {
    let authority = |name: &str| {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.distinguished_name.push(DnType::CommonName, name);
        (params, KeyPair::generate().unwrap())
    };
    let ((root, root_key), (middle, middle_key)) = (authority("root"), authority("middle"));
    let root = CertifiedIssuer::self_signed(root, root_key).unwrap();
    let middle = CertifiedIssuer::signed_by(middle, middle_key, &root).unwrap();
    let key = KeyPair::generate().unwrap();
    let leaf = CertificateParams::new(["127.0.0.1".into()]).unwrap().signed_by(&key, &middle).unwrap();

    let place = Place::sqlite();
    place.write("chain.pem", format!("\u{feff}{}{}", leaf.pem().trim_end(), middle.pem()));
    place.write("key.pem", format!("\u{feff}{}", key.serialize_pem()));
    place.write("root.pem", format!("\u{feff}{}", root.pem()));
    place.write("fondaco.toml", format!("tls = {{ certificate = 'chain.pem', key = 'key.pem' }}\n{CAT}"));
    let server = Process::serve(place.command("fondaco").arg("serve"));
    let said = output_of(place.command("fondaco").args(["call", &server.client.url, "hi", "--ca", "root.pem"]));
    assert_eq!(said.trim_end(), "hi");

    place.write("key.pem", key.serialize_der());
    assert!(refusal_of(place.command("fondaco").arg("check")).contains("key.pem: expected a private key"));
}

#[tokio::test]
async fn a_path_may_start_at_home_and_its_folder_must_exist() {
    let (place, home) = (Place::sqlite(), Place::sqlite());
    home.write("où ça", " ~/mes tâches.db \r\n");
    place.write("fondaco.toml", format!("store = 'file:~/où ça'\n{CAT}"));
    let server = Process::serve(place.command("fondaco").arg("serve").env("HOME", home.path("")));
    assert_eq!(text(&server.client.send(message("hi")).await), "hi");
    assert!(std::fs::exists(home.path("mes tâches.db")).unwrap());

    for line in ["store = 'no/such.db'", "keys = 'no/such.keys'"] {
        place.write("fondaco.toml", format!("{line}\n{CAT}"));
        assert!(refusal_of(place.command("fondaco").arg("check")).contains("its folder does not exist"));
    }
    place.write("fondaco.toml", format!("store = 'Memory'\n{CAT}"));
    let _server = Process::serve(place.command("fondaco").arg("serve"));
    assert!(!std::fs::exists(place.path("Memory")).unwrap());
}

#[tokio::test]
async fn a_text_file_loses_its_byte_order_mark_and_another_encoding_is_named() {
    let server = TestServer::start(Agent::new("a").skill(Skill::new("echo", async |text: String| text))).await;
    let client = Client::new(server.url());
    let file = |raw: &str| with(message(""), "parts", json!([{"raw": raw, "mediaType": "text/plain"}]));
    assert_eq!(text(&client.send(file("77u/aGk=")).await), "hi");
    let refusal = client.try_send(file("Y2Fm6Q==")).await.unwrap_err();
    assert!(format!("{refusal:?}").contains("is not UTF-8"), "{refusal:?}");
}

#[test]
fn a_folder_of_snapshots_may_have_hidden_files_and_json_lines() {
    let (place, project) = (Place::sqlite(), Place::sqlite());
    project.write("fondaco.toml", CAT);
    let snapshot = output_of(project.command("fondaco").args(["describe", "--json"]));
    place.write("all.JSONL", format!("\u{feff}{snapshot}"));
    place.write("._all.json", b"\0\x05\x16\x07");
    let check = || place.command("fondaco").args(["check", "--federation", "."]).output().unwrap().stdout;
    assert_eq!(check(), b"Applications: 1. Contracts: 0. Problems: 0.\n");
    place.write("latin.json", b"{\"caf\xe9\": 1}");
    assert!(String::from_utf8(check()).unwrap().contains("save it as UTF-8"));
}
