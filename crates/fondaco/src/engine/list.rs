//! Listing tasks.

use base64::{Engine as _, engine::general_purpose::URL_SAFE_NO_PAD};
use fondaco_protocol::{Call, Error, ListTasksRequest, ListTasksResponse, Micros, Task, TaskState};
use fondaco_store::{Cursor, Page, Query, TaskId, short_hash};
use futures_util::future::try_join_all;

use super::{Caller, Engine, Signature, history_length, store_failed, validation::check_id};

/// A page ends early once it holds this much.
const PAGE_BYTES: u64 = 16 << 20;
/// What is passed over has to be read.
const FURTHEST_OFFSET: usize = 10_000;
const SIFTED_AT_ONCE: usize = 1000;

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
        check_context(caller, &request.context_id)?;
        let mut query = Query {
            scope: caller.scope.clone(),
            context: request.context_id,
            states: Vec::from_iter(Some(request.status).filter(|state| *state != TaskState::Unspecified)),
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

    /// Tasks in any of `states`, without their history, and how many match. The oldest is first: in a context by when
    /// it was made, and otherwise by its last change.
    pub(crate) async fn list_oldest(
        &self,
        caller: &mut Caller<'_>,
        context: Option<String>,
        states: Vec<TaskState>,
        offset: usize,
        limit: usize,
    ) -> Result<(Vec<Task>, u64), Error> {
        self.permit(caller, &mut Call::List(ListTasksRequest::default()), Signature::Impossible).await?;
        check_context(caller, &context)?;
        if offset > FURTHEST_OFFSET {
            return Err(Error::invalid(
                "offset",
                format!("must be at most {FURTHEST_OFFSET}; name a context or a status"),
            ));
        }
        let (scope, oldest_first_from, limit) = (caller.scope.clone(), Some(offset), limit.min(100));
        let query = Query { scope, context, states, oldest_first_from, limit, with_total: true, ..Query::default() };
        let is_limited = caller.visitor.principal().is_some_and(|it| it.rights.skills.is_some());
        let page = match is_limited || query.context.is_some() {
            true => self.sift(caller, query).await?,
            false => self.store.list(query).await.map_err(store_failed)?,
        };
        let (mut tasks, mut bytes) = (Vec::new(), 0);
        for record in &page.records {
            let Some(replay) = self.replay_unless_purged(record, true).await? else { continue };
            bytes += replay.output_bytes;
            let mut task = replay.fold.into_task();
            task.history = Vec::new();
            tasks.push(task);
            if bytes >= PAGE_BYTES {
                break;
            }
        }
        Ok((tasks, page.total))
    }

    /// A page by offset, of the tasks that the caller may see, in an order that the store has no index for.
    async fn sift(&self, caller: &Caller<'_>, query: Query) -> Result<Page, Error> {
        let (offset, mut seen, mut read) = (query.oldest_first_from.unwrap_or_default(), Vec::new(), 0);
        while read <= FURTHEST_OFFSET {
            let step =
                Query { oldest_first_from: Some(read), limit: SIFTED_AT_ONCE, with_total: false, ..query.clone() };
            let records = self.store.list(step).await.map_err(store_failed)?.records;
            read += records.len();
            seen.extend(records.iter().filter(|record| caller.owns(&record.identity)).map(|record| record.identity.id));
            if records.len() < SIFTED_AT_ONCE {
                break;
            }
        }
        if query.context.is_some() {
            seen.sort_by_key(|id| id.made());
        }
        let found = try_join_all(seen.iter().skip(offset).take(query.limit).map(|id| self.store.find(*id))).await;
        Ok(Page { records: found.map_err(store_failed)?.into_iter().flatten().collect(), total: seen.len() as u64 })
    }
}

fn check_context(caller: &Caller, context: &Option<String>) -> Result<(), Error> {
    match context {
        Some(context) => check_id("contextId", context),
        None if caller.scope.is_anonymous() => {
            let cure =
                "an anonymous caller lists by context; name one, or have the operator set auth.callers = \"trusted\"";
            Err(Error::invalid("contextId", cure))
        }
        None => Ok(()),
    }
}

/// The token ends in a check on itself and the filters, so that one that is cut, altered or misused is refused.
fn token(query: &Query, cursor: Cursor) -> String {
    let place = format!("{} {}", cursor.updated.0, cursor.id.reveal());
    let (context, state) =
        (query.context.as_deref().unwrap_or_default(), query.states.first().map_or("", |state| state.name()));
    let check = short_hash(format!("{place} {state} {} {context}", query.since.0));
    URL_SAFE_NO_PAD.encode(format!("{place} {check}"))
}

fn read_token(query: &Query, given: &str) -> Option<Cursor> {
    let text = String::from_utf8(URL_SAFE_NO_PAD.decode(given).ok()?).ok()?;
    let mut fields = text.split(' ');
    let cursor = Cursor { updated: Micros(fields.next()?.parse().ok()?), id: TaskId::parse(fields.next()?)? };
    (token(query, cursor) == given).then_some(cursor)
}
