//! Sending traces where the usual `OTEL_*` variables say.

use std::{
    env::var,
    sync::atomic::{AtomicBool, Ordering},
};

use anyhow::{Context, Result, bail};
use opentelemetry_otlp::{Protocol, SpanExporter, WithExportConfig};
use opentelemetry_sdk::{
    Resource,
    error::OTelSdkResult,
    trace::{self, SdkTracerProvider, SpanData},
};

/// They can hold the collector's credentials.
pub(crate) const SECRETS: [&str; 2] = ["OTEL_EXPORTER_OTLP_HEADERS", "OTEL_EXPORTER_OTLP_TRACES_HEADERS"];

/// Sends what is left when it is dropped.
pub(crate) struct Traces(SdkTracerProvider);

fn setting(name: &str) -> Option<String> {
    var(name).ok().map(|value| value.trim().to_lowercase()).filter(|value| !value.is_empty())
}

/// The one for traces alone, or else that for all signals.
fn exporters(name: &str) -> Option<String> {
    setting(&format!("OTEL_EXPORTER_OTLP_TRACES_{name}")).or(setting(&format!("OTEL_EXPORTER_OTLP_{name}")))
}

impl Traces {
    /// `None` unless a variable asks for them.
    pub(crate) async fn start() -> Result<Option<Self>> {
        match (setting("OTEL_TRACES_EXPORTER").as_deref(), exporters("ENDPOINT")) {
            _ if setting("OTEL_SDK_DISABLED").as_deref() == Some("true") => return Ok(None),
            (Some("none"), _) | (None, None) => return Ok(None),
            (Some("otlp") | None, _) => {}
            (Some(other), _) => bail!("OTEL_TRACES_EXPORTER: {other:?} is not known here; expected otlp or none"),
        }
        let protocol = match exporters("PROTOCOL").as_deref() {
            None | Some("http/protobuf") => Protocol::HttpBinary,
            Some("http/json") => Protocol::HttpJson,
            Some(other) => bail!(
                "OTEL_EXPORTER_OTLP_PROTOCOL: {other:?} is not spoken here; use http/protobuf, usually on port 4318"
            ),
        };
        // Its HTTP client has a runtime of its own, which cannot be made within ours.
        let exporter =
            tokio::task::spawn_blocking(move || SpanExporter::builder().with_http().with_protocol(protocol).build())
                .await?;
        let is_named = setting("OTEL_SERVICE_NAME").is_some()
            || setting("OTEL_RESOURCE_ATTRIBUTES").is_some_and(|it| it.contains("service.name"));
        let resource = if is_named { Resource::builder() } else { Resource::builder().with_service_name("fondaco") };
        let provider = SdkTracerProvider::builder()
            .with_batch_exporter(Watched(exporter.context("the OTEL_* variables")?, AtomicBool::new(false)))
            .with_resource(resource.build())
            .build();
        opentelemetry::global::set_tracer_provider(provider.clone());
        Ok(Some(Self(provider)))
    }
}

impl Drop for Traces {
    fn drop(&mut self) {
        let _ = self.0.shutdown();
    }
}

/// Logs when sending begins to fail. The errors themselves can quote the collector's URL.
#[derive(Debug)]
struct Watched(SpanExporter, AtomicBool);

impl trace::SpanExporter for Watched {
    async fn export(&self, batch: Vec<SpanData>) -> OTelSdkResult {
        let (Self(exporter, is_failing), count) = (self, batch.len());
        let sent = exporter.export(batch).await;
        if !is_failing.swap(sent.is_err(), Ordering::Relaxed) && sent.is_err() {
            tracing::warn!(count, "spans are being lost: the collector cannot be reached, or refuses them");
        }
        sent
    }

    fn set_resource(&mut self, resource: &Resource) {
        self.0.set_resource(resource);
    }
}
