//! The JSON form and the fold.

use std::borrow::Cow;

use fondaco_protocol::*;
use proptest::{
    collection::{btree_map, vec},
    option,
    prelude::*,
    sample::select,
    test_runner::RngSeed,
};
use serde_json::{Value, json};

fn any_json() -> impl Strategy<Value = Json> {
    let leaf = prop_oneof![
        Just(Value::Null),
        any::<bool>().prop_map(Value::from),
        any::<i64>().prop_map(Value::from),
        any::<f64>().prop_map(Value::from),
        "(?s).{0,6}".prop_map(Value::from),
    ];
    leaf.prop_recursive(2, 6, 3, |inner| {
        prop_oneof![
            vec(inner.clone(), 0..3).prop_map(Value::from),
            btree_map(".{0,3}", inner, 0..3).prop_map(|map| json!(map))
        ]
    })
    .prop_map(Json::from)
}

fn any_part() -> BoxedStrategy<Part> {
    let content = prop_oneof![
        "(?s).{0,8}".prop_map(Content::Text),
        vec(any::<u8>(), 0..8).prop_map(|bytes| Content::Raw(bytes.into())),
        ".{0,8}".prop_map(Content::Url),
        any_json().prop_map(Content::Data),
    ];
    (content, option::of(".{1,4}"), option::of(".{1,4}"), btree_map(".{0,3}", any_json(), 0..2))
        .prop_map(|(content, filename, media_type, metadata)| {
            let mut part = Part::from(content);
            (part.filename, part.media_type, part.metadata) = (filename, media_type, metadata);
            part
        })
        .boxed()
}

fn any_message() -> BoxedStrategy<Message> {
    (".{1,4}", vec(any_part(), 1..3), btree_map(".{0,3}", any_json(), 0..2), vec(".{1,3}", 0..2))
        .prop_map(|(id, parts, metadata, names)| {
            let mut message = Message::user(id, parts);
            (message.metadata, message.extensions, message.reference_task_ids) = (metadata, names.clone(), names);
            message
        })
        .boxed()
}

fn received(message: Message) -> Event {
    let (metadata, accepted_output_modes, extensions) = Default::default();
    Event::Received(Box::new(TurnRequest {
        at: Micros(1),
        message,
        metadata,
        accepted_output_modes,
        extensions,
        ..TurnRequest::default()
    }))
}

fn output(id: &str, part: impl Into<Part>, append: bool, last: bool) -> Event {
    Event::Output { artifact: Artifact::new(id, vec![part.into()]), append, last }
}

fn any_event() -> BoxedStrategy<Event> {
    let at = || (0..4_000_000_000_000_000_i64).prop_map(Micros);
    let state = prop_oneof![
        3 => Just(TaskState::Working),
        1 => Just(TaskState::InputRequired),
        1 => select(TaskState::ALL.to_vec())
    ];
    let saved = option::of(any_json());
    prop_oneof![
        6 => any_message().prop_map(received),
        10 => (at(), state, option::of(any_message()), saved)
            .prop_map(|(at, state, message, saved)| Event::Status { at, state, message: message.map(Box::new), saved }),
        12 => ("[abc]", any_part(), any::<bool>(), prop::bool::weighted(0.2))
            .prop_map(|(id, part, append, last)| output(&id, part, append, last)),
        1 => (at(), any_message()).prop_map(|(at, message)| Event::Replied { at, message: Box::new(message) }),
        2 => at().prop_map(|at| Event::Restarted { at }),
    ]
    .boxed()
}

fn working() -> Fold {
    let mut fold = Fold::new("task".into(), "context".into());
    fold.apply(received(Message::user("m", vec!["hello".into()]))).unwrap();
    fold.apply(Event::status(TaskState::Working, None)).unwrap();
    fold
}

