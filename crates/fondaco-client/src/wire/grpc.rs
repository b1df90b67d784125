//! gRPC.

use std::time::Duration;

use bytes::{Buf, Bytes, BytesMut};
use fondaco_protocol::{Call, ErrorKind, Operation, Response, Version, proto};
use http::{
    HeaderMap, HeaderValue,
    header::{CONTENT_TYPE, TE},
};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use tonic::{Code, Status};
use tonic_types::StatusExt;

use super::{Event, refusal, unless_silent};
use crate::{Error, Refusal, client::Route};

/// The messages of one answer.
pub(crate) struct Messages {
    body: Incoming,
    unread: BytesMut,
    most: usize,
}

impl Messages {
    pub(super) async fn request(
        route: &Route,
        tenant: Option<&str>,
        call: &Call,
        mut headers: HeaderMap,
        most: usize,
    ) -> Result<Self, Error> {
        let mut url = route.url.clone();
        url.set_path(&[proto::SERVICE, call.operation().method(Version::Current).unwrap_or_default()].concat());
        headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/grpc"));
        headers.insert(TE, HeaderValue::from_static("trailers"));
        let body = proto::write::call(tenant.unwrap_or_default(), call).into();
        let (head, body) = route.outbound.post_http2(&url, headers, body).await?;
        if !head.status.is_success() {
            return Err(refusal(&head, ""));
        }
        check_status(&head.headers)?;
        Ok(Self { body, unread: BytesMut::new(), most })
    }

    pub(super) async fn only(mut self, operation: Operation) -> Result<Response, Error> {
        match (self.next(None).await?, self.next(None).await?) {
            (Some(message), None) => Ok(proto::read::response(operation, &message)?),
            _ => Err(Error::BadAnswer("it is not one message".into())),
        }
    }

    pub(super) async fn next_event(&mut self, silence: Option<Duration>) -> Result<Option<Event>, Error> {
        let Some(message) = self.next(silence).await? else { return Ok(None) };
        Ok(Some(Event::new(None, message.len(), proto::read::response(Operation::Stream, &message)?)))
    }

    async fn next(&mut self, silence: Option<Duration>) -> Result<Option<Bytes>, Error> {
        loop {
            if let Some([is_compressed, length @ ..]) = self.unread.first_chunk::<5>() {
                let length = u32::from_be_bytes(*length) as usize;
                if *is_compressed != 0 || length > self.most {
                    return Err(Error::BadAnswer(format!("it is not gRPC, or is larger than {} bytes", self.most)));
                }
                if self.unread.len() >= 5 + length {
                    self.unread.advance(5);
                    return Ok(Some(self.unread.split_to(length).freeze()));
                }
            }
            let frame = unless_silent(silence, async { Ok(self.body.frame().await.transpose()?) }).await?;
            match frame.ok_or(Error::Lost("the answer ended with no status".into()))?.into_data() {
                Ok(bytes) => self.unread.extend_from_slice(&bytes),
                Err(frame) => return check_status(&frame.into_trailers().unwrap_or_default()).map(|()| None),
            }
        }
    }
}

fn check_status(headers: &HeaderMap) -> Result<(), Error> {
    let Some(status) = Status::from_header_map(headers).filter(|status| status.code() != Code::Ok) else {
        return Ok(());
    };
    let by_code = match status.code() {
        Code::Unavailable => Some(ErrorKind::Unavailable),
        Code::Unauthenticated => Some(ErrorKind::Unauthenticated),
        Code::PermissionDenied => Some(ErrorKind::CallerForbidden),
        Code::NotFound => Some(ErrorKind::TaskNotFound),
        _ => None,
    };
    let info = status.get_details_error_info();
    let kind = ErrorKind::identify(info.as_ref().map(|info| &*info.reason), None).or(by_code);
    Err(Error::Refused(Box::new(Refusal {
        kind,
        wire_code: info.and_then(|mut info| info.metadata.remove("code")),
        code: Some(status.code() as i64),
        message: status.message().into(),
        status: Refusal::status_of(kind, 200),
        headers: headers.clone(),
    })))
}
