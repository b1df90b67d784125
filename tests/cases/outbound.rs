//! Our HTTP client, against peers that write their answers byte by byte.

use std::sync::{Arc, Mutex};

use fondaco::client::{
    Error, Outbound,
    http::{HeaderMap, Method},
};
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    net::TcpListener,
};

/// The head of each request, after the number of its connection.
type Requests = Arc<Mutex<Vec<(usize, String)>>>;

/// Gives `answer` to every request without reading its body, in pieces of `piece` bytes.
async fn peer(answer: &str, piece: usize, then_closes: bool) -> (String, Requests) {
    let (listener, requests) = (TcpListener::bind("127.0.0.1:0").await.unwrap(), Requests::default());
    let (started, answer) =
        ((format!("http://{}", listener.local_addr().unwrap()), requests.clone()), answer.to_owned());
    tokio::spawn(async move {
        for number in 0..usize::MAX {
            let mut socket = BufReader::new(listener.accept().await.unwrap().0);
            socket.get_ref().set_nodelay(true).unwrap();
            let mut head = String::new();
            while socket.read_line(&mut head).await.is_ok_and(|length| length > 0) {
                if head.ends_with("\r\n\r\n") {
                    requests.lock().unwrap().push((number, std::mem::take(&mut head)));
                    for piece in answer.as_bytes().chunks(piece) {
                        let _ = socket.write_all(piece).await;
                        tokio::task::yield_now().await;
                    }
                    if then_closes {
                        break;
                    }
                }
            }
        }
    });
    started
}

async fn get(outbound: &Outbound, url: &str) -> Result<(u16, String), Error> {
    let mut answer = outbound.send(Method::GET, &url.parse().unwrap(), &HeaderMap::new(), "".into()).await?;
    Ok((answer.head.status.as_u16(), String::from_utf8(answer.rest(1000).await?.into()).unwrap()))
}

const SIZED: &str = "HTTP/1.1 200 OK\r\nContent-Length: 5\r\n\r\nhello";
const CHUNKED: &str =
    "HTTP/1.1 200 OK\r\nTransfer-Encoding: Chunked\r\n\r\n2;a=b\r\nhe\r\n3\r\nllo\r\n0\r\nSum: 1\r\n\r\n";

#[tokio::test]
async fn every_framing_gives_the_same_body_however_it_is_split() {
    let hinted = format!("HTTP/1.1 103 Early Hints\r\nLink: </a>\r\n\r\n{SIZED}");
    for (answer, closes, body, connections) in [
        (SIZED, false, "hello", [0, 0]),
        (CHUNKED, false, "hello", [0, 0]),
        ("HTTP/1.1 200 OK\r\nX: a,\r\n b\r\nContent-Length: 5\r\n\r\nhello", false, "hello", [0, 0]),
        (&hinted, false, "hello", [0, 0]),
        ("HTTP/1.1 200 OK\r\nContent-Length: 1\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n", false, "", [0, 0]),
        ("HTTP/1.1 304 Not Modified\r\nContent-Length: 5\r\n\r\n", false, "", [0, 0]),
        ("HTTP/1.1 200 OK\r\nContent-Length: 5\r\nConnection: x, Close\r\n\r\nhello", false, "hello", [0, 1]),
        ("HTTP/1.0 200 OK\r\nContent-Length: 5\r\n\r\nhello", false, "hello", [0, 1]),
        ("HTTP/1.1 200 OK\r\n\r\nhello", true, "hello", [0, 1]),
    ] {
        for piece in [1, 2, 3, 7, 1000] {
            let (outbound, (url, requests)) = (Outbound::unguarded(), peer(answer, piece, closes).await);
            for _ in connections {
                assert_eq!(get(&outbound, &url).await.unwrap().1, body, "{answer}");
            }
            assert_eq!(requests.lock().unwrap().iter().map(|it| it.0).collect::<Vec<_>>(), connections, "{answer}");
        }
    }
}

