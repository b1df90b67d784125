//! One OpenTelemetry span for each turn. It has the execution id, and nothing that anybody said.

use fondaco_mesh::Status;
use fondaco_protocol::Fold;
use fondaco_store::Identity;
use opentelemetry::{
    Context, KeyValue,
    global::{BoxedSpan, BoxedTracer},
    trace::{self, Span, SpanContext, SpanId, SpanKind, TraceContextExt, TraceFlags, TraceId, TraceState, Tracer},
};

/// It ends when it is dropped.
pub(super) struct TurnSpan(BoxedSpan);

impl TurnSpan {
    pub(super) fn start(tracer: &BoxedTracer, task: &Identity, fold: &Fold, inherited: Option<&str>) -> Box<Self> {
        let parent = inherited
            .and_then(read_trace_parent)
            .map_or_else(Context::new, |it| Context::new().with_remote_span_context(it));
        let attributes = [
            KeyValue::new("fondaco.agent", task.scope.agent.clone()),
            KeyValue::new("fondaco.skill", task.skill.clone()),
            KeyValue::new("fondaco.tenant", task.scope.tenant.clone()),
            KeyValue::new("fondaco.execution_id", task.id.execution_id()),
            KeyValue::new("fondaco.turn", i64::from(fold.lifecycle().turn())),
        ];
        let name = format!("{}/{}", task.scope.agent, task.skill);
        Box::new(Self(
            tracer
                .span_builder(name)
                .with_kind(SpanKind::Server)
                .with_attributes(attributes)
                .start_with_context(tracer, &parent),
        ))
    }

    /// The `traceparent` of what the turn calls.
    pub(super) fn as_parent(&self) -> Option<String> {
        let context = Some(self.0.span_context()).filter(|context| context.is_valid())?;
        Some(format!("00-{}-{}-{:02x}", context.trace_id(), context.span_id(), context.trace_flags().to_u8()))
    }

    pub(super) fn end(mut self, status: Status) {
        self.0.set_attribute(KeyValue::new("fondaco.status", status.name()));
        if matches!(status, Status::Failed | Status::Limited) {
            self.0.set_status(trace::Status::error(""));
        }
    }
}

fn read_trace_parent(header: &str) -> Option<SpanContext> {
    let ["00", trace, span, flags] = header.split('-').collect::<Vec<_>>()[..] else { return None };
    let flags = TraceFlags::new(u8::from_str_radix(flags, 16).ok()?) & TraceFlags::SAMPLED;
    let context =
        SpanContext::new(TraceId::from_hex(trace).ok()?, SpanId::from_hex(span).ok()?, flags, true, TraceState::NONE);
    context.is_valid().then_some(context)
}
