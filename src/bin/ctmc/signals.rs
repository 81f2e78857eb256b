//! Turns Ctrl-C and SIGTERM into a cancellation, so that temporary files are removed.

use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::{flag, low_level};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

pub struct Signals {
    pub cancelled: Arc<AtomicBool>,
    received: Arc<AtomicUsize>,
}

impl Signals {
    /// A second Ctrl-C ends the process at once. A second SIGTERM does not, since `timeout` sends two.
    pub fn catch() -> std::io::Result<Self> {
        let signals = Self { cancelled: Arc::default(), received: Arc::default() };
        flag::register_conditional_default(SIGINT, signals.cancelled.clone())?;
        for signal in [SIGINT, SIGTERM] {
            flag::register_usize(signal, signals.received.clone(), signal as usize)?;
            flag::register(signal, signals.cancelled.clone())?;
        }
        Ok(signals)
    }

    /// Dies of the signal that was caught, if any, which tells a calling shell to stop too.
    pub fn pass_on(&self) {
        if let signal @ 1.. = self.received.load(Ordering::Relaxed) {
            let _ = low_level::emulate_default_handler(signal as i32);
        }
    }
}