macro_rules! assert_round_trip {
    ($value:expr, $type:ty) => {
        let text = serde_json::to_string(&$value).unwrap();
        prop_assert!(!text.contains(['\n', '\r']));
        prop_assert_eq!(&serde_json::from_str::<$type>(&text).unwrap(), &$value);
    };
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 128,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn updates_and_tasks_survive_json(events in vec(any_event(), 0..16)) {
        let mut fold = working();
        for event in events {
            if let Some(update) = event.to_update("task", "context") {
                assert_round_trip!(update, StreamResponse);
            }
            let _ = fold.apply(event);
        }
        assert_round_trip!(StreamResponse::Task(Cow::Borrowed(fold.task())), StreamResponse);
    }

    #[test]
    fn requests_survive_json(message in any_message(), length in option::of(any::<i32>()), now in any::<bool>()) {
        let mut request = SendMessageRequest::from(message);
        request.configuration.history_length = length;
        request.configuration.return_immediately = now;
        assert_round_trip!(request, SendMessageRequest);
    }

    #[test]
    fn no_event_changes_a_final_task(
        before in vec(any_event(), 0..8),
        end in select(TaskState::ALL.into_iter().filter(|state| state.is_final()).collect::<Vec<_>>()),
        after in vec(any_event(), 1..8),
    ) {
        let mut fold = working();
        for event in before.into_iter().chain([end, TaskState::Canceled].map(|state| Event::status(state, None))) {
            let _ = fold.apply(event);
        }
        let ended = fold.task().clone();
        prop_assert!(ended.status.state.is_final());
        for event in after {
            prop_assert_eq!(fold.apply(event), Err(IllegalEvent::State(ended.status.state)));
            prop_assert_eq!(fold.task(), &ended);
        }
    }

    #[test]
    fn a_refused_event_changes_nothing_and_a_restart_takes_back_its_turn(events in vec(any_event(), 0..40)) {
        let mut fold = working();
        let mut at_turn_start = Vec::new();
        for event in events {
            let before = fold.task().clone();
            match (fold.apply(event.clone()), event) {
                (Err(_), _) => prop_assert_eq!(fold.task(), &before),
                (Ok(()), Event::Received(_)) => at_turn_start = before.artifacts,
                (Ok(()), Event::Restarted { .. }) => prop_assert_eq!(&fold.task().artifacts, &at_turn_start),
                _ => {}
            }
        }
    }
}

#[test]
fn append_extends_or_creates_and_the_last_chunk_closes() {
    let mut fold = working();
    for event in [
        output("a", "1", true, false),
        output("b", "x", false, false),
        output("a", "2", true, false),
        output("b", "y", false, false),
        output("a", "3", true, true),
    ] {
        fold.apply(event).unwrap();
    }
    for append in [true, false] {
        assert_eq!(fold.apply(output("a", "4", append, false)), Err(IllegalEvent::ArtifactClosed("a".into())));
    }
    assert_eq!(fold.task().artifacts.iter().map(Artifact::text).collect::<Vec<_>>(), ["123", "y"]);
}

#[test]
fn a_restart_reopens_what_its_turn_closed() {
    let mut fold = working();
    fold.apply(output("a", "first", false, true)).unwrap();
    fold.apply(Event::Restarted { at: Micros(2) }).unwrap();
    fold.apply(Event::status(TaskState::Working, None)).unwrap();
    fold.apply(output("a", "second", false, true)).unwrap();
    assert_eq!((fold.task().text().as_str(), fold.lifecycle().restarts()), ("second", 1));
}

#[test]
fn every_protojson_spelling_is_read() {
    let plain = r#"{"message":{"messageId":"m","role":"ROLE_USER","parts":[{"raw":"+/8=","mediaType":"a/b"}]},
        "configuration":{"historyLength":3}}"#;
    let other = r#"{"message":{"message_id":"m","role":1,"taskId":"","contextId":null,"metadata":null,"new":1,
        "parts":[{"raw":"-_8","text":null,"data":null,"media_type":"a/b"}]},
        "configuration":{"history_length":"3","returnImmediately":null}}"#;
    let read = |text| serde_json::from_str::<SendMessageRequest>(text).unwrap();
    assert_eq!(read(other), read(plain));
    assert_eq!(read(plain).message.parts[0].content.as_bytes(), [0xfb, 0xff]);
}

#[test]
fn data_keeps_every_digit_and_loses_its_line_breaks() {
    let part: Part =
        serde_json::from_str("{\"data\":[1,\r\n  1.10,\n115792089237316195423570985008687907853]}").unwrap();
    assert_eq!(serde_json::to_string(&part).unwrap(), r#"{"data":[1,1.10,115792089237316195423570985008687907853]}"#);
}

#[test]
fn times_are_shown_in_milliseconds_and_filters_round_up() {
    assert_eq!(Timestamp::from(Micros(1_000_999)).to_string(), "1970-01-01T00:00:01.000Z");
    let read = |text| serde_json::from_value::<Timestamp>(json!(text)).unwrap().earliest_moment();
    assert_eq!(read("1970-01-01T01:00:01.002+01:00"), Micros(1_002_000));
    assert_eq!(read("1970-01-01T00:00:01.002000001Z"), Micros(1_003_000));
}

#[test]
fn brackets_in_strings_are_not_depth() {
    assert!(!nests_deeper_than(br#"[["[[\"[[", "\\"], [], {}]"#, 2));
    assert!(nests_deeper_than(br#"[["\\", [1]]]"#, 2));
}
