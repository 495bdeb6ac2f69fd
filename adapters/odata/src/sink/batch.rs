//! The multipart form of `$batch`.

use landfall_core::{Error, Result};
use landfall_http::header::{CONTENT_TYPE, HeaderName, HeaderValue};
use landfall_http::{Reply, StatusCode};

use super::plan::{Verb, Write};

/// A batch's content type and body. `url` gives the URL of an address.
pub(super) fn request<'a>(
    writes: impl Iterator<Item = &'a Write>,
    headers: &[(&str, String)],
    url: impl Fn(&str) -> String,
) -> (String, String) {
    let headers: String = headers.iter().map(|(name, value)| format!("{name}: {value}\r\n")).collect();
    let boundary = format!("batch_{}", uuid::Uuid::new_v4());
    let part = |write: &Write| {
        let (url, members) = (url(&write.address), write.members.join(","));
        let request = match write.verb {
            Verb::Delete => format!("DELETE {url} HTTP/1.1\r\n{headers}\r\n"),
            // Without the condition, a row that someone has just deleted would come back in part.
            Verb::Update => {
                format!(
                    "PATCH {url} HTTP/1.1\r\n{headers}Content-Type: application/json\r\nIf-Match: *\r\n\r\n{{{members}}}"
                )
            }
            Verb::Create => {
                format!("PATCH {url} HTTP/1.1\r\n{headers}Content-Type: application/json\r\n\r\n{{{members}}}")
            }
        };
        format!(
            "--{boundary}\r\nContent-Type: application/http\r\nContent-Transfer-Encoding: binary\r\n\r\n{request}\r\n"
        )
    };
    (
        format!("multipart/mixed; boundary={boundary}"),
        format!("{}--{boundary}--\r\n", writes.map(part).collect::<String>()),
    )
}

fn invalid(cause: impl std::error::Error + Send + Sync + 'static) -> Error {
    Error::storage("the reply to a batch is not what OData says").caused_by(cause)
}

/// The replies inside a batch's reply, or `None` if it is not multipart.
pub(super) async fn replies(reply: &Reply) -> Result<Option<Vec<Reply>>> {
    let content_type = reply.header(CONTENT_TYPE).and_then(|text| text.parse::<mime::Mime>().ok());
    let Some(boundary) = content_type.as_ref().and_then(|mime| mime.get_param(mime::BOUNDARY)) else { return Ok(None) };
    let body = futures::stream::iter([Ok::<_, std::convert::Infallible>(reply.body.clone())]);
    let (mut parts, mut replies) = (multer::Multipart::new(body, boundary.as_str()), Vec::new());
    while let Some(part) = parts.next_field().await.map_err(invalid)? {
        let (part, mut headers) = (part.bytes().await.map_err(invalid)?, [httparse::EMPTY_HEADER; 64]);
        let mut head = httparse::Response::new(&mut headers);
        let body = match head.parse(&part).map_err(invalid)? {
            httparse::Status::Complete(length) => part.slice(length..),
            httparse::Status::Partial => Default::default(),
        };
        let header = |header: &httparse::Header<'_>| {
            HeaderName::try_from(header.name).ok().zip(HeaderValue::from_bytes(header.value).ok())
        };
        let status = StatusCode::from_u16(head.code.unwrap_or_default()).map_err(invalid)?;
        replies.push(Reply { status, headers: head.headers.iter().filter_map(header).collect(), body });
    }
    Ok(Some(replies))
}
