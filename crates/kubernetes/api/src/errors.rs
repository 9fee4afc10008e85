//! Formats errors for users.

use std::error::Error;

/// Formats `error` and its sources on one line. An API server error is reduced to its message, because the
/// kube client would print the whole response three times.
pub fn format_error_chain(error: &(dyn Error + 'static)) -> String {
    match (error.downcast_ref(), error.source()) {
        (Some(kube::Error::Api(status)), _) => status.message.clone(),
        (_, Some(source)) => format!("{error}: {}", format_error_chain(source)),
        (_, None) => error.to_string(),
    }
}
