//! What is shipped beside the binary: completions, the container, and the scripts for pull requests.

mod completions;
#[cfg(target_os = "linux")]
mod pod;
mod pull_request;
