//! Turns the defaults, a scenario file and flags into a valid [`Plan`].
//!
//! Does no IO: the caller reads the file and picks the cluster's name. Everything that can be
//! refused is refused here, before anything is created.

mod faults;
mod names;
mod resolve;
mod scenario;

pub use faults::faults_for_kept;
pub use names::{cluster_name, node_name, worker_name};
pub use resolve::{Flags, MAX_WORKERS, resolve};
pub use scenario::{MAX_SCENARIO_BYTES, Scenario};

/// Input that the user has to correct. The text says what is wrong and what would be right.
#[derive(Debug, PartialEq, thiserror::Error)]
#[error("{0}")]
pub struct Invalid(pub String);

/// Parses one of an enum's names, listing them all if it is none.
pub fn one_of<T>(what: &str, text: &str) -> Result<T, Invalid>
where
    T: strum::VariantArray + std::fmt::Display + Copy,
{
    let wanted = text.trim();
    T::VARIANTS.iter().copied().find(|choice| choice.to_string().eq_ignore_ascii_case(wanted)).ok_or_else(|| {
        let known: Vec<String> = T::VARIANTS.iter().map(T::to_string).collect();
        Invalid(format!("unknown {what} {text:?}; choose from {}", known.join(", ")))
    })
}
