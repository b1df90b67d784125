//! A webhook's receiver.

use std::sync::{Arc, Mutex};

use axum::{
    Router,
    http::{HeaderMap, StatusCode},
};
use serde_json::Value;

use crate::eventually;

/// Records what is posted to it.
pub struct Receiver {
    /// Where it listens.
    pub url: String,
    posts: Arc<Mutex<Vec<(HeaderMap, Value)>>>,
}

impl Receiver {
    /// `answer` gets the number of earlier posts, and gives the status, or 0 never to answer. A redirect leads to `onward`.
    pub async fn start(answer: fn(usize) -> u16, onward: &str) -> Self {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let receiver = Self { url: format!("http://{}/hook", listener.local_addr().unwrap()), posts: Arc::default() };
        let (posts, onward) = (receiver.posts.clone(), onward.to_owned());
        let receive = async move |headers: HeaderMap, body: String| {
            let status = {
                let mut posts = posts.lock().unwrap();
                posts.push((headers, serde_json::from_str(&body).unwrap()));
                answer(posts.len() - 1)
            };
            let Ok(status) = StatusCode::from_u16(status) else { return std::future::pending().await };
            (status, [("location", onward)])
        };
        tokio::spawn(axum::serve(listener, Router::new().fallback(receive)).into_future());
        receiver
    }

    /// Every post so far.
    pub fn posts(&self) -> Vec<(HeaderMap, Value)> {
        self.posts.lock().unwrap().clone()
    }

    /// Waits for a post that mentions `text`, and returns the events by the number in their key, without repeats.
    pub async fn events_until(&self, text: &str) -> Vec<(u64, Value)> {
        let has_it = |posts: &Vec<(HeaderMap, Value)>| posts.iter().any(|(_, body)| body.to_string().contains(text));
        let posts = eventually(text, async || Some(self.posts()).filter(has_it)).await;
        let number = |headers: &HeaderMap| {
            headers["idempotency-key"].to_str().unwrap().rsplit('-').next().unwrap().parse().unwrap()
        };
        let mut events: Vec<(u64, Value)> = Vec::new();
        for (headers, body) in posts {
            match events.iter().find(|(earlier, _)| *earlier == number(&headers)) {
                Some((_, earlier)) => assert_eq!(*earlier, body),
                None => events.push((number(&headers), body)),
            }
        }
        events
    }
}
