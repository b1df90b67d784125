//! Lists, and how much history comes back.

use fondaco::Callers;
use fondaco_tests::*;
use serde_json::{Value, json};

on_each_store!(history_length_means_the_same_everywhere, every_filter_and_page_works, strangers_list_only_by_context);

fn ids(page: &Value) -> Vec<Value> {
    page["tasks"].as_array().unwrap().iter().map(|task| task["id"].clone()).collect()
}

async fn history_length_means_the_same_everywhere(place: Place) {
    let (_server, client) = place.serve(|server| server).await;
    let texts = |task: &Value| {
        let history = task.get("history")?.as_array().unwrap();
        Some(history.iter().map(|message| message["parts"][0]["text"].as_str().unwrap()).collect::<Vec<_>>().join("|"))
    };
    for (length, expected) in [(0, None), (2, Some("q|say a")), (9, Some("ask q|q|say a"))] {
        let expected = expected.map(String::from);
        let answer = async || {
            let task = client.send(message("ask q")).await;
            json!({"message": reply_to(&task, "say a"), "configuration": {"historyLength": length}})
        };
        let task = client.call("SendMessage", answer().await).await.unwrap()["task"].take();
        let mut stream = Stream::open(client.request("SendStreamingMessage", answer().await)).await.unwrap();
        let got = client.call("GetTask", json!({"id": task["id"], "historyLength": length})).await.unwrap();
        let list =
            client.call("ListTasks", json!({"contextId": task["contextId"], "historyLength": length})).await.unwrap();
        for shown in [&task, &stream.next().await.1["task"], &got, &list["tasks"][0]] {
            assert_eq!(texts(shown), expected);
        }
        assert_eq!(texts(&client.get(&task).await).unwrap(), "ask q|q|say a");
    }
}

async fn every_filter_and_page_works(place: Place) {
    let (_server, client) = place.serve(|server| server.callers(Callers::Trusted)).await;
    let list = async |params: Value| client.call("ListTasks", params).await;
    assert_eq!(
        list(json!({})).await.unwrap(),
        json!({"tasks": [], "nextPageToken": "", "pageSize": 50, "totalSize": 0})
    );

    let mut tasks = Vec::new();
    for number in 0..9 {
        let script = ["sleep 2; flood 2 9000", "sleep 2; say b; ask More?", "sleep 2; reject No"][number % 3];
        tasks.insert(0, client.send(with(message(script), "contextId", format!("conv-{}", number % 2))).await);
    }
    // An answer moves its task to the front.
    let answered = tasks.remove(7);
    tasks.insert(0, client.send(reply_to(&answered, "sleep 2")).await);
    assert_eq!(list(json!({"includeArtifacts": true})).await.unwrap()["tasks"], json!(tasks));
    tasks.iter_mut().for_each(|task| drop(task.as_object_mut().unwrap().remove("artifacts")));
    assert_eq!(list(json!({})).await.unwrap()["tasks"], json!(tasks));

    for (filter, positions) in [
        (json!({}), &[0, 1, 2, 3, 4, 5, 6, 7, 8][..]),
        (json!({"contextId": "conv-1"}), &[0, 2, 4, 6]),
        (json!({"status": "TASK_STATE_INPUT_REQUIRED"}), &[2, 5]),
        (json!({"statusTimestampAfter": tasks[3]["status"]["timestamp"]}), &[0, 1, 2, 3]),
        (json!({"contextId": "conv-0", "status": "TASK_STATE_COMPLETED"}), &[3, 8]),
        (json!({"contextId": "conv-2"}), &[]),
    ] {
        let (mut params, mut listed) = (with(filter.clone(), "pageSize", 2), Vec::new());
        loop {
            let page = list(params.clone()).await.unwrap();
            assert_eq!((&page["totalSize"], &page["pageSize"]), (&json!(positions.len()), &json!(2)), "{filter}");
            listed.extend(ids(&page));
            if page["nextPageToken"] == "" {
                break;
            }
            params["pageToken"] = page["nextPageToken"].clone();
        }
        assert_eq!(listed, positions.iter().map(|at| tasks[*at]["id"].clone()).collect::<Vec<_>>(), "{filter}");
    }

    let token = list(json!({"pageSize": 1})).await.unwrap()["nextPageToken"].as_str().unwrap().to_owned();
    for (token, context) in [("nonsense", ""), (&token[..token.len() - 4], ""), (&token, "conv-1")] {
        let refusal = list(json!({"pageToken": token, "contextId": context})).await.unwrap_err();
        assert!(refusal.code == -32602 && refusal.message.starts_with("pageToken"));
    }
}

async fn strangers_list_only_by_context(place: Place) {
    let (_server, client) = place.serve(|server| server).await;
    let task = client.send(message("say mine")).await;
    client.send(message("say theirs")).await;
    assert_eq!(
        ids(&client.call("ListTasks", json!({"contextId": task["contextId"]})).await.unwrap()),
        [task["id"].clone()]
    );
    assert!(client.call("ListTasks", json!({})).await.unwrap_err().message.contains("lists by context"));

    for guessable in ["conv-123", "00000000-0000-0000-0000-000000000000", "6ba7b810-9dad-11d1-80b4-00c04fd430c8"] {
        let refusal = client.try_send(with(message("say x"), "contextId", guessable)).await.unwrap_err();
        assert!(refusal.code == -32602 && refusal.message.contains("leave it out"));
    }
    let own = new_id();
    assert_eq!(client.send(with(message("say x"), "contextId", own.clone())).await["contextId"], own);
}
