//! Listing tasks.

use base64::{Engine as _, engine::general_purpose::URL_SAFE_NO_PAD};
use fondaco_protocol::{Error, ListTasksRequest, ListTasksResponse, Micros, TaskState};
use fondaco_store::{Cursor, Query, TaskId, short_hash};

use super::{Caller, Engine, history_length, store_failed, validation::check_id};

/// A page ends early once it holds this much.
const PAGE_BYTES: u64 = 16 << 20;

impl Engine {
    /// `ListTasks`.
    pub(crate) async fn list(
        &self,
        caller: &Caller<'_>,
        request: ListTasksRequest,
    ) -> Result<ListTasksResponse, Error> {
        let length = history_length(request.history_length, "historyLength")?;
        let page_size = request.page_size.unwrap_or(50);
        if !(1..=100).contains(&page_size) {
            return Err(Error::invalid("pageSize", "must be from 1 to 100"));
        }
        match &request.context_id {
            Some(context) => check_id("contextId", context)?,
            None if caller.scope.is_anonymous() => {
                let cure = "an anonymous caller lists by context; \
                            name one, or have the operator set auth.callers = \"trusted\"";
                return Err(Error::invalid("contextId", cure));
            }
            None => {}
        }
        let mut query = Query {
            scope: caller.scope.clone(),
            context: request.context_id,
            state: Some(request.status).filter(|state| *state != TaskState::Unspecified),
            since: request.status_timestamp_after.map_or(Micros(0), |time| time.earliest_moment()),
            limit: page_size as usize + 1,
            with_total: true,
            ..Query::default()
        };
        let bad_token = || Error::invalid("pageToken", "is not from a list with these filters");
        query.after = request.page_token.map(|token| read_token(&query, &token).ok_or_else(bad_token)).transpose()?;

        let page = self.store.list(query.clone()).await.map_err(store_failed)?;
        let mut response = ListTasksResponse {
            page_size,
            total_size: page.total.try_into().unwrap_or(i32::MAX),
            ..Default::default()
        };
        let mut bytes = 0;
        for (index, record) in page.records.iter().enumerate() {
            if index == page_size as usize || bytes >= PAGE_BYTES {
                response.next_page_token = token(&query, (&page.records[index - 1]).into());
                break;
            }
            if !caller.owns(&record.identity) {
                continue;
            }
            let Some(replay) = self.replay_unless_purged(record, request.include_artifacts).await? else { continue };
            bytes += replay.input_bytes + replay.output_bytes;
            let mut task = replay.fold.into_task();
            task.keep_history(length);
            response.tasks.push(task);
        }
        Ok(response)
    }
}

/// The token ends in a check on itself and the filters, so that one that is cut, altered or misused is refused.
fn token(query: &Query, cursor: Cursor) -> String {
    let place = format!("{} {}", cursor.updated.0, cursor.id.reveal());
    let (context, state) = (query.context.as_deref().unwrap_or_default(), query.state.unwrap_or_default().name());
    let check = short_hash(format!("{place} {state} {} {context}", query.since.0));
    URL_SAFE_NO_PAD.encode(format!("{place} {check}"))
}

fn read_token(query: &Query, given: &str) -> Option<Cursor> {
    let text = String::from_utf8(URL_SAFE_NO_PAD.decode(given).ok()?).ok()?;
    let mut fields = text.split(' ');
    let cursor = Cursor { updated: Micros(fields.next()?.parse().ok()?), id: TaskId::parse(fields.next()?)? };
    (token(query, cursor) == given).then_some(cursor)
}
