//! The HTTP responses with which the proxy turns a request down.

use httparse::Header;

use crate::address::Target;
use crate::filter::NoRoute;
use crate::message::{Framing, body_of};

/// An answer of the proxy's own: a status line with any headers, and a body.
pub(crate) struct Rejection(pub &'static str, pub String);

impl Rejection {
    pub fn of(target: &Target, failure: NoRoute) -> Self {
        match failure {
            NoRoute::Refused(refusal) => Self("403 Forbidden", refusal.to_string()),
            NoRoute::Unreachable(error) => Self(
                "502 Bad Gateway",
                format!("the policy allows {target}, but it cannot be reached: {error}"),
            ),
        }
    }

    pub fn message(&self) -> String {
        let body = format!("ambit: {}\n", self.1);
        let headers = format!("Content-Type: text/plain; charset=utf-8\r\nContent-Length: {}", body.len());
        format!("HTTP/1.1 {}\r\n{headers}\r\nConnection: close\r\n\r\n{body}", self.0)
    }
}

pub(crate) fn bad_request(problem: impl ToString) -> Rejection {
    Rejection("400 Bad Request", format!("the proxy cannot read this request: {}", problem.to_string()))
}

pub(crate) fn request_body(headers: &[Header]) -> Result<Framing, Rejection> {
    let body = body_of(headers)
        .ok_or_else(|| bad_request("give one Content-Length, or Transfer-Encoding: chunked"))?;
    Ok(if body == Framing::UntilClose { Framing::Length(0) } else { body })
}
