//! The product as its users meet it: the command, and the library's public names.

#[cfg(feature = "cli")]
mod command;
mod library;
mod targets;

#[track_caller]
fn assert_close(value: f64, truth: f64) {
    assert!((value - truth).abs() <= 1e-6 * truth.abs(), "{value} is not {truth}");
}