#[tokio::test]
async fn an_answer_that_is_cut_or_malformed_is_an_error() {
    let outbound = Outbound::unguarded();
    for whole in [SIZED, CHUNKED] {
        for length in 0..whole.len() {
            let got = get(&outbound, &peer(&whole[..length], 1000, true).await.0).await;
            assert!(matches!(got, Err(Error::Lost(_))), "{length}: {got:?}");
        }
    }
    for malformed in [
        "SSH-2.0\r\n".into(),
        SIZED.replace("5", "5, 6"),
        SIZED.replace("5", "+5"),
        SIZED.replace("5", "99999999999999999999"),
        SIZED.replace("Content-Length: 5", &format!("X: {}", "x".repeat(200_000))),
        CHUNKED.replace("Chunked", "gzip, chunked"),
        CHUNKED.replace("3\r\n", "2\r\n"),
        CHUNKED.replace("3\r\n", "z\r\n"),
    ] {
        let got = get(&outbound, &peer(&malformed, 1000, false).await.0).await;
        assert!(matches!(got, Err(Error::BadAnswer(_))), "{got:?}");
    }
}

#[tokio::test]
async fn a_connection_with_bytes_left_over_or_that_was_closed_is_not_used_again() {
    for (answer, closes) in [(format!("{SIZED}{}", SIZED.replace("hello", "stale")), false), (SIZED.into(), true)] {
        let (outbound, (url, _)) = (Outbound::unguarded(), peer(&answer, 1000, closes).await);
        for _ in 0..3 {
            assert_eq!(get(&outbound, &url).await.unwrap().1, "hello");
            tokio::time::sleep(std::time::Duration::from_millis(20)).await;
        }
    }
}

#[tokio::test]
async fn a_request_names_its_target_and_credentials_and_frames_itself() {
    let (url, requests) = peer(SIZED, 1000, true).await;
    let headers = HeaderMap::from_iter([("content-length".parse().unwrap(), "7".parse().unwrap())]);
    let target = format!("{}/a b?c=d#e", url.replace("//", "//me:p%40ss@")).parse().unwrap();
    Outbound::unguarded().send(Method::POST, &target, &headers, "".into()).await.unwrap();
    let host = url.trim_start_matches("http://");
    let expected = format!(
        "POST /a%20b?c=d HTTP/1.1\r\nhost: {host}\r\nauthorization: Basic bWU6cEBzcw==\r\ncontent-length: 0\r\n\r\n"
    );
    assert_eq!(requests.lock().unwrap()[0].1, expected);
}

#[tokio::test]
async fn a_peer_may_answer_while_it_is_still_reading() {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let (url, size) = (format!("http://{}", listener.local_addr().unwrap()).parse().unwrap(), 30 << 20);
    tokio::spawn(async move {
        let (mut reader, mut writer) = listener.accept().await.unwrap().0.into_split();
        writer.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await.unwrap();
        tokio::io::copy(&mut (&mut reader).take(size as u64), &mut writer).await.unwrap();
        // Closing with bytes unread would reset the connection.
        writer.shutdown().await.unwrap();
        let _ = reader.read_to_end(&mut Vec::new()).await;
    });
    let (outbound, headers) = (Outbound::unguarded(), HeaderMap::new());
    let mut answer = outbound.send(Method::POST, &url, &headers, vec![b'x'; size].into()).await.unwrap();
    assert_eq!(answer.rest(usize::MAX).await.unwrap().len(), size);
}

#[tokio::test]
async fn an_answer_to_head_has_no_body() {
    let url = peer(SIZED.trim_end_matches("hello"), 1000, true).await.0.parse().unwrap();
    let mut answer = Outbound::unguarded().send(Method::HEAD, &url, &HeaderMap::new(), "".into()).await.unwrap();
    assert!(answer.rest(1000).await.unwrap().is_empty());
}
