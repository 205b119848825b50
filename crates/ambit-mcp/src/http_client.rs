//! Gives an error that names no request the id of the request that it answers.
//!
//! A server that turns a POST away unread, as the official SDKs do for a session that they have forgotten, sends an
//! error with a null id. rmcp cannot match that to a call, which would then wait until its time is up.

use std::collections::HashMap;
use std::sync::Arc;

use reqwest::header::{HeaderName, HeaderValue};
use rmcp::model::{ClientJsonRpcMessage, JsonRpcMessage};
use rmcp::transport::common::client_side_sse::BoxedSseResponse;
use rmcp::transport::streamable_http_client::{
    StreamableHttpClient, StreamableHttpError, StreamableHttpPostResponse,
};

type Headers = HashMap<HeaderName, HeaderValue>;

#[derive(Clone)]
pub(crate) struct HttpClient<C>(pub C);

impl<C: StreamableHttpClient + Sync> StreamableHttpClient for HttpClient<C> {
    type Error = C::Error;

    async fn post_message(
        &self,
        uri: Arc<str>,
        message: ClientJsonRpcMessage,
        session: Option<Arc<str>>,
        token: Option<String>,
        headers: Headers,
    ) -> Result<StreamableHttpPostResponse, StreamableHttpError<C::Error>> {
        let id =
            if let JsonRpcMessage::Request(request) = &message { Some(request.id.clone()) } else { None };
        let mut response = self.0.post_message(uri, message, session, token, headers).await?;
        if let StreamableHttpPostResponse::Json(JsonRpcMessage::Error(error), _) = &mut response {
            error.id = id.or(error.id.take());
        }
        Ok(response)
    }

    async fn delete_session(
        &self,
        uri: Arc<str>,
        session: Arc<str>,
        token: Option<String>,
        headers: Headers,
    ) -> Result<(), StreamableHttpError<C::Error>> {
        self.0.delete_session(uri, session, token, headers).await
    }

    async fn get_stream(
        &self,
        uri: Arc<str>,
        session: Option<Arc<str>>,
        last_event: Option<String>,
        token: Option<String>,
        headers: Headers,
    ) -> Result<BoxedSseResponse, StreamableHttpError<C::Error>> {
        self.0.get_stream(uri, session, last_event, token, headers).await
    }
}
