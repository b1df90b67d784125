//! From a stream of bytes to a task's output.

use bytesize::ByteSize;
use fondaco::{Artifact, Json, Part, Result, Schema, Turn};
use tokio::io::{AsyncRead, AsyncReadExt};

const CHUNK_BYTES: usize = 64 << 10;

/// Streams output as text while it is UTF-8. If it turns out not to be, all of it becomes one file.
pub(super) async fn relay(mut stdout: impl AsyncRead + Unpin, turn: &Turn, limit: ByteSize) -> Result<Option<Part>> {
    let (mut unsent, mut has_streamed) = (Vec::with_capacity(CHUNK_BYTES), false);
    while stdout.read_buf(&mut unsent).await? > 0 {
        let whole = match str::from_utf8(&unsent) {
            Ok(text) => text,
            // The rest of a character is yet to come.
            Err(error) if error.error_len().is_none() => str::from_utf8(&unsent[..error.valid_up_to()])?,
            Err(_) => break,
        };
        if !whole.is_empty() {
            turn.write(whole).await?;
            has_streamed = true;
            unsent.drain(..whole.len());
        }
    }
    if unsent.is_empty() {
        return Ok(None);
    }
    // Many binary formats begin with text. What has gone out is read back, so that text is never held in case of this.
    let streamed = if has_streamed { turn.artifacts().await? } else { Vec::new() };
    let mut bytes = streamed.iter().map(Artifact::text).collect::<String>().into_bytes();
    drop(streamed);
    bytes.append(&mut unsent);
    let file = as_file(read_rest(stdout, bytes, turn, limit).await?);
    if !has_streamed {
        return Ok(Some(file));
    }
    turn.put(Artifact::new(turn.output_id(), vec![file])).await?;
    Ok(None)
}

/// The whole output as one part, for the engine to check against the schema before any of it leaves.
pub(super) async fn value(
    stdout: impl AsyncRead + Unpin,
    schema: &Schema,
    turn: &Turn,
    limit: ByteSize,
) -> Result<Part> {
    Ok(match String::from_utf8(read_rest(stdout, Vec::new(), turn, limit).await?) {
        Ok(text) if schema.takes_text() => Part::text(text),
        Ok(text) => text.trim_start_matches('\u{feff}').parse::<Json>().map_or_else(|_| Part::text(text), Part::data),
        Err(other) => as_file(other.into_bytes()),
    })
}

/// Output that is held here has not yet been counted by the engine.
pub(super) async fn read_rest(
    stdout: impl AsyncRead + Unpin,
    mut bytes: Vec<u8>,
    turn: &Turn,
    limit: ByteSize,
) -> Result<Vec<u8>> {
    stdout.take((limit.0 + 1).saturating_sub(bytes.len() as u64)).read_to_end(&mut bytes).await?;
    if bytes.len() as u64 > limit.0 {
        // The engine refuses this, and fails the task.
        return turn.write(as_file(bytes)).await.map(|()| Vec::new());
    }
    Ok(bytes)
}

fn as_file(bytes: Vec<u8>) -> Part {
    Part::file(bytes, "application/octet-stream").named("output")
}
