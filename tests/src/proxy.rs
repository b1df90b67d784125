//! Stands between a server and PostgreSQL, to lose what it is told to.

use std::{
    io,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst},
    },
};

use tokio::{
    io::{AsyncReadExt, AsyncWriteExt, BufReader},
    net::{TcpListener, TcpStream},
};

/// What is being lost.
#[derive(Default)]
pub struct Proxy {
    /// Whether to drop notifications.
    pub deaf: AtomicBool,
    /// Whether to pass on nothing from the database, as a cut cable would.
    pub silent: AtomicBool,
    /// How many more commits are to succeed and then lose their connection before the answer.
    pub answers_to_lose: AtomicUsize,
    /// How many notifications have been dropped.
    pub dropped: AtomicUsize,
}

impl Proxy {
    /// A proxy for the database at `url`, and the URL to reach it through.
    pub async fn start(url: &str) -> (Arc<Self>, String) {
        let target = url.split(['@', '/']).nth(3).unwrap().to_owned();
        let (listener, proxy) = (TcpListener::bind("127.0.0.1:0").await.unwrap(), Arc::new(Self::default()));
        let started = (proxy.clone(), url.replace(&target, &listener.local_addr().unwrap().to_string()));
        tokio::spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                tokio::spawn(proxy.clone().relay(client, target.clone()));
            }
        });
        started
    }

    async fn relay(self: Arc<Self>, mut client: TcpStream, target: String) -> io::Result<()> {
        let mut database = TcpStream::connect(target).await?;
        client.set_nodelay(true).and(database.set_nodelay(true))?;
        let ((mut requests, mut to_client), (answers, mut to_database)) = (client.split(), database.split());
        let backward = async {
            let (mut answers, mut is_doomed) = (BufReader::new(answers), false);
            loop {
                let (kind, length) = (answers.read_u8().await?, answers.read_u32().await?);
                let mut body = vec![0; length as usize - 4];
                answers.read_exact(&mut body).await?;
                // A row of two columns that starts with this verdict is a write that has just been applied.
                if kind == b'D' && body.starts_with(b"\0\x02\0\0\0\x03due") && !is_doomed {
                    is_doomed = self.answers_to_lose.try_update(SeqCst, SeqCst, |left| left.checked_sub(1)).is_ok();
                }
                match kind {
                    b'Z' if is_doomed => return Ok(()),
                    b'A' if self.deaf.load(SeqCst) => drop(self.dropped.fetch_add(1, SeqCst)),
                    _ if is_doomed || self.silent.load(SeqCst) => {}
                    _ => to_client.write_all(&[&[kind][..], &length.to_be_bytes(), &body].concat()).await?,
                }
            }
        };
        tokio::select! { ended = backward => ended, ended = tokio::io::copy(&mut requests, &mut to_database) => ended.map(drop) }
    }
}
